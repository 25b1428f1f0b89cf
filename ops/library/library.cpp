#include "ops/library/library.h"

#include "ops/support/text.h"

namespace opcheck {

const std::vector<OpPointer>& library() {
  static const std::vector<OpPointer> ops = [] {
    std::vector<OpPointer> all;
    for (const std::vector<Op>& part :
         {matrix_ops(), activation_ops(), normalisation_ops(), convolution_ops(), sequence_ops(),
          std::vector{cross_entropy_op(), attention_op()}}) {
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

}  // namespace opcheck
