// Ops that are defined in text.
#pragma once

#include "ops/library/op.h"
#include "ops/text/syntax.h"

namespace opcheck {

// Gives `op`, whose signature is filled in, the maths of `statements`. They may call the `earlier`
// ops and the library's. Syntax and names are checked here and shapes when the op is applied; both
// throw DefinitionError.
OpPointer define_op(Op op, const std::vector<std::string>& statements,
                    const std::vector<OpPointer>& earlier);

}  // namespace opcheck
