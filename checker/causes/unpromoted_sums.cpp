// A kernel adds its terms in an order of its own, so the cards' arithmetic need not give its bits.
// It still predicts much of each error: what a term loses follows from its sign and its low bits.
#include "checker/causes/allowance.h"
#include "checker/causes/evidence.h"
#include "ops/primitives/summation_cuts.h"
#include "ops/support/text.h"
#include "ops/tensor/core_product.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

// Of a large product, only the first rows are worked out. The others are NaN, and count for
// nothing.
Override on_cores(const Graph& graph, const CoreSums& sums) {
  constexpr int64_t kMostTerms = int64_t{1} << 26;
  return [&graph, sums](int id, const Arrays& x) {
    const Node& node = graph[id];
    if (!node.is("contract") || node.discrete || x[0].size() == 0 || x[1].size() == 0)
      return Values();
    const auto first_rows = [&](const Values& a, const Values& b) {
      const int64_t height = a.shape()[1];
      const int64_t count = std::clamp<int64_t>(kMostTerms / b.size(), 1, height);
      const Values rest = Values::constant({a.shape()[0], height - count, b.shape()[2]}, kNaN);
      return concatenated<double>({core_product(sums, a.sliced({1, 0, 1, count}), b), rest}, 1);
    };
    return Stacking(node.contraction(), x[0].shape(), x[1].shape()).apply(x[0], x[1], first_rows);
  };
}

Regression fit_on_cores(const Symptom& symptom, const Override& model) {
  Regression fit;
  fit.add(symptom, symptom.error(), evaluate_with(symptom, symptom.invocation.inputs, model));
  return fit;
}

bool shows_cuts(const Regression& fit) {
  constexpr double kSignificant = 6;
  return fit.significance() > kSignificant && fit.factor() > 0.5 && fit.factor() < 1.4;
}

}  // namespace

std::optional<Explanation> unpromoted_sums(const Symptom& symptom, const Witnesses& witnesses) {
  const Precision own = symptom.verification.dataset().precision(symptom.slot());
  const int64_t length = longest_sum(symptom);
  const bool is_admitted = own.rounding != Rounding::kNearest && own.promote_every == 0;
  if (is_admitted || own.accumulate != kF32 || !symptom.has_budget()) return std::nullopt;
  const std::vector<TensorCore> cores =
      own.has_fp8 ? std::vector{kH100Fp8} : std::vector{kA100Half, kH100Half, kA100Tf32};
  std::vector<int64_t> stretches{length};
  for (int64_t n = kH100Fp8.terms; own.has_fp8 && n < length; n *= 2) stretches.push_back(n);
  std::optional<CoreSums> best;
  double most = 0;
  for (const TensorCore& core : cores) {
    for (const int64_t stretch : stretches) {
      if (interrupted()) throw Interrupted();
      if (stretch <= own.promote_every) continue;
      const Regression fit = fit_on_cores(symptom, on_cores(symptom.graph(), {core, stretch}));
      const double merit = fit.explained() * (1 - std::abs(fit.factor() - 1));
      if (!shows_cuts(fit) || merit <= most) continue;
      most = merit;
      best = {core, stretch};
    }
  }
  if (!best) return std::nullopt;
  Remedy remedy{.model = on_cores(symptom.graph(), *best)};
  if (best->promote_every < length || own.promote_every > 0) {
    remedy.precision.promote_every = best->promote_every;
  }
  if (!remedy.precision.promote_every || own.rounding == Rounding::kNearest)
    remedy.precision.rounding = Rounding::kTruncateSums;
  const auto confirms = [&](const Invocation& call) {
    const Symptom seen = symptom.on(call);
    const bool is_hidden = score(seen.got(), {&seen.expected()}).passed();
    return is_hidden || shows_cuts(fit_on_cores(seen, remedy.model));
  };
  if (!std::ranges::all_of(witnesses.calls, confirms) || !coverage_of(symptom, remedy).passes)
    return std::nullopt;
  const std::string how_long =
      best->promote_every < length
          ? cat("and promoted to f32 only every ", grouped(best->promote_every), " terms")
          : cat("with no promotion to f32 in ", grouped(length), " terms");
  return Explanation{
      {"unpromoted_sums", cat("sums are truncated toward zero as on the tensor cores of ",
                              best->core.name, ", ", how_long, ".")},
      remedy};
}

}  // namespace opcheck
