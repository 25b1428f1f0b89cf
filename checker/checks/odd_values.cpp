#include "checker/checks/odd_values.h"

#include <numeric>

#include "checker/checks/quotient.h"

namespace opcheck {
namespace {

// By result, the root mean square of its finite elements, but no more than 1.
std::vector<double> typical_sizes(Expectation& expectation) {
  std::vector<std::vector<double>> norms(expectation.slots().size());
  expectation.for_each_value(
      [&](size_t i, const Values& x) { norms[i].push_back(finite_norm(x)); });
  std::vector<double> sizes;
  for (std::vector<double>& each : norms) {
    std::ranges::sort(each);  // Tiles come in any order.
    const double norm = std::accumulate(each.begin(), each.end(), 0.0,
                                        [](double a, double b) { return std::hypot(a, b); });
    sizes.push_back(
        std::min(1.0, norm / std::sqrt(element_count(expectation.slots()[sizes.size()].shape))));
  }
  return sizes;
}

}  // namespace

std::vector<size_t> free_float_inputs(const Verification& verification) {
  const Program& program = verification.program();
  const std::vector<Slot>& slots = program.at_order(0).inputs;
  const std::vector<int> deciding = program.graph().needed_by(program.graph().assumptions);
  std::vector<size_t> found;
  for (size_t i = 0; i < slots.size(); ++i) {
    const Slot& slot = slots[i];
    const Source source = source_of(verification.spec(), slot);
    const bool has_form =
        source.likeness.form != Likeness::Form::kFree || source.layout == Layout::kBroadcast;
    if (slot.present() && is_float(slot.dtype) && !is_minifloat(slot.dtype) && !has_form &&
        element_count(slot.shape) > 0 && !source.is_held && !source.is_kept &&
        !std::ranges::binary_search(deciding, slot.node))
      found.push_back(i);
  }
  if (found.size() <= limits::kMostOddInputs) return found;
  std::ranges::rotate(
      found, found.begin() + static_cast<int64_t>(verification.spec().seed % found.size()));
  found.resize(limits::kMostOddInputs);
  return found;
}

Standard for_gross_errors(Standard standard, Dataset* typical) {
  standard.elements_only = true;
  const int order = standard.expectation->order();
  const std::vector<double> sizes = typical != nullptr
                                        ? typical_sizes(*typical->standard(order).expectation)
                                        : std::vector<double>(standard.expectation->slots().size());
  standard.widen = [sizes](size_t i, Expected& expected) {
    if (!is_float(expected.dtype)) return;
    const double size = sizes[i];
    const double least = format_of(expected.dtype).unit() * size;
    const double share =
        limits::kTailRoundings * (expected.dtype == DType::kF64 ? kF64 : kF32).unit();
    const auto widened = [=](double s, double v) {
      return quadrature(quadrature(s, least),
                        share * std::max(is_finite(v) ? std::abs(v) : 0, size));
    };
    expected.rms_error = map(widened, expected.rms_error, expected.value);
  };
  return standard;
}

}  // namespace opcheck
