#include "specs/likeness.h"

#include <numeric>
#include <set>

#include "ops/tensor/scalar.h"

namespace opcheck {
namespace {

using Form = Likeness::Form;
using Row = std::span<const double>;

constexpr size_t kLeastEvidence = 4;  // elements

size_t width_of(const Values& x) { return x.shape().empty() ? 1 : x.shape().back(); }

template <class Predicate>
bool all_rows(const Values& dense, size_t width, const Predicate& holds) {
  for (int64_t at = 0; at < dense.size(); at += static_cast<int64_t>(width)) {
    if (!holds(Row(dense.data() + at, width))) return false;
  }
  return true;
}

double total_of(Row row, Form form) {
  const auto term = [form](double x) { return form == Form::kUnitSum ? std::abs(x) : x * x; };
  const double total = std::transform_reduce(row.begin(), row.end(), 0.0, std::plus(), term);
  return form == Form::kUnitSum ? total : std::sqrt(total);
}

// The element that this one repeats.
size_t original(size_t i, size_t width, Form form) {
  return form == Form::kEqualPairs ? i - (i % 2) : i % ((width + 1) / 2);
}

bool has_form(Row row, Form form, double slack) {
  if (form == Form::kUnitSum && std::ranges::min(row) < 0) return false;
  if (form == Form::kUnitSum || form == Form::kUnitLength)
    return std::abs(total_of(row, form) - 1) <= slack;
  for (size_t i = 0; i < row.size(); ++i) {
    if (row[i] != row[original(i, row.size(), form)]) return false;
  }
  return row.size() % 2 == 0;
}

// Whether no group of `width` elements holds a value twice, and chance is less likely than `odds`
// to have done that.
bool is_distinct(const Values& dense, size_t width, double odds) {
  const double choices = largest_size([](double x) { return std::max(x, 0.0); }, dense) + 1;
  const auto pairs = static_cast<double>(dense.size()) * static_cast<double>(width - 1) / 2;
  return std::pow(1 - (1 / choices), pairs) < odds &&
         all_rows(
             dense, width,
             [](Row row) { return std::set(row.begin(), row.end()).size() == row.size(); });
}

}  // namespace

Values Likeness::imposed(const Values& values) const {
  if (form == Form::kFree || values.size() == 0) return values;
  if (form == Form::kCount)
    return map(
        [](double x) { return std::abs(x) < 1 && x != 0 ? std::copysign(1.0, x) : std::rint(x); },
        values);
  Values result = values.copy();
  const size_t width = width_of(values);
  for (int64_t at = 0; at < result.size(); at += static_cast<int64_t>(width)) {
    const std::span row(result.data() + at, width);
    if (form == Form::kSorted) {
      std::ranges::sort(row);
    } else if (form == Form::kEqualHalves || form == Form::kEqualPairs) {
      for (size_t i = 0; i < width; ++i) row[i] = row[original(i, width, form)];
    } else {
      if (total_of(row, form) == 0) row[0] = 1;
      const double total = total_of(row, form);
      for (double& x : row) x = (form == Form::kUnitSum ? std::abs(x) : x) / total;
    }
  }
  return result;
}

bool is_count(const Values& example) {
  if (example.size() == 0) return false;
  const double first = example[0];
  return is_finite(first) && first == std::trunc(first) &&
         (example.size() == 1 || std::abs(first) > 1) &&
         count_if([first](double x) { return x != first; }, example) == 0;
}

Likeness likeness_of(const Values& example, DType dtype) {
  if (is_float(dtype) && is_count(example)) return {Form::kCount};
  const size_t width = width_of(example);
  if (std::cmp_less(example.size(), kLeastEvidence) || width < 2) return {};
  const Values dense = example.dense();
  const auto is_flat = [](Row row) { return std::ranges::count(row, row[0]) == std::ssize(row); };
  if (dtype == DType::kBool || all_rows(dense, width, is_flat)) return {};
  Likeness found;
  if (is_integer(dtype)) {
    if (all_rows(dense, width, [](Row row) { return std::ranges::is_sorted(row); }))
      found.form = Form::kSorted;
    if (example.shape().size() > 1 && is_distinct(dense, width, 0.2))
      found.distinct = Likeness::Distinct::kInRows;
    if (is_distinct(dense, dense.size(), 0.01)) found.distinct = Likeness::Distinct::kAll;
    return found;
  }
  // Masks and small whole numbers do repeat by chance.
  if (count_if([](double x) { return is_finite(x) && x != std::trunc(x); }, dense) == 0) return {};
  const double slack = 4 * std::max(format_of(dtype).unit(), 4 * kF32.unit());
  for (const Form form :
       {Form::kEqualHalves, Form::kEqualPairs, Form::kUnitSum, Form::kUnitLength}) {
    if (all_rows(dense, width, [&](Row row) { return has_form(row, form, slack); })) return {form};
  }
  return {};
}

}  // namespace opcheck
