#include "checker/worker/arena.h"

#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstring>

#include "ops/support/text.h"
#include "ops/tensor/scalar.h"

namespace opcheck {
namespace {

constexpr int64_t kSmallestGuard = 4096;
constexpr int64_t kLargestGuard = int64_t{1} << 20;
constexpr int64_t kWorthKeeping = int64_t{64} << 20;
// A multiple of any vector's width, so that padding leaves alignment as it was.
constexpr int64_t kPadding = 16;

// The last row of a huge stride lies this many elements from the first.
constexpr int64_t kHugeSpan = int64_t{1} << 32;

int64_t aligned(int64_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

int64_t guard_for(int64_t bytes) {
  return aligned(std::clamp(bytes, kSmallestGuard, kLargestGuard));
}

std::array<std::byte, 8> pattern_of(double poison, DType dtype) {
  alignas(8) std::array<std::byte, 8> pattern{};
  pattern.fill(std::byte{0xFF});
  if (std::isnan(poison)) return pattern;
  const Shape shape{16 / bytes_for(dtype, 2)};
  store(Values::constant(shape, poison_in(dtype, poison)), {pattern.data(), dtype, shape, {1}});
  return pattern;
}

// Patterns repeat from the start of the arena, and every tensor is aligned to its elements.
void paint(std::byte* arena, int64_t begin, int64_t end, std::array<std::byte, 8> pattern) {
  for (; begin < end && begin % 8 != 0; ++begin) arena[begin] = pattern[begin % 8];
  for (; begin + 8 <= end; begin += 8) std::memcpy(arena + begin, pattern.data(), 8);
  for (; begin < end; ++begin) arena[begin] = pattern[begin % 8];
}

void paint_elements(std::byte* arena, const TensorView& tensor, std::array<std::byte, 8> pattern) {
  const int64_t width = byte_size(tensor.dtype);
  for_each_run(tensor.shape, tensor.strides,
               [&](int64_t, int64_t offset, int64_t count, int64_t stride) {
                 const int64_t together = stride == 1 ? count : 1;
                 for (int64_t i = 0; i < count; i += together) {
                   const int64_t begin = (tensor.data - arena) + ((offset + (i * stride)) * width);
                   paint(arena, begin, begin + (together * width), pattern);
                 }
               });
}

// The offsets of the first and the last byte that differ from the pattern.
std::optional<std::pair<int64_t, int64_t>> damage(const std::byte* arena, int64_t begin,
                                                  int64_t end, std::array<std::byte, 8> pattern) {
  const auto is_whole = [&](int64_t at) { return arena[at] == pattern[at % 8]; };
  int64_t head = begin;
  while (head < std::min(begin + 8, end) && is_whole(head)) ++head;
  if (head == end) return std::nullopt;
  if (head == begin + 8 && std::memcmp(arena + begin, arena + head, end - head) == 0)
    return std::nullopt;
  while (begin < end && is_whole(begin)) ++begin;
  while (end > begin && is_whole(end - 1)) --end;
  return std::pair(begin, end - 1);
}

template <class T>
std::optional<std::string> change(const Values& before, const Array<T>& after) {
  const int64_t count = count_if(differs, before, after);
  if (count == 0) return std::nullopt;
  int64_t at = 0;
  while (!differs(before[at], after[at])) ++at;
  return cat(count, " of ", before.size(), " elements, the first at ",
             shape_text(coordinates(at, before.shape())));
}

}  // namespace

double poison_in(DType dtype, double poison) {
  const double size = is_unsigned(dtype) ? std::abs(poison) : poison;
  return dtype == DType::kBool ? size : stored_as(Values::constant({}, size), dtype)[0];
}

Axes broadcast_axis(const Shape& shape) {
  const Axes axes = long_axes(shape);
  return axes & (~axes + 1);
}

Shape strides_for(const Shape& shape, Layout layout) {
  const size_t rank = shape.size();
  Shape strides = dense_strides(shape);
  if (element_count(shape) == 0) return strides;
  if (layout == Layout::kPadded) {
    for (size_t i = rank; i-- > 1;) strides[i - 1] = (strides[i] * shape[i]) + kPadding;
  } else if (layout == Layout::kColumnMajor && rank > 1) {
    strides[rank - 2] = 1;
    strides[rank - 1] = shape[rank - 2];
  } else if (layout == Layout::kBroadcast && broadcast_axis(shape) != 0) {
    strides[std::countr_zero(broadcast_axis(shape))] = 0;
  } else if (const size_t axis = std::countr_zero(long_axes(shape));
             layout == Layout::kHugeStride && axis + 1 < rank) {
    // The stride itself fits 32 bits, as many libraries demand. Its multiples do not.
    const int64_t stride =
        std::min(aligned((kHugeSpan / (shape[axis] - 1)) + 1), (kHugeSpan / 2) - kAlignment);
    strides[axis] = std::max(strides[axis], stride);
  }
  return strides;
}

Shape strides_for(const Slot& slot, Layout layout) {
  if (element_count(slot.shape) == 0) layout = Layout::kDense;
  return held_strides(strides_for(owners_shape(slot.shape, slot.is_complex), layout),
                      slot.is_complex);
}

void Arena::reserve(const std::vector<Slot>& slots, int64_t huge) {
  int64_t total = kLargestGuard;
  int64_t hugest = 0;
  for (const Slot& slot : slots) {
    hugest = std::max(hugest, byte_size(slot.dtype) *
                                  span_of(slot.shape, strides_for(slot, Layout::kHugeStride)));
    // A transposed copy may need more padding.
    const Shape reversed(slot.shape.rbegin(), slot.shape.rend());
    const int64_t bytes =
        byte_size(slot.dtype) * std::max(span_of(slot.shape, strides_for(slot, Layout::kPadded)),
                                         span_of(reversed, strides_for(reversed, Layout::kPadded)));
    total += aligned(bytes + 8) + (2 * guard_for(bytes));
  }
  total += huge * (aligned(hugest) + (2 * kLargestGuard));
  // Pages that a far larger case touched are given back.
  if (total <= size() && size() <= std::max(4 * total, kWorthKeeping)) return;
  if (ftruncate(file_.get(), total) != 0) throw std::bad_alloc();
  mapping_.cover(file_.get(), total);
}

void Arena::begin(const Poison& poison) {
  // Each sparse call touches other pages, which would pile up.
  if (std::exchange(was_sparse_, false)) madvise(data(), size(), MADV_REMOVE);
  poison_ = poison;
  used_ = 0;
  regions_.clear();
}

void Arena::release_after(int64_t offset) {
  const int64_t from = (offset / kLargestGuard + 1) * kLargestGuard;  // a multiple of any page
  if (used_ - from > kWorthKeeping) madvise(data() + from, used_ - from, MADV_REMOVE);
}

Arena::Region& Arena::place(const Slot& slot, Layout layout, const Strided* own) {
  if (is_packed(slot.dtype) && layout != Layout::kUnaligned) layout = Layout::kDense;
  const Shape strides = own != nullptr ? own->strides : strides_for(slot, layout);
  Region region{
      slot.name, {nullptr, slot.dtype, slot.shape, strides, false, slot.is_complex}, used_};
  const int64_t parts = slot.is_complex ? 2 : 1;
  const int64_t width = byte_size(slot.dtype);
  const int64_t span = span_of(slot.shape, region.view.strides);
  region.first =
      region.begin + guard_for(span * width) + (layout == Layout::kUnaligned ? parts * width : 0);
  // An offset keeps its alignment and stays above zero, but takes no more room than that needs.
  if (own != nullptr && own->offset > 0)
    region.first += 1 + (((own->offset * width) - 1) % (kAlignment / 2));
  region.last = region.first + bytes_for(slot.dtype, span);
  used_ = region.end = aligned(region.last) + guard_for(span * width);
  ensure(used_ <= size(), "the arena is too small");
  region.has_gaps = span > element_count(slot.shape) ||
                    (own != nullptr && !are_dense_strides(strides, slot.shape));
  region.is_sparse = region.has_gaps && layout == Layout::kHugeStride;
  was_sparse_ = was_sparse_ || region.is_sparse;
  region.view.data = data() + region.first;
  region.guard = pattern_of(poison_.guards, slot.dtype);
  paint(data(), region.begin, region.has_gaps && !region.is_sparse ? region.last : region.first,
        region.guard);
  paint(data(), region.last, region.end, region.guard);
  return regions_.emplace_back(std::move(region));
}

TensorView Arena::add_input(const Slot& slot, Layout layout, const Values& values, bool may_change,
                            const Strided* own) {
  Region& region = place(slot, layout, own);
  store(values, region.view);
  if (!may_change) region.values = values;
  return region.view;
}

TensorView Arena::add_output(const Slot& slot, Layout layout) {
  const Region& region = place(slot, layout);
  const Pattern pattern = pattern_of(poison_.outputs, slot.dtype);
  if (!region.has_gaps) {
    paint(data(), region.first, region.last, pattern);
    return region.view;
  }
  paint_elements(data(), region.view, pattern);
  return region.view;
}

std::vector<MemoryFault> Arena::inspect() {
  std::vector<MemoryFault> faults;
  for (const Region& region : regions_) {
    const int64_t width = byte_size(region.view.dtype);
    const auto trespass = [&](const std::string& where) {
      faults.push_back(
          {"out_of_bounds", region.name, cat("the kernel wrote ", where, " ", region.name)});
    };
    const auto elements = [&](int64_t bytes) {
      const int64_t count = (bytes + width - 1) / width;
      return cat("up to ", count, count == 1 ? " element" : " elements");
    };
    if (const auto found = damage(data(), region.begin, region.first, region.guard)) {
      trespass(elements(region.first - found->first) + " before the start of");
    }
    if (const auto found = damage(data(), region.last, region.end, region.guard)) {
      trespass(elements(found->second + 1 - region.last) + " past the end of");
    }
    if (region.values) {
      const bool fits_float = width <= 2 || region.view.dtype == DType::kF32;
      if (const auto changed = fits_float ? change(region.values, borrow<float>(region.view))
                                          : change(region.values, borrow<double>(region.view))) {
        faults.push_back({"input_changed", region.name,
                          cat("the kernel changed its input ", region.name, ": ", *changed)});
      }
    }
    if (!region.has_gaps || region.is_sparse) continue;
    paint_elements(data(), region.view, region.guard);
    if (damage(data(), region.first, region.last, region.guard))
      trespass("into the padding between the rows of");
  }
  regions_.clear();
  return faults;
}

}  // namespace opcheck
