// Host arrays to compute with. An array is a strided view of a shared buffer, so broadcasts,
// transposes and slices cost nothing. Only the code that allocates an array writes to it.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <memory>
#include <span>
#include <tuple>
#include <utility>

#include "ops/support/error.h"
#include "ops/support/parallel.h"
#include "ops/support/ranges.h"
#include "ops/tensor/shape.h"

namespace opcheck {

// Elements start, start + step, ... of one axis; `count` of them.
struct Slice {
  int64_t axis = 0;
  int64_t start = 0;
  int64_t step = 1;
  int64_t count = 0;
  auto operator<=>(const Slice&) const = default;
};

template <class T>
class Array {
 public:
  using Element = T;

  // No array: stands for an absent tensor.
  Array() = default;
  // Dense and not initialised.
  explicit Array(const Shape& shape);
  Array(const Shape& shape, const std::vector<T>& elements);
  static Array constant(const Shape& shape, T value);
  // Dense memory that someone else owns, and keeps unchanged for as long as the array is used.
  static Array borrowed(T* first, const Shape& shape);
  // Elements that stay floats in memory, and are widened as they are read. It is never dense.
  static Array compact(const Array<float>& elements);

  explicit operator bool() const { return address() != nullptr; }
  const Shape& shape() const { return shape_; }
  const Shape& strides() const { return strides_; }
  int64_t size() const { return size_; }
  bool is_dense() const { return dense_; }
  // The axes along which one element stands for all.
  Axes repeated_axes() const;

  bool is_compact() const { return floats_ != nullptr; }
  Array<float> floats() const;  // of one that is
  // Whether both show the same memory in the same way.
  bool is(const Array& other) const {
    return address() == other.address() && shape() == other.shape() && strides() == other.strides();
  }

  // Null if it is compact.
  const T* data() const { return first_.get(); }
  T* data() { return first_.get(); }
  // By offset in memory.
  T at_offset(int64_t offset) const {
    return floats_ ? floats_.get()[offset] : first_.get()[offset];
  }
  // By row-major position.
  T operator[](int64_t position) const;
  // `count` elements from a row-major position: in place if they can be, else copied to `spare`.
  const T* read(int64_t position, int64_t count, T* spare) const;

  Array dense() const;
  // Not compact, with its axes in memory in the order that they have.
  Array widened() const;
  Array copy() const;
  Array reshaped(const Shape& shape) const;
  Array permuted(const Shape& order) const;
  Array expanded(const Shape& shape) const;
  Array sliced(const Slice& slice) const;
  // Back to front along every axis.
  Array reversed() const;
  // The first element along each of `axes`.
  Array front(Axes axes) const;

 private:
  template <class>
  friend class Array;

  Array view(const Shape& shape, const Shape& strides, int64_t offset = 0) const;
  const void* address() const { return floats_ ? static_cast<void*>(floats_.get()) : first_.get(); }

  std::shared_ptr<T> first_;
  std::shared_ptr<float> floats_;  // in its place
  Shape shape_;
  Shape strides_;
  int64_t size_ = 0;
  bool dense_ = true;
};

extern template class Array<float>;
extern template class Array<double>;

// The checker reads every tensor in fp64, whatever its dtype.
using Values = Array<double>;

inline Values part_of(Values whole, const std::vector<Slice>& place) {
  for (const Slice& slice : place) whole = whole.sliced(slice);
  return whole;
}

namespace detail {

constexpr int64_t kBlock = 512;
constexpr int64_t kThreadGrain = int64_t{1} << 16;

// A tuple would fill a plain array with zeros.
template <class T>
struct Spare {
  Spare() {}  // NOLINT(modernize-use-equals-default)
  std::array<T, kBlock> elements;
};

// Calls `visit(position, count, pointers...)` on consecutive blocks of [begin, end).
template <class Visit, class... T>
void for_blocks(int64_t begin, int64_t end, const Visit& visit, const Array<T>&... arrays) {
  std::tuple<Spare<T>...> spares;
  for (int64_t at = begin; at < end; at += kBlock) {
    const int64_t count = std::min(kBlock, end - at);
    std::apply(
        [&](auto&... spare) { visit(at, count, arrays.read(at, count, spare.elements.data())...); },
        spares);
  }
}

// A cast from bool does not vectorise.
template <class Result, class From>
Result as_element(From x) {
  if constexpr (std::is_same_v<From, bool>) {
    return x ? Result{1} : Result{0};
  } else {
    return static_cast<Result>(x);
  }
}

// Calls `block(out, position, count, pointers...)` to fill each block of a new, dense array.
template <class Result, class Block, class... T>
Array<Result> fill_blocks(int64_t grain, const Block& block, const Array<T>&... arrays) {
  Array<Result> result(std::get<0>(std::tie(arrays...)).shape());
  const auto fill = [&](int64_t at, int64_t count, const T*... in) {
    block(result.data() + at, at, count, in...);
  };
  parallel_for(result.size(), grain,
               [&](int64_t begin, int64_t end) { for_blocks(begin, end, fill, arrays...); });
  return result;
}

// The same for arrays of one shape. What all of them repeat is computed once.
template <class Result, class Block, class T, class... Rest>
Array<Result> map_blocks(int64_t grain, const Block& block, const Array<T>& first,
                         const Array<Rest>&... rest) {
  ensure(first && ((rest && rest.shape() == first.shape()) && ...), "map: shapes differ");
  const Axes repeated = (first.repeated_axes() & ... & rest.repeated_axes());
  if (repeated == 0) return fill_blocks<Result>(grain, block, first, rest...);
  return fill_blocks<Result>(grain, block, first.front(repeated), rest.front(repeated)...)
      .expanded(first.shape());
}

// On integers the order of combining does not matter, so this vectorises and runs in parallel.
template <class Function, class Combine, class... T>
int64_t combine_all(const Function& function, const Combine& combine, const Array<T>&... arrays) {
  const int64_t size = std::max({arrays.size()...});
  ensure(((arrays.size() == size) && ...), "combine_all: sizes differ");
  std::atomic<int64_t> total = 0;
  parallel_for(size, kThreadGrain, [&](int64_t begin, int64_t end) {
    int64_t part = 0;
    const auto block = [&](int64_t, int64_t count, const T*... in) {
      const Function local = function;  // Its captures are then read once, so the loop vectorises.
      int64_t so_far = part;
      for (int64_t i = 0; i < count; ++i) so_far = combine(so_far, local(in[i]...));
      part = so_far;
    };
    for_blocks(begin, end, block, arrays...);
    for (int64_t old = total; !total.compare_exchange_weak(old, combine(old, part));) {
    }
  });
  return total;
}

}  // namespace detail

// Applies `function` to the elements of arrays of one shape, giving elements of type Result.
template <class Result, class Function, class T, class... Rest>
Array<Result> map_to(const Function& function, const Array<T>& first, const Array<Rest>&... rest) {
  const auto block = [&](Result* __restrict out, int64_t, int64_t count, const auto*... in) {
    const Function local = function;  // A copy cannot alias `out`, so the loop vectorises.
    for (int64_t i = 0; i < count; ++i) out[i] = detail::as_element<Result>(local(in[i]...));
  };
  return detail::map_blocks<Result>(detail::kThreadGrain, block, first, rest...);
}

template <class Function, class T, class... Rest>
Array<T> map(const Function& function, const Array<T>& first, const Array<Rest>&... rest) {
  return map_to<T>(function, first, rest...);
}

// Calls `function` on the elements of arrays of one shape, in row-major order, on this thread.
template <class Function, class T, class... Rest>
void for_each(Function function, const Array<T>& first, const Array<Rest>&... rest) {
  ensure(((rest.size() == first.size()) && ...), "for_each: sizes differ");
  const auto block = [&](int64_t, int64_t count, const auto*... in) {
    for (int64_t i = 0; i < count; ++i) function(in[i]...);
  };
  detail::for_blocks(0, first.size(), block, first, rest...);
}

// An array whose element at each row-major position is `function(position)`.
template <class T = double, class Function>
Array<T> generate(const Shape& shape, const Function& function) {
  Array<T> result(shape);
  parallel_for(result.size(), detail::kThreadGrain, [&](int64_t begin, int64_t end) {
    T* __restrict out = result.data();
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): a copy cannot alias `out`.
    const Function local = function;
    for (int64_t i = begin; i < end; ++i) out[i] = static_cast<T>(local(i));
  });
  return result;
}

template <class To, class From>
Array<To> converted(const Array<From>& array) {
  if constexpr (std::is_same_v<To, From>) {
    return array;
  } else {
    if constexpr (std::is_same_v<To, float>) {
      if (array.is_compact()) return array.floats();
    }
    return array ? map_to<To>([](From x) { return x; }, array) : Array<To>();
  }
}

// From this many elements on, floats that are kept are compact.
constexpr int64_t kLeastCompact = int64_t{1} << 22;

inline Values to_keep(const Array<float>& x) {
  return x.size() >= kLeastCompact ? Values::compact(x) : converted<double>(x);
}

template <class Predicate, class... T>
int64_t count_if(const Predicate& predicate, const Array<T>&... arrays) {
  return detail::combine_all([predicate](T... x) -> int64_t { return predicate(x...) ? 1 : 0; },
                             std::plus(), arrays...);
}

// The largest size that `function` gives on the elements; NaN wins, and no element gives 0.
template <class Function, class... T>
double largest_size(const Function& function, const Array<T>&... arrays) {
  // Sizes are ordered as their bits are.
  return std::bit_cast<double>(detail::combine_all(
      [function](T... x) { return std::bit_cast<int64_t>(std::abs(double{function(x...)})); },
      [](int64_t a, int64_t b) { return a < b ? b : a; }, arrays...));
}

}  // namespace opcheck
