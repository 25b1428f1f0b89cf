#pragma once

#include "ops/library/op.h"

namespace opcheck {

// Every op that needs no definition in a spec.
const std::vector<OpPointer>& library();

// Looks in `defined` first, then in the library. Null if there is no such op.
OpPointer find_op(const std::string& name, const std::vector<OpPointer>& defined = {});
std::vector<std::string> op_names(const std::vector<OpPointer>& defined = {});

// The parts of the library.
std::vector<Op> matrix_ops();
std::vector<Op> activation_ops();
std::vector<Op> normalisation_ops();
std::vector<Op> convolution_ops();
std::vector<Op> sequence_ops();
std::vector<Op> lookup_ops();
std::vector<Op> cross_entropy_ops();
std::vector<Op> quantised_ops();
Op attention_op();

Expr relu(Expr x);
Expr silu(Expr x);
Expr gelu_tanh(Expr x);
Expr gelu_erf(Expr x);

// Throws ArgumentError unless the input `name` broadcasts to `shape`.
void require_broadcast(const Arguments& in, const std::string& name, const Shape& shape);
// Likewise, unless it is absent or has just this shape. `meaning` is as "one for each channel".
void require_shape(const Arguments& in, const std::string& name, const Shape& shape,
                   const std::string& meaning);
// Likewise, unless it is absent or of an integer type.
void require_integers(const Arguments& in, const std::string& name);
// Likewise, unless all its values lie between these two, both included.
void require_between(const std::string& name, const Values& values, int64_t least, int64_t most);

// The input `name`, with one element for each channel, shaped to broadcast to [batch, channels,
// ...].
std::optional<Expr> per_channel(const Arguments& in, const std::string& name, const Shape& shape);

}  // namespace opcheck
