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
Op cross_entropy_op();
Op attention_op();

Expr relu(Expr x);
Expr gelu_tanh(Expr x);
Expr gelu_erf(Expr x);

// Throws ArgumentError unless the input `name` broadcasts to `shape`.
void require_broadcast(const Arguments& in, const std::string& name, const Shape& shape);

}  // namespace opcheck
