#include "checker/budget/reference.h"

#include "checker/budget/scores.h"
#include "ops/graph/evaluate.h"

namespace opcheck {
namespace {

// Up to kProbes elements, spread evenly but in no step with the rows.
Values probes_of(const Values& x) {
  if (!x || x.size() <= limits::kProbes) return x ? x.reshaped({x.size()}) : x;
  return generate({limits::kProbes}, [&x](int64_t i) {
    return x[(i * x.size() / limits::kProbes) +
             (i * i * 7919 % 65521 % (x.size() / limits::kProbes))];
  });
}

// What the samples say of one result. Its last step's error is known, and needs no samples.
class Tally {
 public:
  Tally(const Node& node, DType dtype, const Precision& precision, int samples)
      : is_whole_(node.discrete), on_grid_(node.on_grid), precision_(precision), samples_(samples) {
    expected_.dtype = dtype;
    expected_.fp64_share = kF64.unit() / precision.compute.unit();
  }

  void add(std::span<const Run> runs, const Sampled& y) {
    if (!expected_.value) start(y);
    for (size_t r = 0; r < runs.size(); ++r) {
      const Values& value = y.runs[r];
      const Values probed = with_error(is_whole_ ? Values() : probes_of(value), probes_,
                                       probe_error_, precision_, runs[r], {-1, -1});
      errors_.push_back(probed ? map(std::minus(), probed, probes_)
                               : Values::constant(probes_.shape(), 0));
      if (!value) continue;
      if (is_whole_) {
        widen_range(value);
        continue;
      }
      // The errors of the run that really rounds join every sample.
      const double weight = runs[r].really_rounds() ? 1 : 1 / std::sqrt(samples_);
      expected_.spread =
          map([weight](double s, double v,
                       double e) { return is_finite(e) ? quadrature(s, weight * (v - e)) : 0; },
              expected_.spread, value, y.exact);
    }
  }

  Expected finish() {
    const double tiny = precision_.smallest(expected_.format());
    const auto least = [tiny, share = least_share_](double e) {
      return std::max(is_finite(e) ? share * std::abs(e) : 0, tiny);
    };
    const auto is_short = [least](double s, double e) { return s < least(e); };
    if (count_if(is_short, expected_.spread, expected_.value) > 0) {
      expected_.spread = map([least](double s, double e) { return s < least(e) ? least(e) : s; },
                             expected_.spread, expected_.value);
    }
    expected_.samples = samples_;
    measure_averages();
    return expected_;
  }

 private:
  void start(const Sampled& y) {
    const DType dtype = expected_.dtype;
    const Format& format = format_of(dtype);
    OwnError error = y.error;
    double more = 0;
    const bool fits =
        on_grid_ && !y.was_rounded && is_float(dtype) && (!is_whole_ || is_minifloat(dtype)) &&
        count_if([&](double v) { return is_finite(v) && round_to(format, v) != v; }, y.exact) == 0;
    if (fits) {
      is_whole_ = expected_.is_exact = true;
    } else if (is_minifloat(dtype)) {
      more = precision_.rounding == Rounding::kTruncate ? limits::kFp8TruncatingStore
                                                        : limits::kFp8Store;
    } else if (is_float(dtype) && y.unit < format.unit()) {
      error.rounding = format;
    } else if (is_float(dtype) && byte_size(dtype) > 2) {
      more = 1;  // At full precision, a kernel that rounds once more is no less right.
    }
    if (!fits && is_float(dtype) && !is_minifloat(dtype) && !y.given) least_share_ = format.unit();
    if (more > 0) {
      const auto add = [u = more * format.unit()](double v, double s) {
        return quadrature(u * v, s);
      };
      error.random =
          map(add, y.exact, error.random ? error.random : Values::constant(y.exact.shape(), 0));
    }
    expected_.value = y.exact;
    expected_.spread = spread_of(y.exact, error, precision_);
    probes_ = probes_of(y.exact);
    probe_error_ = {error.rounding, probes_of(error.random), probes_of(error.systematic)};
  }

  void widen_range(const Values& value) {
    if (!expected_.lowest) expected_.lowest = expected_.highest = expected_.value;
    expected_.lowest =
        map([](double a, double b) { return b < a ? b : a; }, expected_.lowest, value);
    expected_.highest =
        map([](double a, double b) { return b > a ? b : a; }, expected_.highest, value);
    expected_.spread = map(
        [](double s, double v, double e) { return is_finite(e) && !is_finite(v) ? kInfinity : s; },
        expected_.spread, value, expected_.value);
  }

  void measure_averages() {
    const Values spread = probes_of(expected_.spread);
    double drifts = 0;
    double squares = 0;
    double squared_squares = 0;
    for (int sample = 0; sample < samples_; ++sample) {
      // In both directions, for each kind of sample.
      const double side = (sample & 2) == 0 ? 1 : -1;
      double count = 0;
      double clear = 0;
      double square = 0;
      double drift = 0;
      for_each(
          [&](double e, double s, double drawn, double rounded) {
            const double z = (drawn + (side * rounded)) / s;
            if (!is_finite(z)) return;
            ++count;
            square += z * z;
            if (!(std::abs(e) > limits::kElement * s)) return;
            ++clear;
            drift += std::copysign(1.0, e) * z;
          },
          probes_, spread, errors_[1 + sample], errors_[0]);
      drifts += std::pow(drift / std::max(clear, 1.0), 2) / samples_;
      squares += square / std::max(count, 1.0) / samples_;
      squared_squares += std::pow(square / std::max(count, 1.0), 2) / samples_;
    }
    expected_.drift_deviation = std::sqrt(drifts);
    expected_.square_deviation = std::sqrt(std::max(0.0, squared_squares - (squares * squares)));
  }

  bool is_whole_;  // it errs by whole steps
  bool on_grid_;
  Precision precision_;
  int samples_;
  Expected expected_;
  double least_share_ = 0;  // a result that was computed has at least one rounding
  Values probes_;
  OwnError probe_error_;
  Arrays errors_;  // at the probes, by run
};

// From the node behind a root's views to the root.
void move_to(const Graph& graph, int root, Expected& expected) {
  if (!is_whole_view(graph[root])) return;
  move_to(graph, graph[root].arguments[0], expected);
  for (Values* each : {&expected.value, &expected.spread, &expected.lowest, &expected.highest}) {
    if (*each) *each = value_of(graph[root], {*each});
  }
}

std::optional<int> keys_behind(const Graph& graph, int root) {
  const std::optional<int> ordering = ordering_behind(graph, root);
  return ordering ? std::optional(graph[*ordering].arguments[0]) : std::nullopt;
}

Values changed(const Values& other, const Expected& expected) {
  const auto moves = [noise = limits::kElement * expected.fp64_share](double o, double v,
                                                                      double s) {
    return is_finite(v) && !(std::abs(o - v) <= noise * s);
  };
  const Values marks = other ? map(moves, other, expected.value, expected.spread) : Values();
  return marks && largest_size(std::identity(), marks) > 0 ? marks : Values();
}

}  // namespace

bool are_all_zero(const std::vector<Expected>& results) {
  return std::ranges::all_of(results, [](const Expected& each) {
    return !each.value || count_if([](double v) { return v != 0; }, each.value) == 0;
  });
}

std::vector<Expected> reference(const Program& program, int order, const Arrays& inputs,
                                const PrecisionOf& precision_of, int samples, Products* products) {
  Products own;
  const Graph& graph = program.graph();
  const std::vector<Slot>& slots = program.level(order).outputs;
  std::vector<Expected> results(slots.size());
  for (size_t first = 0; first < slots.size(); ++first) {
    if (!slots[first].present() || results[first].value) continue;
    // Results with the same allowances share their samples.
    const Precision precision = precision_of(slots[first]);
    std::vector<int> roots(slots.size(), -1);
    std::multimap<int, std::pair<size_t, Tally>> tallies;
    std::map<int, Tally> keys;  // of orderings, and packed codes, as they are computed
    for (size_t i = first; i < slots.size(); ++i) {
      if (!slots[i].present() || precision_of(slots[i]) != precision) continue;
      roots[i] = slots[i].node;
      tallies.emplace(behind_whole_views(graph, roots[i]),
                      std::pair(i, Tally(graph[roots[i]], slots[i].dtype, precision, samples)));
      if (const std::optional<int> sorted = keys_behind(graph, roots[i]))
        keys.try_emplace(behind_whole_views(graph, *sorted), graph[*sorted], DType::kI64, precision,
                         samples);
      if (const std::optional<int> codes = codes_behind(graph, roots[i]))
        keys.try_emplace(behind_whole_views(graph, *codes), graph[*codes], DType::kF64, precision,
                         samples);
    }
    Sampler sampler(program, order, roots, inputs, precision,
                    products != nullptr ? *products : own);
    sampler.run(samples, [&](int id, const Arrays&, std::span<const Run> runs, const Sampled& y) {
      for (auto [at, end] = tallies.equal_range(id); at != end; ++at)
        at->second.second.add(runs, y);
      if (keys.contains(id)) keys.at(id).add(runs, y);
    });
    const Arrays across = sampler.across_kinks();
    for (auto& [id, entry] : tallies) {
      const size_t i = entry.first;
      results[i] = entry.second.finish();
      move_to(graph, roots[i], results[i]);
      if (!across.empty()) results[i].near_kink = changed(across[i], results[i]);
      if (const std::optional<int> codes = codes_behind(graph, roots[i])) {
        Expected each = keys.at(behind_whole_views(graph, *codes)).finish();
        move_to(graph, *codes, each);
        results[i].packing =
            std::make_shared<const Packing>(graph, roots[i], each.value, each.lowest, each.highest);
      }
      if (const std::optional<int> sorted = keys_behind(graph, roots[i])) {
        Expected key = keys.at(behind_whole_views(graph, *sorted)).finish();
        move_to(graph, *sorted, key);
        // Whole numbers that may tip have their range, and no spread.
        if (!key.lowest)
          results[i].ranking =
              std::make_shared<const Ranking>(graph, roots[i], key.value, key.spread);
      }
    }
  }
  return results;
}

std::vector<Expected> following(const Program& program, const Arrays& inputs,
                                const PrecisionOf& precision_of, std::vector<Expected> results,
                                const Arrays& got) {
  const Graph& graph = program.graph();
  const std::vector<int> roots = program.level(0).roots();
  std::map<int, size_t> choices;  // by the node that a result shows
  for (size_t i = 0; i < roots.size(); ++i) {
    if (got[i] && results[i].lowest && !results[i].ranking)
      choices[behind_whole_views(graph, codes_behind(graph, roots[i]).value_or(roots[i]))] = i;
  }
  Products pins;
  for (const auto& [id, i] : choices) {
    std::vector<size_t> followers;
    for (size_t k = 0; k < roots.size(); ++k) {
      if (k != i && std::ranges::binary_search(graph.needed_by(std::array{roots[k]}), id))
        followers.push_back(k);
    }
    const Expected& own = results[i];
    if (followers.empty() || !own.lowest) continue;
    const Values taken =
        map([](double g, double as, double v) { return as == v && g == g ? g : v; }, got[i],
            admitted(got[i], {&own}), own.value);
    const Values chosen = own.packing ? before_views(graph, *codes_behind(graph, roots[i]),
                                                     own.packing->unpacked(taken))
                                      : before_views(graph, roots[i], taken);
    if (chosen.shape() != graph[id].shape) continue;
    pins.pin(id, chosen);
    Products products = pins;
    const std::vector<Expected> again =
        reference(program, 0, inputs, precision_of, own.samples, &products);
    for (const size_t k : followers) results[k] = again[k];
  }
  return results;
}

bool may_overflow(const Program& program, int order, const Arrays& inputs,
                  const Precision& precision, const std::function<Format(int)>& format_at) {
  bool found = false;
  const auto watch = [&](int id, Arrays arguments, std::span<const Run>, const Sampled& y) {
    const auto is_beyond = [largest = format_at(id).largest](double v, double e, double own) {
      const double s = quadrature(v - e, own);
      return is_finite(e) && std::abs(e) + (is_finite(s) ? limits::kElement * s : 0) > largest;
    };
    const Values own = spread_of(y.exact, y.error, precision);
    for (const Values& value : y.runs)
      found = found || count_if(is_beyond, value ? value : y.exact, y.exact, own) > 0;
    const Node& node = program.graph()[id];
    // An exponential can leave fp64 itself.
    const auto is_lost = [](double x, double e) { return is_finite(x) && std::isinf(e); };
    if (node.is("exp") || node.is("expm1"))
      found = found || count_if(is_lost, arguments[0], y.exact) > 0;
    // A reference may hide log(0) behind a zero, but it has no derivative there.
    if (order > 0 && program.graph().typed && node.is("log"))
      found = found || count_if([](double x) { return x == 0; }, arguments[0]) > 0;
    if (found || !node.is(Family::kSum)) return;
    // In some order of adding, a partial sum holds all the terms of one sign.
    for (Values& each : arguments) each = map([](double x) { return std::abs(x); }, each);
    const auto is_too_much = [largest = precision.of_named_step(node.step).accumulate.largest](
                                 double all, double total) {
      return is_finite(all) && (all / 2) + (std::abs(total) / 2) > largest;
    };
    found = count_if(is_too_much, value_of(node, arguments), y.exact) > 0;
  };
  Products products;
  Sampler(program, order, program.level(order).roots(), inputs, precision, products)
      .run(limits::kSamples, watch);
  return found;
}

}  // namespace opcheck
