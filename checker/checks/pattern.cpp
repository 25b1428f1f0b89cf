// Says where the errors lie, when the bad elements fill most of a box with a simple description.
#include "checker/checks/comparison.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

struct Noun {
  std::string one;
  std::string many;
  std::string place;  // follows the indices
};

Noun noun_for(size_t axis, size_t rank) {
  if (rank == 1) return {"element", "elements"};
  if (axis + 1 == rank) return {"column", "columns"};
  if (axis + 2 == rank) return {"row", "rows"};
  if (rank == 3) return {"batch", "batches"};
  return {"index", "indices", cat(" of axis ", axis)};
}

std::string ordinal(int64_t n) {
  constexpr std::array kEndings{"th", "st", "nd", "rd"};
  return cat(n, n % 10 < 4 && n % 100 / 10 != 1 ? kEndings.at(n % 10) : "th");
}

// Empty if the indices have no simple description.
std::string describe(const Shape& indices, int64_t length, const Noun& noun) {
  const int64_t first = indices.front();
  const int64_t last = indices.back();
  const int64_t count = std::ssize(indices);
  if (count == 1) return last == length - 1 ? "the last " + noun.one : cat(noun.one, " ", first);
  const int64_t step = indices[1] - first;
  const auto breaks_step = [step](int64_t a, int64_t b) { return b - a != step; };
  const bool is_even = std::ranges::adjacent_find(indices, breaks_step) == indices.end();
  if (is_even && step == 1) {
    return last == length - 1 ? cat(noun.many, " from ", first, " on (the last ", count, ")")
                              : cat(noun.many, " ", first, " to ", last);
  }
  if (is_even && count > 2 && first < step && last + step >= length)
    return cat("every ", ordinal(step), " ", noun.one, ", from ", first);
  return count <= 3 && 4 * count <= length ? cat(noun.many, " ", join(indices)) : "";
}

std::string box_pattern(const Values& bad, double count) {
  const Shape& shape = bad.shape();
  std::vector<std::string> parts;
  double box = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Values hit = max_over(bad, all_axes(shape) & ~axis_bit(axis));
    Shape indices;
    for (int64_t i = 0; i < shape[axis]; ++i) {
      if (hit[i] != 0) indices.push_back(i);
    }
    const Noun noun = noun_for(axis, shape.size());
    const std::string text =
        std::ssize(indices) < shape[axis] ? describe(indices, shape[axis], noun) : "";
    box *= static_cast<double>(text.empty() ? shape[axis] : std::ssize(indices));
    if (!text.empty()) parts.push_back(text + noun.place);
  }
  return count >= 0.3 * box ? join(parts, "; ") : "";
}

}  // namespace

std::string error_pattern(const Values& ratios) {
  const Values bad = map([](double ratio) { return ratio > 1; }, ratios);
  const double count = sum_over(bad, all_axes(bad.shape()))[0];
  if (count == 0 || count == static_cast<double>(bad.size())) return "";
  if (count == 1) {
    int64_t at = 0;
    while (bad[at] == 0) ++at;
    return cat(at + 1 == bad.size() ? "the last element, " : "one element, ",
               shape_text(coordinates(at, bad.shape())));
  }
  std::string text = box_pattern(bad, count);
  if (!text.empty() || bad.shape().size() < 2) return text;
  // A kernel that sees the tensor as one line.
  text = box_pattern(bad.reshaped({bad.size()}), count);
  return text.empty() ? text : text + ", in row-major order";
}

}  // namespace opcheck
