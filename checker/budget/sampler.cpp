#include "checker/budget/sampler.h"

#include <set>

#include "ops/graph/evaluate.h"
#include "ops/primitives/summation.h"

namespace opcheck {
namespace {

bool differ(const Values& a, const Values& b) { return count_if(differs, a, b) > 0; }

// An error does not carry an argument out of its domain. One that may reach a pole has no bound.
Values kept_to(const Domain& domain, const Values& value, const Values& exact) {
  return map(
      [domain](double v, double e) {
        const double toward_zero = std::copysign(1.0, e) * (e - v);
        if (domain.pole && e != 0 && limits::kPoleReach * toward_zero >= std::abs(e)) return kNaN;
        const double lowest = domain.positive ? 0 : domain.lowest;
        return e >= lowest && e <= domain.highest ? std::clamp(v, lowest, domain.highest) : v;
      },
      value, exact);
}

Sampled viewed(const Node& node, Sampled x) {
  const auto view = [&](Values& each) { each = each ? value_of(node, {each}) : each; };
  std::ranges::for_each(x.runs, view);
  for (Values* each : {&x.exact, &x.error.random, &x.error.systematic}) view(*each);
  return x;
}

// The sum whose accumulator an addition works in: the one that it goes on with, or the mean that it
// subtracts.
const Node& continued_sum(const Graph& graph, int addition) {
  const Node* node = &graph[addition];
  while (node->is_addition() || node->is("negate") || node->is(Family::kView)) {
    const bool takes_first = !node->is("centre") && graph[node->arguments[0]].terms > 0;
    node = &graph[takes_first ? node->arguments[0] : node->arguments.back()];
  }
  return node->is(Family::kSum) ? *node : graph[addition];
}

bool is_power_of_two(double x) {
  return is_finite(x) && x != 0 && std::bit_cast<uint64_t>(x) << 12 == 0;
}

// A tie before a rounding must go by the rule, so the steps that no kernel can get wrong add no
// error: a factor that is a power of two, and a sum or a power of two that fits.
void leave_exact_elements(const Node& node, const Arrays& x, const Precision& precision,
                          Sampled& y) {
  const bool multiplies = node.is("multiply");
  const bool scales = multiplies || node.is("divide");
  if (is_none(y.error) || !(scales || node.is_any({"add", "exp2"}))) return;
  const Values is_exact = map(
      [=, format = precision.intermediate, adds = node.is("add")](double a, double b, double v) {
        const bool could_be = scales ? is_power_of_two(b) || (multiplies && is_power_of_two(a))
                                     : adds || is_power_of_two(v);
        return could_be && round_to(format, v) == v;
      },
      x[0], x.back(), y.exact);
  if (largest_size(std::identity(), is_exact) == 0) return;
  y.error = {.random =
                 map([](double rms_error, double exact) { return exact != 0 ? 0 : rms_error; },
                     rms_error_of(y.exact, y.error, precision), is_exact)};
  if (largest_size(std::identity(), y.error.random) == 0) y.error = {};
}

}  // namespace

std::optional<Format> rounding_to(const Format& format, const Sampled& x) {
  const auto changes = [format](double v) { return is_finite(v) && round_to(format, v) != v; };
  const bool fits = x.unit >= format.unit() || (x.given && count_if(changes, x.exact) == 0);
  return fits ? std::nullopt : std::optional(format);
}

int runs_at_once(double peak_elements) {
  constexpr double kRoom = 0x1p27;
  return static_cast<int>(std::clamp(kRoom / (peak_elements + 1), 3.0, limits::kMoreSamples + 1.0));
}

Sampler::Sampler(const Program& program, int order, const Tiles& tiles, std::vector<int> roots,
                 const Arrays& inputs, const Precision& precision, Effort effort)
    : tiles_(tiles),
      roots_(std::move(roots)),
      inputs_(inputs),
      precision_(precision),
      effort_(effort),
      is_used_(graph().used_by(roots_)),
      leads_out_(steps_leading_out()),
      quantisation_(program.graph(), program.at_order(0).roots()),
      uses_(program.graph().size()),
      is_shared_(program.graph().size()) {
  const Graph& original = program.graph();
  std::vector<int> results = tiles.roots;
  for (int& id : results) id = id < 0 ? id : origin(id);
  for (const int id : original.needed_by(results)) {
    const Node& node = original[id];
    if (is_whole_view(node)) continue;
    for (const int argument : std::set(node.arguments.begin(), node.arguments.end())) {
      const int source = behind_whole_views(original, argument);
      ++uses_[source];
      // A kernel that picks among values goes on with those that it compared.
      if (node.is(Family::kDecision) || node.is(Family::kExtremum) || node.is(Family::kView))
        is_shared_[source] = true;
    }
  }
  for (const Slot& slot : program.at_order(0).outputs) {
    if (order == 0 || is_minifloat(slot.dtype)) continue;
    int id = behind_whole_views(original, slot.node);
    saved_[id] = format_of(slot.dtype);
    // A reference that computes in f32 and then converts has the same result.
    while (original.has_step_dtypes && original[id].is("cast")) {
      id = behind_whole_views(original, original[id].arguments[0]);
      if (!original[id].is("input")) saved_[id] = format_of(slot.dtype);
    }
  }
}

void Sampler::run(const Observer& observe) {
  std::vector<Run> all;
  for (int sample = Run::kRounded; sample < sample_count(effort_); ++sample)
    all.push_back({sample});
  const size_t at_once = holds_no_runs() ? all.size() : runs_at_once(graph().peak_elements(roots_));
  for (size_t first = 0; first < all.size(); first += at_once) {
    const auto runs = std::span(all).subspan(first, std::min(at_once, all.size() - first));
    const auto shared_step = [&](int id, const std::vector<Shared>& arguments) {
      return std::make_shared<const Sampled>(step(id, arguments, runs, observe));
    };
    traverse_tiles<Shared>(tiles_, roots_, shared_step, is_rough() ? 2 : 1 + std::ssize(runs));
  }
}

// So it is in a rough pass, and where each result is one step on exact inputs, as for a plain
// matrix product.
bool Sampler::holds_no_runs() const {
  const auto stays_exact = [&](int id) {
    const Node& node = graph()[id];
    if (node.is("input")) return precision_.operand.holds(format_of(node.dtype));
    return node.is(Family::kView) || (!is_used_[id] && !node.is(Family::kDecision));
  };
  return is_rough() || (!precision_.flush && precision_.steps.empty() &&
                        std::ranges::all_of(graph().needed_by(roots_), stays_exact));
}

Sampled Sampler::step(int id, const std::vector<Shared>& arguments, std::span<const Run> runs,
                      const Observer& observe) {
  const Node& node = graph()[id];
  if (is_whole_view(node) || role(id) == Tiles::Role::kCut) return viewed(node, *arguments[0]);
  const Arrays x = collect(arguments, [](const Shared& argument) { return argument->exact; });
  Sampled y = evaluated(id, arguments, x, runs);
  add_own_error(id, arguments, x, y);
  observe(id, x, runs, y);
  if (!is_used_[id]) return {};
  if (y.error.terms) return y;
  if (is_rough() && y.is_large) {
    if (is_none(y.error)) return y;
    y.runs[kCarried] =
        with_rms_error(y.runs[kCarried], y.exact, std::exchange(y.error, {}), precision_);
    return y;
  }
  // An apart sample leaves the error to each of several uses.
  const bool is_left = uses_[origin(id)] > 1 && !is_shared_[origin(id)];
  for (size_t r = 0; r < runs.size(); ++r) {
    if (!is_left || !runs[r].is_apart())
      y.runs[r] =
          with_error(y.runs[r], y.exact, y.error, precision_, runs[r], {source(id, runs[r])});
  }
  if (!is_left) y.error = {};
  return y;
}

Sampled Sampler::evaluated(int id, const std::vector<Shared>& arguments, const Arrays& x,
                           std::span<const Run> runs) {
  const Node& node = graph()[id];
  const Primitive& primitive = *node.primitive;
  if (primitive.validate != nullptr) primitive.validate(node, x);
  Sampled y{.exact = value_of(node, x, inputs_), .runs = Arrays(runs.size())};
  y.is_large = role(id) == Tiles::Role::kLarge;
  if (primitive.decision.is_free) return y;
  if (is_rough() && y.is_large) carry_one_run(id, arguments, x, y);
  if (is_rough() && (y.is_large || std::ranges::any_of(arguments, &Sampled::is_large))) return y;
  Precision of_operands = precision_.of_named_step(node.step);
  if (of_operands.operands_truncated) of_operands.rounding = Rounding::kTruncate;
  std::vector<OwnError> narrowing(x.size());
  for (size_t i = 0; i < x.size() && primitive.rounds_operands && !node.discrete; ++i)
    narrowing[i].rounding = rounding_to(precision_at(node).operand, *arguments[i]);
  const Values margin = node.is(Family::kDecision) ? primitive.decision.margin(node, x) : Values();
  const size_t read = node.is(Family::kAlias) ? 1 : x.size();
  const bool on_integers =
      std::ranges::none_of(node.arguments, [&](int each) { return is_float(graph()[each].dtype); });

  // Such arguments err by whole steps, which the samples have taken already.
  const bool on_grid =
      std::ranges::all_of(node.arguments, [&](int each) { return graph()[each].on_grid; }) &&
      std::ranges::all_of(arguments, [](const Shared& each) { return !each->was_rounded; });

  for (size_t r = 0; r < runs.size(); ++r) {
    const Run run = runs[r];
    Arrays seen = x;
    bool is_exact = true;
    for (size_t i = 0; i < read; ++i) {
      const int from = behind_whole_views(graph(), node.arguments[i]);
      // A constant is rounded only where it meets a float.
      if (on_integers && node.discrete && graph()[from].is("constant")) continue;
      Values value = arguments[i]->runs[r];
      if (run.is_apart())
        value = with_error(value, x[i], arguments[i]->error, precision_, run, {from, id});
      value = with_error(value, x[i], narrowing[i], of_operands, run,
                         {~source(from, run), run.is_apart() ? id : -1});
      if (!value) continue;
      Domain domain = node.domain();
      // A scale that flips to half its size comes no nearer to zero than that.
      domain.pole = domain.pole && arguments[i]->was_rounded;
      const bool is_bounded =
          domain.argument == i && (domain.pole || domain.positive || domain.lowest > -kInfinity);
      seen[i] = is_bounded ? kept_to(domain, value, x[i]) : value;
      is_exact = false;
    }
    if (!is_exact) y.runs[r] = value_of(node, seen);
    if (margin && !run.really_rounds() && ((!is_exact && !on_grid) || primitive.decision.free_ties))
      y.runs[r] = decided(id, seen, margin, y.exact, y.runs[r], run);
    if ((margin || node.on_grid) && y.runs[r] && !differ(y.runs[r], y.exact)) y.runs[r] = {};
  }
  return y;
}

// A kernel's error may be larger than any sample's. So where a few times the sample's error would
// flip a decision, it goes the other way in every other sample.
Values Sampler::decided(int id, const Arrays& x, const Values& margin, const Values& answer,
                        const Values& flipped, Run run) {
  const Node& node = graph()[id];
  const Decision& decision = node.primitive->decision;
  const Values reach =
      flipped ? map([](double m, double e) { return limits::kDecisionReach * std::abs(m - e); },
                    decision.margin(node, x), margin)
              : Values::constant(margin.shape(), 0);
  const Values other = decision.other(node, margin, reach, answer);
  if (!differ(other, answer)) return flipped;
  const auto first_change = [](double a, double b, double exact) { return a != exact ? a : b; };
  if (tiles_.is_whole) {
    Values& known = other_answers_[id];
    known = known ? map(first_change, known, other, answer) : other;
  }
  if (decision.mixed != nullptr)
    return decision.mixed(
        node, {margin, reach, answer, other, flipped, plain_noise(node.shape, run, {id})});
  const Values chosen = either(other, answer, margin, run, {id});
  return flipped ? map(first_change, flipped, chosen, answer) : chosen;
}

void Sampler::add_own_error(int id, const std::vector<Shared>& arguments, const Arrays& x,
                            Sampled& y) const {
  const Node& node = graph()[id];
  // Constants, booleans and an argmax's weights are whatever a kernel needs them to be.
  if (node.is("constant") || node.dtype == DType::kBool ||
      (node.is(Family::kDecision) && !node.discrete)) {
    y.unit = 1;
  } else if (node.is_any({"input", "table"})) {
    y.unit = node.discrete ? 0 : format_of(node.dtype).unit();
  } else if (node.is("straight_through") && !node.on_grid) {
    y.unit = arguments[2]->unit;
    y.given = arguments[2]->given;
  } else if (!node.discrete && (!node.on_grid || node.is(Family::kAlias) || node.is_move())) {
    y.unit = 1;
    const Derivative& derivative = node.primitive->derivative;
    for (size_t i = 0; i < (node.is(Family::kAlias) ? 1 : x.size()); ++i) {
      // An index or a condition is no part of the value.
      if (!node.is(Family::kAlias) && derivative.rule != nullptr && !derivative.reaches(i))
        continue;
      y.unit = std::min(y.unit, arguments[i]->unit);
      y.given = y.given && arguments[i]->given;
    }
  }
  if (node.discrete && !node.is("constant")) return;
  Precision precision = precision_at(node);
  if (is_rough() && y.is_large && !leads_out_[id]) {
    if (node.rounds())
      y = {.exact = y.exact,
           .runs = y.runs,
           .is_large = true,
           .unit = precision.intermediate.unit(),
           .given = false};
    y.was_rounded = true;
    return;
  }
  const bool adds_tiles = role(id) == Tiles::Role::kSubtotal || role(id) == Tiles::Role::kTotal;
  if (!precision_.steps.empty() && node.is_addition() && !adds_tiles &&
      continued_sum(graph(), id).step != node.step)
    precision.accumulate = precision_at(continued_sum(graph(), id)).accumulate;
  const bool states_its_own =
      precision_.steps.contains(node.step) && precision_.steps.at(node.step).intermediate;
  if (precision.wide_scaling && quantisation_.is_quantisers(origin(id)) && !states_its_own)
    precision.intermediate = precision.compute;
  y.error = own_error(id, arguments, x, y.exact, precision);
  if (y.error.terms) return;
  if (quantisation_.is_scaling(origin(id)) && node.rounds())
    leave_exact_elements(node, x, precision, y);
  if (node.is(Family::kAlias) && y.error.rounding)
    y.error.rounding = rounding_to(*y.error.rounding, y);
  const auto note = [&y] {
    if (!y.error.rounding) return;
    y.unit = y.error.rounding->unit();
    y.given = false;
  };
  const auto values = std::span(arguments).subspan(node.is("straight_through") ? 2 : 0);
  y.was_rounded = !is_none(y.error) || (!node.is(Family::kDecision) &&
                                        std::ranges::any_of(values, &Sampled::was_rounded));
  note();
  if (!saved_.contains(origin(id))) return;
  if (const std::optional<Format> narrow = rounding_to(saved_.at(origin(id)), y))
    y.error.rounding = narrow;
  note();
}

// A sum that is formed tile by tile has the error of the whole, since a kernel need not tile it.
OwnError Sampler::own_error(int id, const std::vector<Shared>& arguments, const Arrays& x,
                            const Values& y, const Precision& precision) const {
  using Role = Tiles::Role;
  const auto is_rounded_tile = [](const Shared& each) { return each->is_large && !each->given; };
  const Step step{graph(),    graph()[id],
                  x,          y,
                  precision,  role(id) == Role::kPartial,
                  is_rough(), is_rough() && std::ranges::any_of(arguments, is_rounded_tile)};
  if (role(id) != Role::kSubtotal && role(id) != Role::kTotal)
    return step.node.primitive->error(step);
  const auto terms = both_terms(*arguments[0]->error.terms, *arguments[1]->error.terms);
  return role(id) == Role::kTotal ? total_error(step, *terms) : OwnError{.terms = terms};
}

Arrays Sampler::across_kinks() const {
  if (other_answers_.empty()) return {};
  using Pair = std::array<Values, 2>;  // exact, and across the kinks if that differs
  const auto step = [&](int id, const std::vector<Pair>& arguments) {
    const Node& node = graph()[id];
    Arrays x;
    Arrays seen;
    for (const auto& [exact, other] : arguments) {
      x.push_back(exact);
      seen.push_back(other ? other : exact);
    }
    const Values exact = value_of(node, x, inputs_);
    if (node.is(Family::kDecision))
      return Pair{exact, other_answers_.contains(id) ? other_answers_.at(id) : Values()};
    if (std::ranges::none_of(arguments, [](const Pair& each) { return bool(each[1]); }))
      return Pair{exact};
    if (node.primitive->as_decided == nullptr) return Pair{exact, value_of(node, seen)};
    const Values flips = max_over(map(std::not_equal_to(), seen.back(), x.back()),
                                  broadcast_axes(node.shape, x.back().shape()));
    return Pair{exact,
                map([](double v, double flip) { return flip > 0 ? (2 * std::abs(v)) + 1 : v; },
                    value_of(node, seen), flips)};
  };
  return collect(traverse<Pair>(graph(), roots_, step), [](const Pair& pair) { return pair[1]; });
}

}  // namespace opcheck
