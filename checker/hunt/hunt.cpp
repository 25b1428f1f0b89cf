#include "checker/hunt/hunt.h"
namespace opcheck {
CaseResult hunt(Study& study, const Target& target, Harness& harness, const HuntOptions&, const VerifyOptions& verifying) { return verify(study, target, harness, verifying); }
}
