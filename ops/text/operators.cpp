// The operators, with NumPy's meaning.
#include "ops/support/text.h"
#include "ops/text/value.h"

namespace opcheck {
namespace {

Expr truth(Expr x) { return cast(x, DType::kBool); }
bool is_whole_type(Expr x) { return !is_float(x.node().dtype); }

Expr integer_power(Expr x, int64_t exponent) {
  if (exponent <= 1) return power(x, static_cast<double>(exponent));
  const Expr half = square(integer_power(x, exponent / 2));
  return exponent % 2 == 0 ? half : half * x;
}

Expr raised(Expr a, Expr b) {
  const std::optional<double> exponent = constant_value(b);
  if (!exponent || b.rank() > 0) return elementwise("tensor_power", {a, b});
  if (!is_whole_type(a)) return power(a, *exponent);
  if (is_whole_type(b) && *exponent >= 0) return integer_power(a, static_cast<int64_t>(*exponent));
  return power(a * constant(*a.graph, 1, DType::kF64), *exponent);
}

// On numbers that are not whole, & and | are logical.
Expr bit_operator(const std::string& symbol, Expr a, Expr b) {
  static const std::map<std::string, PrimitiveName> primitives{
      {"&", PrimitiveName("bitwise_and")},
      {"|", PrimitiveName("bitwise_or")},
      {"^", PrimitiveName("bitwise_xor")},
      {"<<", PrimitiveName("left_shift")},
      {">>", PrimitiveName("right_shift")}};
  if (a.node().discrete && b.node().discrete) return elementwise(primitives.at(symbol), {a, b});
  if (symbol == "&" || symbol == "|") return bit_operator(symbol, truth(a), truth(b));
  throw Error(cat(symbol, " needs integers.", symbol == "^" ? " A power is written **." : ""));
}

Expr floored(const std::string& symbol, Expr a, Expr b) {
  if (is_whole_type(a) && is_whole_type(b))
    return elementwise(symbol == "//" ? PrimitiveName("floor_divide") : "remainder", {a, b});
  // Half a step keeps the quotient of whole numbers clear of floor's jumps.
  const bool whole = a.node().discrete && b.node().discrete;
  const Expr quotient =
      elementwise("floor", {(whole ? a + where(less(b, 0.0), -0.5, 0.5) : a) / b});
  return symbol == "//" ? quotient : a - quotient * b;
}

Expr binary(const std::string& symbol, Expr a, Expr b) {
  if (symbol == "+") return a + b;
  if (symbol == "-") return a - b;
  if (symbol == "*") return a * b;
  if (symbol == "/") return a / b;
  if (symbol == "@") return matmul(a, b);
  if (symbol == "<") return less(a, b);
  if (symbol == ">") return less(b, a);
  if (symbol == "<=") return less_equal(a, b);
  if (symbol == ">=") return less_equal(b, a);
  if (symbol == "==") return equal(a, b);
  if (symbol == "!=") return equal(equal(a, b), 0.0);
  if (symbol == "and") return bit_operator("&", truth(a), truth(b));
  if (symbol == "or") return bit_operator("|", truth(a), truth(b));
  if (symbol == "**") return raised(a, b);
  return symbol == "//" || symbol == "%" ? floored(symbol, a, b) : bit_operator(symbol, a, b);
}

Expr unary(const std::string& symbol, Expr x) {
  if (symbol == "+") return x;
  if (symbol == "-") return -x;
  const bool inverts = symbol == "~" && is_whole_type(x) && x.node().dtype != DType::kBool;
  return inverts ? elementwise("bitwise_xor", {x, -1.0}) : equal(x, 0.0);
}

// As in Python, plain numbers do not wrap.
std::optional<Value> plain_arithmetic(const std::string& symbol, const Value& a, const Value& b) {
  const DType type = is_float(a.number_type) || is_float(b.number_type) ? DType::kF64 : DType::kI64;
  if (symbol == "+") return Value{a.number() + b.number(), type};
  if (symbol == "-") return Value{a.number() - b.number(), type};
  if (symbol == "*") return Value{a.number() * b.number(), type};
  if (symbol == "**") return Value{std::pow(a.number(), b.number()), type};
  if (symbol == "/") return Value{a.number() / b.number(), DType::kF64};
  return std::nullopt;
}

}  // namespace

Value apply_operator(Graph& graph, const std::string& symbol, const std::vector<Value>& operands) {
  const Value& a = operands.front();
  const Value& b = operands.back();
  if (symbol.starts_with("is")) return flag((a.is_none() && b.is_none()) == (symbol == "is"));
  if (a.is_string() && (symbol == "==" || symbol == "!=")) {
    return flag((a.string() == b.string()) == (symbol == "=="));
  }
  if (a.is_list() && operands.size() == 2 && symbol == "+") {
    Value::List both = a.list();
    both.insert(both.end(), b.list().begin(), b.list().end());
    return checked_list(std::move(both));
  }
  if (a.is_complex() || b.is_complex()) return apply_to_complex(graph, symbol, operands);
  const bool numbers = a.is_number() && b.is_number();
  if (numbers && operands.size() == 2) {
    if (const std::optional<Value> result = plain_arithmetic(symbol, a, b)) return *result;
  }
  if (numbers && symbol == "-" && a.number_type != DType::kBool)
    return {-a.number(), a.number_type};
  Graph scratch;  // Arithmetic on plain numbers leaves nothing in the op's graph.
  const Expr x = a.tensor(numbers ? scratch : graph);
  const Expr result =
      operands.size() == 2 ? binary(symbol, x, b.tensor(*x.graph)) : unary(symbol, x);
  return numbers ? folded(result) : Value{result};
}

}  // namespace opcheck
