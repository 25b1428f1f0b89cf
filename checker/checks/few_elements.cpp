// A result of a few elements, such as a loss, has no statistics of its own, so only an error of
// several times its rounding would fail it. If its error is larger than rounding usually is, it is
// computed on more and more new data, until the errors look like rounding or are enough to judge.
#include "checker/checks/traced.h"
#include "checker/checks/variations.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

// The errors of one result over several draws, in RMS errors.
struct Pool {
  double count = 0;
  double squares = 0;
  double relative = 0;  // the sum of error / value

  void add(const Values& got, const Expected& expected) {
    for_each(
        [&](double g, double v, double s) {
          if (!is_finite(g - v) || !(s > 0) || !is_finite(s) || v == 0) return;
          count += 1;
          squares += std::pow((g - v) / s, 2);
          relative += (g - v) / v;
        },
        got, expected.value, expected.rms_error);
  }
  double root_mean_square() const { return count > 0 ? std::sqrt(squares / count) : 0; }
  bool is_suspect() const { return root_mean_square() > limits::kSuspectError; }
};

// By output slot, the results of the first call of this order whose errors are suspect.
std::map<size_t, Pool> suspects(const Verification& verification, int order) {
  const Invocation& first = verification.first[order];
  const std::vector<Slot>& slots = verification.program().at_order(order).outputs;
  std::map<size_t, Pool> pools;
  for (size_t i = 0; i < first.expected.size() && !first.is_tiled(); ++i) {
    const Values& got = first.seen.outputs[i];
    if (!got || got.size() >= limits::kEnoughElements || !is_float(slots[i].dtype) ||
        first.criterion(i).tolerance || first.expected[i].lowest)
      continue;
    Pool pool;
    pool.add(got, first.expected[i]);
    if (!pool.is_suspect()) continue;
    // That budget may have been rough.
    pools[i].add(got, first.standard.expectation->whole(Effort::kSampled)[i]);
    if (!pools[i].is_suspect()) pools.erase(i);
  }
  return pools;
}

Check failed_check(const Pool& pool) {
  const double bias = 100 * pool.relative / pool.count;
  return {.status = Status::kFailed,
          .worst_ratio = pool.root_mean_square() / limits::kPooledRootMeanSquare,
          .message = cat("each value is within budget, but over ",
                         counted(std::llround(pool.count), "value"),
                         " the error is too large for rounding. On average they are ",
                         figure(std::abs(bias), 2), "% too ", bias > 0 ? "large" : "small")};
}

Findings draw_again(const Verification& verification, int order, std::map<size_t, Pool> pools) {
  Findings found;
  for (int k = 0; k < limits::kMostPooledDraws && !pools.empty(); ++k) {
    Dataset dataset(verification.spec(), verification.program(), verification.target.device,
                    Dataset::kFurtherDraws + k);
    Invocation call;
    std::vector<Expected> expected;
    try {
      if (!meets_assumptions(verification, dataset.inputs(order))) continue;
      call = verification.prepare(dataset, order, "on more new data");
      expected = call.standard.expectation->whole(Effort::kSampled);
    } catch (const UnfitData&) {
      continue;
    }
    if (verification.is_ill_posed(call.inputs, order)) continue;
    if (order > 0) call.saved = verification.harness.call(0, call.inputs, {}).saved;
    found += verification.call(call);
    if (!call.seen.done() || found.failed()) break;
    for (auto& [i, pool] : pools) {
      pool.add(call.seen.outputs[i], expected[i]);
      if (pool.count < limits::kEnoughElements ||
          !(pool.root_mean_square() > limits::kPooledRootMeanSquare))
        continue;
      call.causes.emplace();
      found.add("reference", call, verification.program().at_order(order).outputs[i].name,
                failed_check(pool));
      return found;
    }
    std::erase_if(pools, [](const auto& each) {
      return !each.second.is_suspect() || each.second.count >= limits::kEnoughElements;
    });
  }
  return found;
}

}  // namespace

Findings check_few_elements(const Verification& verification) {
  return for_each_order(verification, [&](int order) {
    return draw_again(verification, order, suspects(verification, order));
  });
}

}  // namespace opcheck
