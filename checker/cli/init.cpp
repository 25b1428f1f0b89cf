#include "checker/cli/commands.h"
namespace opcheck { int init_command(const Options&) { return 2; } }
