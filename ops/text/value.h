// What an expression in a definition stands for, and the functions that it can call.
#pragma once

#include <functional>
#include <map>
#include <variant>

#include "ops/graph/expr.h"

namespace opcheck {

// None, a number (flags are 0 and 1), a string, a tensor or a list. The accessors throw Error.
struct Value {
  using List = std::vector<Value>;
  std::variant<std::monostate, double, std::string, Expr, List> content;
  DType number_type = DType::kI64;  // a number that is not whole is a float, whatever this says

  bool is_none() const { return std::holds_alternative<std::monostate>(content); }
  bool is_number() const { return std::holds_alternative<double>(content); }
  bool is_string() const { return std::holds_alternative<std::string>(content); }
  bool is_tensor() const { return std::holds_alternative<Expr>(content); }
  bool is_list() const { return std::holds_alternative<List>(content); }

  double number() const;
  int64_t integer() const;
  const std::string& string() const;
  const List& list() const;
  // A number becomes a constant.
  Expr tensor(Graph& graph) const;
  // One whole number, or a list of them.
  Shape integers() const;
};

inline Value flag(bool holds) { return {holds ? 1.0 : 0.0, DType::kBool}; }

struct FunctionCall {
  Graph& graph;
  std::vector<Value> arguments;  // one for each parameter; None where left out

  Expr tensor(size_t i) const { return arguments[i].tensor(graph); }
};

struct Function {
  // "name?" may be left out; "name..." takes all further arguments, as a list.
  std::vector<std::string> parameters;
  std::function<Value(const FunctionCall&)> apply;
};

const std::map<std::string, Function>& functions();

// `symbol` is as the parser spells it, such as "+" or "is not".
Value apply_operator(Graph& graph, const std::string& symbol, const std::vector<Value>& operands);

// NumPy's einsum, with "..." and an optional "->".
Expr einsum(const std::string& equation, std::vector<Expr> operands);

// One subscript of x[...]: a whole number, None, the string "...", or [start, stop, step].
Value subscripted(const Value& base, const std::vector<Value>& subscripts);

// A number, if the tensor is a scalar made of constants alone.
Value folded(Expr x);

}  // namespace opcheck
