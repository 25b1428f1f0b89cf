// Calls an element-wise function on every value of its input.
//
// Most results lie so near the exact value that any budget allows them. Only the others are
// gathered, and get a budget of their own.
#include <numeric>

#include "checker/checks/elements.h"
#include "checker/checks/resized.h"
#include "checker/checks/variations.h"
#include "checker/support/progress.h"
#include "ops/graph/evaluate.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

constexpr const char* kRun = "on every value";

template <class Code>
Values values_from(uint64_t first, const Slot& slot) {
  std::vector<Code> codes(element_count(slot.shape));
  const auto last = static_cast<Code>((uint64_t{1} << bit_size(slot.dtype)) - 1);
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = static_cast<Code>(first + i) & last;
  return load<double>({reinterpret_cast<std::byte*>(codes.data()), slot.dtype, slot.shape,
                       dense_strides(slot.shape), true});
}

class EveryValue {
 public:
  // `is_exact` if the op rounds nothing.
  EveryValue(const Verification& verification, size_t input, bool is_exact)
      : verification_(verification),
        tensors_(verification.program().at_order(0)),
        input_(input),
        slot_(tensors_.inputs[input]),
        range_(source_of(verification.spec(), slot_).range),
        filler_(verification.dataset().inputs(0)[input][0]),
        size_(element_count(slot_.shape)),
        is_exact_(is_exact),
        ulps_(tensors_.outputs.size()),
        results_(tensors_.outputs.size()) {}

  Findings run() {
    constexpr int kCallsBetweenBudgets = 256;
    const uint64_t total = uint64_t{1} << bit_size(slot_.dtype);
    int64_t calls = 0;
    for (uint64_t first = 0; first < total && !found_.failed(); first += size_) {
      if (interrupted()) throw Interrupted();
      Progress::report(
          [&] { return cat(100 * first / total, "% of every value of ", slot_.name); });
      const Values x = values(first);
      if (x && !call_on(x)) return found_;
      if (++calls % kCallsBetweenBudgets == 0) examine_suspects();
    }
    examine_suspects();
    for (size_t i = 0; i < ulps_.size() && !found_.failed(); ++i)
      found_.add("reference", {.run = kRun}, tensors_.outputs[i].name, {.worst_ulps = ulps_[i]});
    found_.notes.push_back(cat("every value of ", slot_.name, " was tried"));
    return found_;
  }

 private:
  // No array if the constraints allow none of them.
  Values values(uint64_t first) const {
    const int64_t width = byte_size(slot_.dtype);
    Values x = width == 4   ? values_from<uint32_t>(first, slot_)
               : width == 2 ? values_from<uint16_t>(first, slot_)
                            : values_from<uint8_t>(first, slot_);
    if (range_.is_open()) return x;
    const auto is_allowed = [&](double v) { return v == v && range_.allows(v); };
    if (count_if(is_allowed, x) == 0) return {};
    return map([&](double v) { return is_allowed(v) ? v : filler_; }, x);
  }

  Invocation call_with(const Values& x) const {
    Invocation call{.run = kRun, .inputs = Arrays(tensors_.inputs.size())};
    call.inputs[input_] = x;
    return call;
  }

  // The error of each element that is clearly right, in ulps, and infinity for the others.
  Values screened(const Values& got, const Values& exact, const Slot& result) const {
    const Format format = format_of(result.dtype);
    const std::optional<Tolerance> stated = tolerance_of(verification_.spec(), result);
    const double most = stated ? stated->ulps : (is_exact_ ? 0 : limits::kElement / 4);
    return map(
        [format, most](double g, double v) {
          const double ulps = std::abs(g - v) / format.ulp(v);
          const bool is_beyond = std::abs(v) > format.largest && g == v * kInfinity;
          const bool is_same = g == v || (g != g && v != v) || is_beyond;
          return is_same ? 0 : (ulps <= most ? ulps : kInfinity);
        },
        got, exact);
  }

  // False if the call gave no results.
  bool call_on(const Values& x) {
    Invocation call = call_with(x);
    call.seen = verification_.harness.call(0, call.inputs, {});
    if (!call.seen.done() || !call.seen.faults.empty()) {
      found_ += verification_.call_claimed(call);
      if (!found_.failed()) found_.gaps.push_back(cat(kRun, ": ", call.seen.outcome.message));
      return false;
    }
    const Arrays exact = evaluate(verification_.program().graph(), tensors_.roots(), call.inputs);
    Values worst;
    for (size_t i = 0; i < exact.size(); ++i) {
      const Values ulps = screened(call.seen.outputs[i], exact[i], tensors_.outputs[i]);
      const double largest = largest_size(std::identity(), ulps);
      ulps_[i] = std::max(ulps_[i], is_finite(largest)
                                        ? largest
                                        : largest_size(std::identity(), finite_or_zero(ulps)));
      if (!is_finite(largest)) worst = worst ? map(std::plus(), worst, ulps) : ulps;
    }
    if (worst) gather(x, collect(call.seen.outputs, &Values::dense), worst.dense());
    return true;
  }

  void gather(const Values& x, const Arrays& got, const Values& ulps) {
    for (int64_t k = 0; k < size_ && !found_.failed(); ++k) {
      if (is_finite(ulps.data()[k])) continue;
      suspects_.push_back(x.data()[k]);
      for (size_t i = 0; i < got.size(); ++i) results_[i].push_back(got[i].data()[k]);
      if (std::ssize(suspects_) == size_) examine_suspects();
    }
  }

  void examine_suspects() {
    if (suspects_.empty() || found_.failed()) return;
    const int64_t count = std::ssize(suspects_);
    // The op's graph takes one shape, so a value that passes fills the rest.
    const auto taken = [&](std::vector<double>& numbers, double filler) {
      numbers.resize(size_, filler);
      return Values(slot_.shape, std::exchange(numbers, {}));
    };
    Invocation call = call_with(taken(suspects_, filler_));
    const Arrays exact = evaluate(verification_.program().graph(), tensors_.roots(), call.inputs);
    for (size_t i = 0; i < exact.size(); ++i)
      call.seen.outputs.push_back(taken(results_[i], exact[i][std::min(count, size_ - 1)]));
    call.standard = verification_.dataset().standard_for(0, call.inputs);
    Findings own = examine_elements(verification_, call, input_);
    for (Check& check : own.checks) {
      check.pattern.clear();
      const auto result = std::ranges::find(tensors_.outputs, check.tensor, &Slot::name);
      if (result == tensors_.outputs.end()) continue;
      double& ulps = ulps_[result - tensors_.outputs.begin()];
      ulps = std::fmax(ulps, check.worst_ulps);
    }
    if (own.failed()) found_ += std::move(own);
  }

  const Verification& verification_;
  const DerivativeOrder& tensors_;
  size_t input_;
  const Slot& slot_;
  Range range_;
  double filler_;
  int64_t size_;
  bool is_exact_;
  std::vector<double> ulps_;  // by result
  std::vector<double> suspects_;
  std::vector<std::vector<double>> results_;  // of those, by result
  Findings found_;
};

}  // namespace

Findings check_every_value(const Verification& verification) {
  if (!verification.spec().exhaustive) return {};
  const DerivativeOrder& tensors = verification.program().at_order(0);
  const size_t input =
      std::ranges::find_if(tensors.inputs, &Slot::present) - tensors.inputs.begin();
  const Slot& slot = tensors.inputs[input];
  const auto is_alike = [&](const Slot& each) { return each.shape == slot.shape; };
  const auto rearranges = [&](int id) {
    const Node& node = verification.program().graph()[id];
    return node.is_any({"slice", "concat", "pad", "permute", "iota", "table"});
  };
  const int64_t size = element_count(slot.shape);
  if (!is_elementwise(verification.program()) || !std::ranges::all_of(tensors.outputs, is_alike) ||
      std::ranges::any_of(verification.program().graph().needed_by(tensors.roots()), rearranges) ||
      verification.assumes_data() || slot.shape.empty() || size == 0)
    return {
        .gaps = {R"("exhaustive" needs a function that treats each element of a tensor alike)"}};
  Arrays inputs = verification.first[0].inputs;
  const int64_t wanted = std::min(limits::kValuesInACall, int64_t{1} << bit_size(slot.dtype));
  inputs[input] =
      rows_of(inputs[input], Shape(slot.shape[0] * std::max<int64_t>(wanted / size, 1)));
  const Case c = resized(verification, inputs).value_or(verification.spec());
  Problem problem(c);
  const Verification inner{problem, verification.target, verification.harness};
  const auto is_exact = [](const Expected& x) {
    return largest_size(std::identity(), x.rms_error) == 0;
  };
  inner.harness.open(c, problem.program(), inner.target);
  Findings found =
      EveryValue(inner, input, std::ranges::any_of(verification.dataset().expected(0), is_exact))
          .run();
  verification.harness.open(verification.spec(), verification.program(), verification.target);
  if (found.failure) {
    // Causes would be sought in the other graph, which ends here.
    found.failure->causes = found.failure->causes.value_or(std::vector<Cause>());
    found.failure->standard.expectation = nullptr;
  }
  return found;
}

}  // namespace opcheck
