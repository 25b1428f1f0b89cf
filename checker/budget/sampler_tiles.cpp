// What the sampler does differently in tiles, and in a rough pass.
#include "checker/budget/sampler.h"
#include "ops/graph/evaluate.h"
#include "ops/primitives/summation.h"

namespace opcheck {

void Sampler::use_tiles(const Tiles& tiles, std::vector<int> parts) {
  tiles_ = &tiles;
  roots_ = std::move(parts);
  is_used_.assign(tiles.graph.size(), false);
  for (const int id : tiles.graph.needed_by(roots_)) {
    for (const int argument : tiles.graph[id].arguments) is_used_[argument] = true;
  }
}

void Sampler::be_rough() {
  roughly_ = true;
  leads_out_.assign(graph().size(), false);
  for (const int root : roots_) {
    if (root >= 0) leads_out_[root] = true;
  }
  for (int id = graph().size(); id-- > 0;) {
    const Node& node = graph()[id];
    leads_out_[id] = leads_out_[id] &&
                     (role(id) == Tiles::Role::kLarge || node.is(Family::kView)) &&
                     !node.is(Family::kDecision);
    if (!leads_out_[id] || node.is(Family::kSum)) continue;
    for (const int argument : node.arguments) leads_out_[argument] = true;
  }
}

void Sampler::fuse() {
  fusion_ = {graph(), roots_,
             [this](int id) { return is_skipped(id) && !products_.is_pinned(id); }};
}

// The last rounding of a large result is a poor floor for its spread. So on the way there one run
// strays by the whole spread of what it meets, and counts as one sample among the others.
void Sampler::carry_one_run(int id, const std::vector<Shared>& arguments, const Arrays& x,
                            Sampled& y) const {
  const Node& node = graph()[id];
  if (!leads_out_[id] || node.is(Family::kSum) || node.on_grid) return;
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
    Values spread = Values::constant(x[i].shape(), 0);
    for (const Values& run : each.runs) {
      if (run)
        spread = map([](double s, double v, double e) { return quadrature(s, v - e); }, spread, run,
                     x[i]);
    }
    seen[i] = map([root = std::sqrt(each.runs.size())](
                      double e, double s) { return is_finite(s) ? e + (s / root) : e; },
                  x[i], spread);
  }
  y.is_carried = !is_exact;
  if (y.is_carried) y.runs[kCarried] = value_of(node, seen);
}

// Whether a rough run gives this step no error of its own.
bool Sampler::is_skipped(int id) const {
  return roughly_ && role(id) == Tiles::Role::kLarge && !leads_out_[id];
}

// A sum that is formed tile by tile has the error of the whole, since a kernel need not tile it.
OwnError Sampler::own_error(int id, const std::vector<Shared>& arguments, const Arrays& x,
                            const Values& y, const Precision& precision) const {
  using Role = Tiles::Role;
  const auto is_rounded_tile = [](const Shared& each) { return each->is_large && !each->given; };
  const Step step{graph(),   graph()[id],
                  x,         y,
                  precision, role(id) == Role::kPartial,
                  roughly_,  roughly_ && std::ranges::any_of(arguments, is_rounded_tile)};
  if (role(id) != Role::kSubtotal && role(id) != Role::kTotal)
    return step.node.primitive->error(step);
  const auto terms = both_terms(*arguments[0]->error.terms, *arguments[1]->error.terms);
  return role(id) == Role::kTotal ? total_error(step, *terms) : OwnError{.terms = terms};
}

}  // namespace opcheck
