// What the sampler does differently in a rough pass.
#include "checker/budget/sampler.h"
#include "ops/graph/evaluate.h"

namespace opcheck {

std::vector<bool> Sampler::steps_leading_out() const {
  std::vector<bool> leads_out(graph().size());
  for (const int root : roots_) leads_out[root] = true;
  for (int id = graph().size(); id-- > 0;) {
    const Node& node = graph()[id];
    leads_out[id] = leads_out[id] && (role(id) == Tiles::Role::kLarge || node.is(Family::kView)) &&
                    !node.is(Family::kDecision);
    if (!leads_out[id] || node.mixes()) continue;
    for (const int argument : node.arguments) leads_out[argument] = true;
  }
  return leads_out;
}

// The last rounding of a large result is a poor floor for its RMS error. So on the way there one
// run strays by the whole RMS error of what it meets, and counts as one sample among the others.
void Sampler::carry_one_run(int id, const std::vector<Shared>& arguments, const Arrays& x,
                            Sampled& y) const {
  const Node& node = graph()[id];
  if (!leads_out_[id] || node.mixes() || node.on_grid) return;
  Arrays seen = x;
  bool is_exact = true;
  for (size_t i = 0; i < x.size(); ++i) {
    const Sampled& each = *arguments[i];
    if (graph()[node.arguments[i]].on_grid ||
        std::ranges::none_of(each.runs, [](const Values& run) { return static_cast<bool>(run); }))
      continue;
    is_exact = false;
    if (each.is_large) {
      seen[i] = each.runs[kCarried];
      continue;
    }
    Values rms_error = Values::constant(x[i].shape(), 0);
    for (const Values& run : each.runs) {
      if (run)
        rms_error = map([](double s, double v, double e) { return quadrature(s, v - e); },
                        rms_error, run, x[i]);
    }
    seen[i] = map([root = std::sqrt(each.runs.size())](
                      double e, double s) { return is_finite(s) ? e + (s / root) : e; },
                  x[i], rms_error);
  }
  y.is_carried = !is_exact;
  if (y.is_carried) y.runs[kCarried] = value_of(node, seen);
}

}  // namespace opcheck
