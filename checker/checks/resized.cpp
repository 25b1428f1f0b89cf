#include "checker/checks/resized.h"

namespace opcheck {

std::optional<Case> resized(const Verification& verification, const Arrays& inputs) try {
  Case c = verification.spec();
  c.sources.clear();
  c.expect.clear();
  const std::vector<Slot>& slots = verification.program().at_order(0).inputs;
  auto input = c.signature.inputs.begin();
  for (size_t i = 0; i < slots.size(); ++i) {
    if (!slots[i].present()) continue;
    Source& source = c.sources[slots[i].name] = source_of(verification.spec(), slots[i]);
    const Shape& shape = input++->shape = inputs[i].shape();
    if (shape == slots[i].shape) continue;
    source.fill.reset();
    source.given = inputs[i];
    if (!source.dimensions.empty() && !source.dimensions[0].empty())
      c.dimensions[source.dimensions[0]] = shape[0];
  }
  for (const auto& [name, size] : c.dimensions) {
    const auto range = c.contract.sizes.find(name);
    if (range != c.contract.sizes.end() && !range->second.allows(static_cast<double>(size)))
      return std::nullopt;
  }
  return restated(c);
} catch (const Error&) {
  return std::nullopt;
}

Values rows_of(const Values& x, const Shape& rows) {
  Shape shape = x.shape();
  const int64_t width = x.size() / shape[0];
  shape[0] = std::ssize(rows);
  return generate(shape, [&, dense = x.dense()](int64_t i) {
    return dense.data()[(rows[i / width] * width) + (i % width)];
  });
}

}  // namespace opcheck
