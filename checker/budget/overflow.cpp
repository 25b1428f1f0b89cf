#include "checker/budget/overflow.h"

#include "ops/graph/evaluate.h"

namespace opcheck {

bool may_overflow(const Program& program, int order, const Arrays& inputs,
                  const Precision& precision, const std::function<Format(int)>& format_at) {
  std::atomic<bool> found = false;
  std::vector<int> roots = program.at_order(order).roots();
  std::erase(roots, -1);
  const Tiles tiles =
      in_tiles(program.graph(), roots).value_or(as_one_tile(program.graph(), roots));
  const auto seek = [&found](const auto& is_met, const auto&... arrays) {
    if (!found && count_if(is_met, arrays...) > 0) found = true;
  };
  const auto watch = [&](int id, Arrays arguments, std::span<const Run>, const Sampled& y) {
    const auto is_beyond = [largest = format_at(tiles.origins[id]).largest](double v, double e,
                                                                            double own) {
      const double s = quadrature(v - e, own);
      return is_finite(e) && std::abs(e) + (is_finite(s) ? limits::kElement * s : 0) > largest;
    };
    const Values own = rms_error_of(y.exact, y.error, precision);
    for (const Values& value : y.runs) seek(is_beyond, value ? value : y.exact, y.exact, own);
    const Node& node = tiles.graph[id];
    // An exponential can leave fp64 itself.
    const auto is_lost = [](double x, double e) { return is_finite(x) && std::isinf(e); };
    if (node.primitive->has_tails) seek(is_lost, arguments[0], y.exact);
    // A reference may hide log(0) behind a zero, but it has no derivative there.
    if (order > 0 && program.graph().has_step_dtypes && node.is_any({"log", "log2", "log10"}))
      seek([](double x) { return x == 0; }, arguments[0]);
    if (found || !node.is(Family::kSum)) return;
    // In some order of adding, a partial sum holds all the terms of one sign.
    for (Values& each : arguments) each = absolute(each);
    const auto is_too_much = [largest = precision.of_named_step(node.step).accumulate.largest](
                                 double all, double total) {
      return is_finite(all) && (all / 2) + (std::abs(total) / 2) > largest;
    };
    seek(is_too_much, value_of(node, arguments), y.exact);
  };
  Sampler(program, order, tiles, tiles.roots, inputs, precision,
          tiles.is_whole ? Effort::kSampled : Effort::kRough)
      .run(watch);
  return found;
}

}  // namespace opcheck
