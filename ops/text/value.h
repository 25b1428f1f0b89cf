// What an expression in a definition stands for, and the functions that it can call.
#pragma once

#include <functional>
#include <map>
#include <variant>

#include "ops/graph/complex.h"

namespace opcheck {

// The most items of a list, with those of the lists in it.
constexpr int64_t kMaxListed = 1'000'000;

// None, a number (flags are 0 and 1), a string, a tensor, a list or a complex tensor. The accessors
// throw Error.
struct Value {
  using List = std::vector<Value>;
  std::variant<std::monostate, double, std::string, Expr, List, Complex> content;
  DType number_type = DType::kI64;  // a number that is not whole is a float, whatever this says

  bool is_none() const { return std::holds_alternative<std::monostate>(content); }
  bool is_number() const { return std::holds_alternative<double>(content); }
  bool is_string() const { return std::holds_alternative<std::string>(content); }
  bool is_tensor() const { return std::holds_alternative<Expr>(content); }
  bool is_list() const { return std::holds_alternative<List>(content); }
  bool is_complex() const { return std::holds_alternative<Complex>(content); }

  double number() const;
  int64_t integer() const;
  const std::string& string() const;
  const List& list() const;
  // A number becomes a constant.
  Expr tensor(Graph& graph) const;
  // A real number or tensor gets an imaginary part of zero.
  Complex complex(Graph& graph) const;
  // One whole number, or a list of them.
  Shape integers() const;
};

inline Value flag(bool holds) { return {holds ? 1.0 : 0.0, DType::kBool}; }

struct FunctionCall {
  Graph& graph;
  std::vector<Value> arguments;  // one for each parameter; None where left out

  Expr tensor(size_t i) const { return arguments[i].tensor(graph); }
  bool flag(size_t i) const { return !arguments[i].is_none() && arguments[i].number() != 0; }
  int64_t integer_or(size_t i, int64_t otherwise) const {
    return arguments[i].is_none() ? otherwise : arguments[i].integer();
  }
  std::string word_or(size_t i, const char* otherwise) const {
    return arguments[i].is_none() ? otherwise : arguments[i].string();
  }
  // The first argument, and its axis that argument `i` names. If none is named that is the last
  // one, or with `flattens` the one of the flattened tensor.
  std::pair<Expr, int64_t> along(size_t i, bool flattens = false) const {
    const Expr x = flattens && arguments[i].is_none() ? flattened(tensor(0)) : tensor(0);
    return {x, checked_axis(integer_or(i, -1), x.rank())};
  }
};

struct Function {
  // "name?" may be left out; "name..." takes all further arguments, as a list.
  std::vector<std::string> parameters;
  std::function<Value(const FunctionCall&)> apply;
  bool takes_complex = false;  // else `call_on_complex` sees to complex arguments
};

bool holds_complex(const Value& value);
Value call_on_complex(const std::string& name, const Function& function, const FunctionCall& call);
Value apply_to_complex(Graph& graph, const std::string& symbol, const std::vector<Value>& operands);

const std::map<std::string, Function>& functions();

// Throws past kMaxListed, or kMaxRank levels.
Value checked_list(Value::List items);

// `symbol` is as the parser spells it, such as "+" or "is not".
Value apply_operator(Graph& graph, const std::string& symbol, const std::vector<Value>& operands);

// NumPy's einsum, with "..." and an optional "->".
Expr einsum(const std::string& equation, std::vector<Expr> operands);

// One subscript of x[...]: a whole number, None, the string "...", [start, stop, step], or a tensor
// of indices.
Value subscripted(const Value& base, const std::vector<Value>& subscripts);

// A number, if the tensor is a scalar made of constants alone.
Value folded(Expr x);

}  // namespace opcheck
