// What the tables of functions share.
#pragma once

#include "ops/text/value.h"

namespace opcheck {

using Table = std::map<std::string, Function>;
using Call = const FunctionCall&;

void add_arrays(Table& table);
void add_complex(Table& table);
void add_fourier(Table& table);
void add_gradient_rules(Table& table);
void add_indexing(Table& table);
void add_linear_algebra(Table& table);
void add_ordering(Table& table);
void add_random_functions(Table& table);
void add_special_functions(Table& table);
void add_windows(Table& table);

// A function of tensors that gives a number when all its arguments are numbers.
Function pointwise(std::vector<std::string> parameters,
                   const std::function<Expr(const std::vector<Expr>&)>& function);
// One size or a list of them. Throws if one is negative.
Shape sizes_of(const Value& given);
// One axis, a list of them, or all for None.
Axes axes_of(const Value& axis, Expr x);
// Takes x, axis and keepdims.
Function reduction(const std::function<Expr(Expr, Axes)>& reduce);
DType dtype_named(const Value& name);
// A tensor from nested lists of numbers: i64 if all are written as integers, unless `dtype` says.
Expr array_of(Graph& graph, const Value& lists, std::optional<DType> dtype = {});

}  // namespace opcheck
