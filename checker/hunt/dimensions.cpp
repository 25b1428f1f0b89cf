// Finds the axes that change together, and how far.
#include <bit>
#include <numeric>

#include "checker/hunt/geometry.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

constexpr int64_t kLongestLoop = 257;

// Subsets of `count` things, the smallest first. Of many things, only the small ones and the whole.
std::vector<std::vector<size_t>> subsets_of(size_t count) {
  constexpr size_t kMostSearched = 400;
  std::vector<std::vector<size_t>> found{{}};
  for (size_t at = 0; at < found.size() && found.size() < kMostSearched; ++at) {
    for (size_t next = found[at].empty() ? 0 : found[at].back() + 1; next < count; ++next) {
      found.push_back(found[at]);
      found.back().push_back(next);
    }
  }
  if (found.back().size() < count) {
    found.emplace_back(count);
    std::iota(found.back().begin(), found.back().end(), 0);
  }
  found.erase(found.begin());
  return found;
}

// A size that no small number divides, and that no other axis is likely to have.
int64_t prime_above(int64_t size) {
  for (int64_t n = std::max<int64_t>(size + 1, 11);; ++n) {
    int64_t divisor = 2;
    while (divisor * divisor <= n && n % divisor != 0) ++divisor;
    if (divisor * divisor > n) return n;
  }
}

}  // namespace

std::vector<Geometry::Place> Geometry::loose_places() const {
  std::vector<Place> places;
  for (size_t t = 0; t < tensors.size(); ++t) {
    // In a shape such as ["N", 3], the user has said what varies.
    const bool has_names = std::ranges::any_of(
        tensors[t].source.dimensions, [](const std::string& name) { return !name.empty(); });
    for (size_t a = 0; a < tensors[t].axes.size() && !tensors[t].source.is_held && !has_names;
         ++a) {
      if (tensors[t].axes[a].dimension < 0 && !is_settled(t, a)) places.emplace_back(t, a);
    }
  }
  return places;
}

bool Geometry::is_settled(size_t t, size_t a) const {
  if (!signature_.op->settle) return false;
  Forms longer = tensors;
  longer[t].axes[a].size = (2 * longer[t].axes[a].size) + 32;
  return signature(longer, written_sizes(), signature_.attributes).inputs[t].shape ==
         signature_.inputs[t].shape;
}

std::optional<Probe> Geometry::probe_with(size_t dimension, int64_t size) const {
  Shape sizes = written_sizes();
  sizes[dimension] = size;
  return probe(signature(tensors, sizes, signature_.attributes));
}

bool Geometry::try_binding(const std::vector<Place>& places, const Sizes& tried) {
  const auto axis_at = [&](const Place& place) -> Axis& {
    return tensors[place.first].axes[place.second];
  };
  int64_t unit = 0;
  for (const Place& place : places) {
    if (axis_at(place).dimension >= 0) return false;
    unit = std::gcd(unit, axis_at(place).size);
  }
  for (const Place& place : places) {
    Axis& axis = axis_at(place);
    axis = {static_cast<int>(dimensions.size()), axis.size, unit == 0 ? 1 : axis.size / unit};
  }
  const auto [t, a] =
      *std::ranges::min_element(places, {}, [&](const Place& each) { return axis_at(each).size; });
  dimensions.push_back({.name = cat(tensors[t].input, ".shape[", a, "]"), .written = unit});
  const auto takes = [&](int64_t size) {
    return probe_with(dimensions.size() - 1, size).has_value();
  };
  if (std::ranges::all_of(tried(unit), takes)) return true;
  dimensions.pop_back();
  for (const Place& place : places) axis_at(place) = {-1, axis_at(place).size};
  return false;
}

void Geometry::bind(const std::vector<Place>& places, const Sizes& tried, bool largest_first) {
  std::vector<std::vector<size_t>> subsets = subsets_of(places.size());
  if (largest_first) std::ranges::reverse(subsets);
  for (const std::vector<size_t>& subset : subsets) {
    const std::vector<Place> chosen = collect(subset, [&](size_t i) { return places[i]; });
    try_binding(chosen, tried);
  }
}

void Geometry::find_dimensions() {
  const size_t named = dimensions.size();
  const auto loose_where = [&](const auto& is_wanted) {
    std::vector<Place> places = loose_places();
    std::erase_if(
        places, [&](const Place& place) { return !is_wanted(tensors[place.first], place.second); });
    return places;
  };
  const auto bind_equal = [&](const Sizes& tried, bool largest_first = false) {
    std::map<int64_t, std::vector<Place>> by_size;
    for (const auto& [t, a] : loose_places()) by_size[tensors[t].axes[a].size].emplace_back(t, a);
    for (const auto& [size, places] : by_size) {
      // One element is mostly there to be broadcast, and a kernel may count on that.
      if (size != 1 || is_of_library()) bind(places, tried, largest_first);
    }
  };
  const auto twice = [](int64_t n) { return Shape{std::max<int64_t>(2 * n, 2)}; };
  if (is_of_library()) {
    bind_equal([](int64_t n) { return Shape{(2 * n) + 1001}; });
    bind_equal(twice);  // heads that are grouped
    for (size_t i = named; i < dimensions.size() && signature_.op->settle; ++i)
      find_steps(dimensions[i]);
    return;
  }
  // An axis may grow alone just because its end is never read, so it has to shrink too.
  bind_equal([](int64_t n) { return Shape{prime_above(n), n / 2}; });
  bind_equal([](int64_t n) { return Shape{2 * n, n / 2}; });
  bind_equal(twice, true);
  const std::vector<Place> batches = loose_where([](const TensorForm& tensor, size_t a) {
    return a == 0 && tensor.axes.size() > 1 && tensor.axes[0].size == 1;
  });
  if (!batches.empty()) try_binding(batches, [](int64_t) { return Shape{prime_above(1)}; });
  // What is left may keep a ratio, as packed codes do to their columns.
  bind(loose_where([](const TensorForm& tensor, size_t a) { return tensor.axes[a].size > 1; }),
       twice);
  join_batches(named);
  for (size_t i = named; i < dimensions.size(); ++i) find_steps(dimensions[i]);
}

// An op may treat two batches apart that any kernel takes for one, as a rotary embedding does with
// those of its queries and keys.
void Geometry::join_batches(size_t first) {
  const auto is_batch = [&](int dimension) {
    return std::ranges::any_of(tensors, [&](const TensorForm& tensor) {
      return tensor.axes.size() > 2 && tensor.axes[0].dimension == dimension;
    });
  };
  for (int later = static_cast<int>(dimensions.size()) - 1; later > 0; --later) {
    for (auto kept = static_cast<int>(first); kept < later; ++kept) {
      if (dimensions[kept].written != dimensions[later].written || !is_batch(kept) ||
          !is_batch(later))
        continue;
      for (TensorForm& tensor : tensors) {
        for (Axis& axis : tensor.axes) {
          if (axis.dimension >= later)
            axis.dimension = axis.dimension == later ? kept : axis.dimension - 1;
        }
      }
      dimensions.erase(dimensions.begin() + later);
      break;
    }
  }
}

// The op may take only multiples of something, or only the written size halved and doubled.
void Geometry::find_steps(Dimension& dimension) {
  const size_t index = &dimension - dimensions.data();
  const int64_t written = dimension.written;
  if (probe_with(index, prime_above(written))) return;
  for (int64_t step = 2; step <= written; ++step) {
    const bool is_usual = step <= 8 || std::has_single_bit<uint64_t>(step) || step == written;
    if (written % step != 0 || !is_usual || !probe_with(index, step * prime_above(written / step)))
      continue;
    dimension.multiple = step;
    return;
  }
  int64_t size = std::max<int64_t>(written, 1);
  for (size >>= std::countr_zero<uint64_t>(size); size <= 64 * written; size *= 2)
    dimension.one_of.push_back(size);
}

void Geometry::find_families() {
  for (size_t a = 0; a < dimensions.size(); ++a) {
    for (size_t b = a + 1; b < dimensions.size(); ++b) {
      Dimension& first = dimensions[a];
      Dimension& other = dimensions[b];
      if (!first.named && !other.named && other.family < 0 && first.written == other.written)
        first.family = other.family = static_cast<int>(a);
    }
  }
}

// The graph of a loop grows with its count, so such a dimension stays short.
void Geometry::limit_loops() {
  constexpr int64_t kStepsPerTurn = 16;
  constexpr int64_t kQuickTrace = 1500;  // steps
  for (size_t i = 0; i < dimensions.size(); ++i) {
    Dimension& dimension = dimensions[i];
    const int64_t written = dimension.written;
    const int64_t longer = reference_ != nullptr
                               ? dimension.nearest(written + std::max<int64_t>(written, 64))
                               : written + kLongestLoop;
    const std::optional<Probe> seen = longer > written ? probe_with(i, longer) : std::nullopt;
    if (!seen) continue;
    const int64_t more = seen->steps - written_.steps;
    if (reference_ == nullptr) {
      if (more >= kLongestLoop)
        dimension.highest = std::min(dimension.highest, std::max(written, kLongestLoop));
      continue;
    }
    const auto note_growth = [&](const Probe& at, int64_t size) {
      dimension.is_quadratic |= 2 * at.largest * written > 3 * written_.largest * size;
    };
    note_growth(*seen, longer);
    Shape sizes = written_sizes();
    sizes[i] = dimension.nearest(written + 1024);
    if (more > 2) {
      const int64_t room = std::max(written + 1, kQuickTrace * (longer - written) / more);
      dimension.highest = std::min(dimension.highest, written + room);
    } else if (is_safe_to_ask(sizes)) {
      // A square that is small in the case may be the largest step later.
      note_growth(probe_with(i, sizes[i]).value_or(Probe{}), sizes[i]);
    }
  }
  // Another rank or attribute may turn a loop onto a dimension that is long.
  most_steps_ = reference_ != nullptr ? (3 * written_.steps) + (2 * kQuickTrace)
                                      : written_.steps + (kStepsPerTurn * kLongestLoop);
}

}  // namespace opcheck
