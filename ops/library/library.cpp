#include "ops/library/library.h"

#include "ops/support/text.h"

namespace opcheck {

const std::vector<OpPointer>& library() {
  static const std::vector<OpPointer> ops = [] {
    std::vector<OpPointer> all;
    for (const std::vector<Op>& part :
         {matrix_ops(), activation_ops(), normalisation_ops(), convolution_ops(), sequence_ops(),
          lookup_ops(), cross_entropy_ops(), quantised_ops(), std::vector{attention_op()}}) {
      for (const Op& op : part) all.push_back(std::make_shared<const Op>(op));
    }
    return all;
  }();
  return ops;
}

OpPointer find_op(const std::string& name, const std::vector<OpPointer>& defined) {
  for (const auto* ops : {&defined, &library()}) {
    const auto found = std::ranges::find(*ops, name, &Op::name);
    if (found != ops->end()) return *found;
  }
  return nullptr;
}

std::vector<std::string> op_names(const std::vector<OpPointer>& defined) {
  std::vector<std::string> names;
  for (const auto* ops : {&defined, &library()}) {
    for (const OpPointer& op : *ops) names.push_back(op->name);
  }
  return names;
}

void require_broadcast(const Arguments& in, const std::string& name, const Shape& shape) {
  const std::optional<Expr> x = in.optional(name);
  if (x && broadcast_shapes(x->shape(), shape) != shape) {
    throw ArgumentError(name, cat(name, " must broadcast to ", shape_text(shape), ", but is ",
                                  shape_text(x->shape()), "."));
  }
}

void require_shape(const Arguments& in, const std::string& name, const Shape& shape,
                   const std::string& meaning) {
  const std::optional<Expr> x = in.optional(name);
  if (x && x->shape() != shape) {
    throw ArgumentError(name, cat(name, " must be ", shape_text(shape), ", ", meaning, ", but is ",
                                  shape_text(x->shape()), "."));
  }
}

void require_integers(const Arguments& in, const std::string& name) {
  const std::optional<Expr> x = in.optional(name);
  if (x && (!x->node().discrete || x->node().dtype == DType::kBool))
    throw ArgumentError(name, cat(name, R"( must be integers: give "dtype": "i64" or "i32".)"));
}

void require_between(const std::string& name, const Values& values, int64_t least, int64_t most) {
  for_each(
      [&](double x) {
        if (x >= static_cast<double>(least) && x <= static_cast<double>(most)) return;
        throw ArgumentError(name, cat(name, " must be from ", least, " to ", most, ", but one is ",
                                      number_text(x), "."));
      },
      values);
}

std::optional<Expr> per_channel(const Arguments& in, const std::string& name, const Shape& shape) {
  require_shape(in, name, {shape.at(1)}, "one for each channel");
  const std::optional<Expr> x = in.optional(name);
  return x ? std::optional(reshape(*x, collapsed(shape, ~axis_bit(1)))) : std::nullopt;
}

}  // namespace opcheck
