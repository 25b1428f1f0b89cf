// Values and subscripts.
#include "ops/text/value.h"

#include "ops/graph/evaluate.h"
#include "ops/graph/indexing.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

[[noreturn]] void refuse(const Value& value, const char* wanted) {
  constexpr std::array kKinds{"None (an optional input may be absent)",
                              "a number",
                              "a string",
                              "a tensor",
                              "a list",
                              "a complex tensor"};
  throw Error(cat("expected ", wanted, ", but got ", kKinds.at(value.content.index())));
}

// Python's rule for start:stop:step on `size` elements.
Slice resolve_range(const Value::List& range, int64_t size) {
  const int64_t step = range[2].is_none() ? 1 : range[2].integer();
  if (step == 0) throw Error("a slice's step cannot be 0");
  const int64_t low = step > 0 ? 0 : -1;
  const int64_t high = step > 0 ? size : size - 1;
  const auto bound = [&](const Value& given, int64_t otherwise) {
    if (given.is_none()) return otherwise;
    return std::clamp(given.integer() + (given.integer() < 0 ? size : 0), low, high);
  };
  const int64_t start = bound(range[0], step > 0 ? low : high);
  const int64_t span = (bound(range[1], step > 0 ? high : low) - start) * (step > 0 ? 1 : -1);
  const int64_t count = span <= 0 ? 0 : ((span - 1) / std::abs(step)) + 1;
  return {.start = start, .step = count > 1 ? step : 1, .count = count};
}

Slice resolve_subscript(const Value& subscript, int64_t size) {
  if (subscript.is_list() && subscript.list().size() == 3) {
    return resolve_range(subscript.list(), size);
  }
  const int64_t index = subscript.integer();
  if (index < -size || index >= size) {
    throw Error(cat("the index ", index, " is out of range for ", size, " elements"));
  }
  return {.start = index < 0 ? index + size : index, .count = 1};
}

Expr subscripted_tensor(Expr x, const std::vector<Value>& subscripts) {
  const int64_t named = std::ranges::count_if(
      subscripts, [](const Value& each) { return !each.is_none() && !each.is_string(); });
  if (named > x.rank() || std::ranges::count_if(subscripts, &Value::is_string) > 1) {
    throw Error(cat("there are too many indices for ", shape_text(x.shape())));
  }
  // Beside a tensor, a whole number is an index like it.
  const bool has_tensor = std::ranges::any_of(subscripts, &Value::is_tensor);
  std::vector<std::optional<Expr>> indices;
  Shape shape;
  int64_t axis = 0;
  for (const Value& subscript : subscripts) {
    if (subscript.is_tensor() || (has_tensor && subscript.is_number())) {
      if (subscript.is_number()) resolve_subscript(subscript, x.size(axis));
      indices.resize(shape.size());
      indices.emplace_back(subscript.tensor(*x.graph));
      shape.push_back(x.size(axis++));
    } else if (subscript.is_none()) {
      shape.push_back(1);
    } else if (subscript.is_string()) {
      for (int64_t i = named; i < x.rank(); ++i) shape.push_back(x.size(axis++));
    } else {
      Slice part = resolve_subscript(subscript, x.size(axis));
      part.axis = axis++;
      x = slice(x, part);
      if (subscript.is_list()) shape.push_back(part.count);
    }
  }
  while (axis < x.rank()) shape.push_back(x.size(axis++));
  return indexed(reshape(x, shape), indices);
}

int64_t count_items(const Value::List& items, int depth) {
  if (depth > kMaxRank) throw Error(cat("lists are nested past the limit of ", kMaxRank));
  int64_t count = std::ssize(items);
  for (const Value& item : items) count += item.is_list() ? count_items(item.list(), depth + 1) : 0;
  return count;
}

}  // namespace

Value checked_list(Value::List items) {
  if (count_items(items, 1) > kMaxListed)
    throw Error(cat("the list is past the length limit of ", kMaxListed));
  return {std::move(items)};
}

double Value::number() const {
  if (!is_number()) refuse(*this, "a number");
  return std::get<double>(content);
}

int64_t Value::integer() const {
  const double value = number();
  if (value != std::trunc(value) || std::abs(value) > 0x1p53) {
    throw Error(cat("expected a whole number, but got ", number_text(value)));
  }
  return static_cast<int64_t>(value);
}

const std::string& Value::string() const {
  if (!is_string()) refuse(*this, "a string");
  return std::get<std::string>(content);
}

const Value::List& Value::list() const {
  if (!is_list()) refuse(*this, "a list");
  return std::get<List>(content);
}

Expr Value::tensor(Graph& graph) const {
  if (is_number()) return constant(graph, number(), number_type);
  if (!is_tensor()) refuse(*this, "a tensor");
  return std::get<Expr>(content);
}

Complex Value::complex(Graph& graph) const {
  return is_complex() ? std::get<Complex>(content) : Complex::from_real(tensor(graph));
}

Shape Value::integers() const {
  if (!is_list()) return {integer()};
  return collect(list(), [](const Value& item) { return item.integer(); });
}

Value folded(Expr x) {
  const std::array roots{x.id};
  return {evaluate(*x.graph, roots, {})[0][0],
          is_float(x.node().dtype) ? DType::kF64 : x.node().dtype};
}

Value subscripted(const Value& base, const std::vector<Value>& subscripts) {
  if (base.is_tensor()) return {subscripted_tensor(std::get<Expr>(base.content), subscripts)};
  if (const auto* z = std::get_if<Complex>(&base.content))
    return {Complex{subscripted_tensor(z->re, subscripts), subscripted_tensor(z->im, subscripts)}};
  const Value::List& items = base.list();
  if (subscripts.size() != 1) throw Error("a list takes one index");
  const Slice part = resolve_subscript(subscripts[0], std::ssize(items));
  Value::List chosen;
  for (int64_t i = 0; i < part.count; ++i) chosen.push_back(items[part.start + (i * part.step)]);
  return subscripts[0].is_list() ? Value{chosen} : chosen[0];
}

}  // namespace opcheck
