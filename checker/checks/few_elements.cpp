// A result of a few elements, such as a loss, has no statistics of its own, so only an error of
// several times its rounding would fail it. If its error is larger than rounding usually is, it is
// computed on more and more new data, until the errors look like rounding or are enough to judge.
#include "checker/checks/traced.h"
#include "checker/checks/variations.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

// The errors of one result over several draws, in spreads.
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
        got, expected.value, expected.spread);
  }
  double root_mean_square() const { return count > 0 ? std::sqrt(squares / count) : 0; }
  bool is_suspect() const { return root_mean_square() > limits::kSuspectError; }
};

// By output slot, the results of the first call of this order whose errors are suspect.
std::map<size_t, Pool> suspects(Verification& verification, int order) {
  const Invocation& first = verification.first[order];
  const std::vector<Slot>& slots = verification.program().level(order).outputs;
  std::map<size_t, Pool> pools;
  for (size_t i = 0; i < first.expected.size(); ++i) {
    const Values& got = first.seen.outputs[i];
    if (!got || got.size() >= limits::kEnoughElements || !is_float(slots[i].dtype) ||
        verification.criterion(first, i).tolerance || first.expected[i].lowest ||
        first.expected[i].is_tiled)
      continue;
    Pool pool;
    pool.add(got, first.expected[i]);
    if (pool.is_suspect()) pools[i] = pool;
  }
  return pools;
}

void fail(Verification& verification, Invocation& call, size_t output, const Pool& pool) {
  const double bias = 100 * pool.relative / pool.count;
  call.causes.emplace();
  verification.record(
      "reference", call, verification.program().level(call.order).outputs[output].name,
      {.status = Status::kFailed,
       .worst_ratio = pool.root_mean_square() / limits::kPooledRootMeanSquare,
       .message =
           cat("each value is within budget, but over ", counted(std::llround(pool.count), "value"),
               " the error is too large for rounding. On average they are ",
               figure(std::abs(bias), 2), "% too ", bias > 0 ? "large" : "small")});
}

void draw_again(Verification& verification, int order, std::map<size_t, Pool> pools) {
  for (int k = 0; k < 2 * limits::kEnoughElements && !pools.empty(); ++k) {
    Dataset dataset(verification.spec(), verification.program(), verification.target.device,
                    Dataset::kFurtherDraws + k);
    Invocation call{.order = order, .run = "on more new data"};
    try {
      call.inputs = dataset.inputs(order);
      if (!meets_assumptions(verification, call.inputs)) continue;
      call.expected = dataset.expected(order);
    } catch (const UnfitData&) {
      continue;
    }
    if (verification.is_ill_posed(call.inputs, order)) continue;
    if (order > 0) call.saved = verification.harness.call(0, call.inputs, {}).saved;
    if (!verification.make(call) || verification.failed()) return;
    for (auto& [i, pool] : pools) {
      pool.add(call.seen.outputs[i], call.expected[i]);
      if (pool.count >= limits::kEnoughElements &&
          pool.root_mean_square() > limits::kPooledRootMeanSquare)
        return fail(verification, call, i, pool);
    }
    std::erase_if(pools, [](const auto& each) {
      return !each.second.is_suspect() || each.second.count >= limits::kEnoughElements;
    });
  }
}

}  // namespace

void run_few_elements(Verification& verification) {
  for (int order = 0; order < verification.orders() && !verification.failed(); ++order)
    draw_again(verification, order, suspects(verification, order));
}

}  // namespace opcheck
