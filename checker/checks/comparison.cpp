#include "checker/checks/comparison.h"

#include <bit>

#include "checker/checks/quotient.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

constexpr size_t kWorstKept = 5;
constexpr int64_t kHeatMapSide = 48;

void add_evidence(const Values& got, const Values& expected, const Values& allowed,
                  const Values& ratios, Check& check) {
  const Shape& shape = got.shape();
  const int64_t width = shape.empty() ? 1 : shape.back();
  const int64_t height = got.size() / width;
  const auto ceiling = [](int64_t a, int64_t b) { return (a + b - 1) / b; };
  HeatMap& heat = check.heat_map;
  heat.rows_per_cell = ceiling(height, kHeatMapSide);
  heat.columns_per_cell = ceiling(width, kHeatMapSide);
  heat.rows = ceiling(height, heat.rows_per_cell);
  heat.columns = ceiling(width, heat.columns_per_cell);
  heat.cells.resize(heat.rows * heat.columns);
  check.histogram.resize(kHistogramBins);
  std::vector<std::pair<double, int64_t>> worst;
  int64_t at = 0;
  for_each(
      [&](double ratio) {
        double& cell = heat.cells[(at / width / heat.rows_per_cell * heat.columns) +
                                  (at % width / heat.columns_per_cell)];
        cell = std::max(cell, ratio);
        ++check.histogram[static_cast<size_t>(std::clamp<double>(
            std::ceil(std::log10(ratio)) - kHistogramLowest, 0, kHistogramBins - 1))];
        if (worst.size() < kWorstKept || ratio > worst.back().first) {
          worst.insert(
              std::ranges::find_if(worst, [&](const auto& each) { return each.first < ratio; }),
              {ratio, at});
          worst.resize(std::min(worst.size(), kWorstKept));
        }
        ++at;
      },
      ratios);
  for (const auto& [ratio, position] : worst) {
    if (ratio > 0)
      check.worst.push_back(
          {coordinates(position, shape), got[position], expected[position], allowed[position]});
  }
  check.shape = shape;
  check.pattern = error_pattern(ratios);
}

std::string failure_text(const Scores& scores, int64_t size, bool has_tolerance) {
  if (scores.over > 0) {
    return cat(grouped(scores.over), " of ", counted(size, "element"), " over ",
               has_tolerance ? "the tolerance" : "budget");
  }
  if (std::abs(scores.bias) > 1) {
    return cat("each element is within budget, but together they are biased ",
               scores.bias > 0 ? "away from" : "toward", " zero, by ",
               figure(std::abs(scores.bias)), " times what rounding explains");
  }
  return cat("each element is within budget, but their typical error is ",
             figure(scores.root_mean_square), " times what rounding explains");
}

// Such errors are far past the budget of an element near zero, and may still be no concern.
std::string smallness_text(const Values& got, const Expected& expected) {
  constexpr double kFewRoundings = 16;
  if (byte_size(expected.dtype) < 4 || !is_float(expected.dtype)) return "";
  const double typical = product_norm(expected.value, Values::constant(got.shape(), 1)) /
                         std::sqrt(static_cast<double>(got.size()));
  const double roundings = largest_size(std::minus(), got, expected.value) /
                           (format_of(expected.dtype).unit() * typical);
  if (!(roundings < kFewRoundings)) return "";
  return cat(", though no error is larger than ",
             counted(static_cast<int64_t>(roundings) + 1, "rounding"), " of a typical element");
}

}  // namespace

Status status_of(const Scores& scores) {
  if (!scores.passed()) return Status::kFailed;
  return scores.unbounded > 0 || scores.zeros_would_pass ? Status::kInconclusive : Status::kPassed;
}

Check figures_of(const Scores& scores) {
  return {.status = status_of(scores),
          .worst_ratio = scores.worst(),
          .smallest_fault = scores.smallest_fault,
          .smallest_lone_fault = scores.smallest_lone_fault};
}

Check compare(const Values& got, const Criterion& criterion, const Scores& scores) {
  Check check = figures_of(scores);
  if (!scores.passed()) {
    check.message = failure_text(scores, got.size(), criterion.tolerance.has_value());
    if (scores.over > 0 && !criterion.tolerance && !criterion.elements_only)
      check.message += smallness_text(got, *criterion.expected);
    add_evidence(got, criterion.expected->value, criterion.allowed(), error_ratios(got, criterion),
                 check);
  } else if (scores.unbounded > 0) {
    check.message = cat("rounding could move ", counted(scores.unbounded, "element"),
                        " by any amount. Choose data further from the op's singularities");
  } else if (scores.zeros_would_pass) {
    const Values& value = criterion.expected->value;
    if (count_if([](double v) { return !std::isnan(v); }, value) == 0) {
      check.message = "the reference is NaN everywhere. Choose a fill inside the op's domain";
    } else if (criterion.tolerance) {
      check.message = "a tensor of zeros would pass this tolerance. Tighten it, or leave it out";
    } else {
      check.message =
          R"(a tensor of zeros would pass, because the rounding error is as large as the result. Choose other data, or tighten "precision")";
    }
  }
  return check;
}

Check failure_where(const Values& wrong, const Values& got, const Values& expected,
                    const std::string& how) {
  const int64_t count = count_if([](double mark) { return mark != 0; }, wrong);
  if (count == 0) return {};
  Check check{.status = Status::kFailed,
              .worst_ratio = kInfinity,
              .message = cat(grouped(count), " of ", counted(got.size(), "element"), " ", how)};
  add_evidence(got, expected, Values::constant(got.shape(), 0),
               map([](double mark) { return mark != 0 ? kInfinity : 0; }, wrong), check);
  return check;
}

Check compare_bits(const Values& got, const Values& before) {
  const auto changes = [](double a, double b) {
    return std::bit_cast<uint64_t>(a) != std::bit_cast<uint64_t>(b) && (a == a || b == b);
  };
  return failure_where(map(changes, got, before), got, before, "changed their bits");
}

}  // namespace opcheck
