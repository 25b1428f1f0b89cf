#include <numeric>

#include "checker/hunt/trials.h"

namespace opcheck {
namespace {

using Kind = Factor::Kind;

class Shrinker {
 public:
  Shrinker(const Trials& trials, Failure failure, double seconds)
      : trials_(trials),
        space_(trials.space()),
        best_(std::move(failure.variant)),
        seen_{.result = std::move(failure.result)},
        least_grossness_(std::min(grossness(seen_.result) / 10, kGrossEnough)),
        seconds_(seconds) {}

  Failure essence() {
    const Variant written = space_.as_written();
    // The longest axes go first, which makes the other trials cheap.
    std::vector<size_t> order(best_.choices.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](size_t i) {
      return i < written.sizes.size() ? best_.sizes[i] - written.sizes[i] : 0;
    });
    for (const size_t i : order) {
      Variant variant = best_;
      variant.choices[i] = 0;
      if (i < variant.sizes.size()) variant.sizes[i] = written.sizes[i];
      if (i < variant.sizes.size() ? variant.sizes != best_.sizes : best_.choices[i] > 0)
        improve(variant);
    }
    return {best_, seen_.result};
  }

  Failure smallest() {
    for (bool shrunk = true; shrunk;) {
      shrunk = focus();
      shrunk = simplify_choices() || shrunk;
      for (size_t i = 0; i < best_.sizes.size(); ++i) shrunk = shrink_size(i) || shrunk;
    }
    return {best_, seen_.result};
  }

 private:
  static constexpr int kMostTrials = 400;
  static constexpr double kGrossEnough = 1e3;  // budgets

  bool improve(const Variant& variant) {
    if (++count_ > kMostTrials || watch_.seconds() > seconds_) return false;
    std::optional<CaseResult> result = trials_.run(variant);
    if (!result || result->status != Status::kFailed) return false;
    Failure found{.result = std::move(*result)};
    if (grossness(found.result) < least_grossness_ && !is_plainly_wrong(found.result)) return false;
    // A failure that first shows at a higher order is another fault, and so is a crash.
    const Check* before = seen_.check();
    const Check* after = found.check();
    if (before != nullptr && (after == nullptr || after->order > before->order)) return false;
    best_ = variant;
    seen_ = std::move(found);
    return true;
  }

  // In a sweep, the worst element alone may be enough.
  bool focus() {
    const Check* check = seen_.check();
    if (check == nullptr || check->worst.empty()) return false;
    Variant variant = best_;
    const Shape strides = dense_strides(check->shape);
    for (size_t i = 0; i < strides.size(); ++i)
      variant.window += strides[i] * check->worst[0].index[i];
    for (size_t i = 0; i < variant.sizes.size(); ++i)
      variant.sizes[i] = std::min(variant.sizes[i], space_.geometry().dimensions[i].nearest(1));
    return variant.sizes != best_.sizes && improve(variant);
  }

  // Earlier choices are plainer: the written one, then for values, normal ones and ones.
  bool simplify_choices() {
    bool shrunk = false;
    for (size_t i = 0; i < best_.choices.size(); ++i) {
      const Kind kind = space_.factors()[i].kind;
      const size_t plainest = kind == Kind::kValues ? 3 : 1;
      for (size_t choice = 0; kind != Kind::kSize && choice < std::min(plainest, best_.choices[i]);
           ++choice) {
        Variant variant = best_;
        variant.choices[i] = choice;
        shrunk = improve(variant) || shrunk;
      }
    }
    return shrunk;
  }

  // Small sizes and the edges of tiles first, then bisection. Equal sizes may have to stay equal.
  bool shrink_size(size_t i) {
    const int64_t before = best_.sizes[i];
    std::set<int64_t> tried;
    const auto try_size = [&](int64_t wanted) {
      const int64_t size = space_.geometry().dimensions[i].nearest(wanted);
      if (size >= best_.sizes[i] || !tried.insert(size).second) return false;
      Variant alone = best_;
      Variant together = best_;
      alone.sizes[i] = size;
      for (size_t k = 0; k < best_.sizes.size(); ++k) {
        if (best_.sizes[k] == best_.sizes[i])
          together.sizes[k] = space_.geometry().dimensions[k].nearest(size);
      }
      return improve(alone) || (together.sizes != alone.sizes && improve(together));
    };
    int64_t passes = 0;
    for (int64_t tile = 1; tile < best_.sizes[i] && !try_size(tile) && !try_size(tile + 1);
         tile *= 2)
      passes = tile + 1;
    while (best_.sizes[i] - passes > std::max<int64_t>(1, passes / 16)) {
      const int64_t middle = (passes + best_.sizes[i]) / 2;
      if (!try_size(middle)) passes = middle;
    }
    return best_.sizes[i] < before;
  }

  const Trials& trials_;
  const Space& space_;
  Variant best_;
  Failure seen_;
  double least_grossness_;
  double seconds_;
  Stopwatch watch_;
  int count_ = 0;
};

}  // namespace

Failure essence_of(const Trials& trials, Failure failure, double seconds) {
  return Shrinker(trials, std::move(failure), seconds).essence();
}

Failure shrunk(const Trials& trials, Failure failure, double seconds) {
  return Shrinker(trials, std::move(failure), seconds).smallest();
}

}  // namespace opcheck
