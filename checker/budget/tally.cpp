#include "checker/budget/tally.h"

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

}  // namespace

Tally::Tally(const Node& node, DType dtype, const Precision& precision, Effort effort, int part)
    : is_whole_(node.discrete),
      on_grid_(node.on_grid),
      precision_(precision),
      effort_(effort),
      samples_(sample_count(effort)),
      part_(part) {
  expected_.dtype = dtype;
  expected_.fp64_share = kF64.unit() / precision.compute.unit();
}

void Tally::add(std::span<const Run> runs, const Sampled& y) {
  if (!expected_.value) start(y);
  for (size_t r = 0; r < runs.size(); ++r) {
    const Values& value = y.runs[r];
    const Values probed =
        with_error(is_whole_ || y.is_carried ? Values() : probes_of(value), probes_, probe_error_,
                   precision_, runs[r], {-1, runs[r].is_apart() ? -1 - part_ : -1});
    errors_.push_back(probed ? map(std::minus(), probed, probes_)
                             : Values::constant(probes_.shape(), 0));
    if (!value) continue;
    if (is_whole_) {
      widen_range(value);
      continue;
    }
    // The errors of the run that really rounds join every sample.
    const double weight = runs[r].really_rounds() ? 1 : 1 / std::sqrt(samples_);
    expected_.rms_error =
        map([weight](double s, double v,
                     double e) { return is_finite(e) ? quadrature(s, weight * (v - e)) : 0; },
            expected_.rms_error, value, y.exact);
  }
}

Expected Tally::finish() {
  const double tiny = precision_.smallest(expected_.format());
  const auto least = [tiny, share = least_share_](double e) {
    return std::max(is_finite(e) ? share * std::abs(e) : 0, tiny);
  };
  const auto is_short = [least](double s, double e) { return s < least(e); };
  if (count_if(is_short, expected_.rms_error, expected_.value) > 0) {
    expected_.rms_error = map([least](double s, double e) { return s < least(e) ? least(e) : s; },
                              expected_.rms_error, expected_.value);
  }
  measure_averages();
  if (effort_ == Effort::kRough)
    expected_.rms_error =
        map([](double s) { return limits::kRoughShare * s; }, expected_.rms_error);
  return expected_;
}

void Tally::start(const Sampled& y) {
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
  expected_.rms_error = rms_error_of(y.exact, error, precision_);
  probes_ = probes_of(y.exact);
  probe_error_ = {error.rounding, probes_of(error.random), probes_of(error.systematic)};
}

void Tally::widen_range(const Values& value) {
  if (!expected_.lowest) expected_.lowest = expected_.highest = expected_.value;
  expected_.lowest = map([](double a, double b) { return b < a ? b : a; }, expected_.lowest, value);
  expected_.highest =
      map([](double a, double b) { return b > a ? b : a; }, expected_.highest, value);
  expected_.rms_error = map(
      [](double s, double v, double e) { return is_finite(e) && !is_finite(v) ? kInfinity : s; },
      expected_.rms_error, value, expected_.value);
}

void Tally::measure_averages() {
  const Values rms_error = probes_of(expected_.rms_error);
  expected_.averages.samples.assign(samples_, {});
  for (int sample = 0; sample < samples_; ++sample) {
    // In both directions, for each kind of sample.
    const double side = (sample & 2) == 0 ? 1 : -1;
    const auto block = [&](int64_t, int64_t size, const double* e, const double* s,
                           const double* drawn, const double* rounded) {
      // Apart from the sums, the divisions vectorise.
      std::array<double, detail::kBlock> z;
      for (int64_t i = 0; i < size; ++i) z[i] = (drawn[i] + (side * rounded[i])) / s[i];
      Averages::Sums sums = expected_.averages.samples[sample];
      for (int64_t i = 0; i < size; ++i) {
        if (!is_finite(z[i])) continue;
        const double sign = std::abs(e[i]) > limits::kElement * s[i] ? std::copysign(1.0, e[i]) : 0;
        sums = {sums.count + 1, sums.square + (z[i] * z[i]), sums.clear + (sign * sign),
                sums.bias + (sign * z[i])};
      }
      expected_.averages.samples[sample] = sums;
    };
    detail::for_blocks(0, probes_.size(), block, probes_, rms_error, errors_[1 + sample],
                       errors_[0]);
  }
}

void move_to(const Graph& graph, int root, Expected& expected) {
  if (!is_whole_view(graph[root])) return;
  move_to(graph, graph[root].arguments[0], expected);
  for (Values* each : expected.arrays()) {
    if (*each) *each = value_of(graph[root], {*each});
  }
}

}  // namespace opcheck
