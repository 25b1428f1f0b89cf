// One library holds every test kernel. It is loaded through links, and the link's name chooses the
// variant: under tf32_inputs.so, is("tf32_inputs") holds. An unknown name gives sound kernels.
#pragma once

#include <dlfcn.h>
#include <opcheck/view.h>

#include <algorithm>
#include <bit>
#include <filesystem>
#include <functional>
#include <numeric>
#include <vector>

namespace kernels {

using opcheck::BFloat16;
using opcheck::Half;
using opcheck::KernelCall;
using opcheck::require;
using opcheck::Wide;
using Shape = std::vector<int64_t>;

inline const std::string& variant() {
  static const std::string name = [] {
    Dl_info info{};
    dladdr(reinterpret_cast<void*>(&variant), &info);
    return std::filesystem::path(info.dli_fname).stem().string();
  }();
  return name;
}

inline bool is(std::string_view name) { return variant() == name; }

inline int64_t count_of(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

// A dense copy to compute with.
template <class A>
struct Tensor {
  Tensor() = default;
  explicit Tensor(Shape shape)
      : shape(std::move(shape)), data(count_of(this->shape)), present(true) {}

  int64_t size() const { return std::ssize(data); }
  int64_t size(int from_end) const { return shape.end()[from_end]; }
  int64_t rows() const { return count_of({shape.begin(), shape.end() - 1}); }
  A& operator[](int64_t i) { return data[i]; }
  A operator[](int64_t i) const { return data[i]; }

  Shape shape;
  std::vector<A> data;
  bool present = false;
};

template <class T>
Tensor<Wide<T>> load(const opcheck_tensor& from) {
  const opcheck::View<const T> view(from);
  if (!view) return {};
  Tensor<Wide<T>> x({from.shape, from.shape + from.ndim});
  const bool is_dense =
      is("ignores_strides") || (is("ignores_strides_of_batches") && from.ndim > 2);
  const bool wraps = is("signed_32_bit_offsets");
  for (int64_t i = 0; i < x.size(); ++i) {
    const int64_t offset = is_dense ? i : &view[i] - view.data();
    x[i] = view.data()[wraps ? static_cast<int32_t>(offset) : offset];
  }
  return x;
}

// Toward zero, keeping this many fraction bits.
inline float cut_to(float x, int bits) {
  int exponent = 0;
  const float fraction = std::frexp(x, &exponent);
  return std::ldexp(std::trunc(std::ldexp(fraction, bits + 1)), exponent - bits - 1);
}

// The faults of a store, which any op can have. "wrong_order_N" is 25% off at order N alone.
template <class T>
void store(const KernelCall& call, int slot, Tensor<Wide<T>> x) {
  const auto view = call.output<T>(slot);
  if (!view) return;
  if (x.size() > 0 && is("one_wrong_gradient") && call.order == 1 && slot == 0)
    x[x.size() / 3] += 0.5;
  for (int64_t i = 0; i < x.size(); ++i) {
    Wide<T> value = x[i];
    if (is("one_percent") || (is("one_percent_gradient") && call.order == 1))
      value *= Wide<T>(1.01);
    if (variant().starts_with("wrong_order_") && variant().back() == '0' + call.order)
      value *= Wide<T>(1.25);
    if (is("truncating_store")) value = cut_to(value, std::is_same_v<T, Half> ? 10 : 7);
    if (is("result_through_bf16")) value = BFloat16(value);
    if (is("store_rounds_outward") && cut_to(value, 7) != value)
      value = cut_to(value, 7) + std::copysign(std::ldexp(1.0F, std::ilogb(value) - 7), value);
    if (is("zero_second_order") && call.order == 2) value = 0;
    if (is("adds_to_output")) value += view[i];
    if (is("max_with_output")) value = std::fmax(value, Wide<T>(view[i]));
    if (is("one_nan") && i == 5) value = NAN;
    if (is("last_column_unwritten") && (i + 1) % view.size(-1) == 0) continue;
    if (is("every_eighth_wrong") && i % 8 == 7) value += 1;
    const int64_t offset = is("ignores_output_strides") ? i : &view[i] - view.data();
    view.data()[is("unsigned_32_bit_offsets") ? static_cast<uint32_t>(offset) : offset] = value;
  }
  if (is("writes_past_the_end") || (is("writes_whole_vectors") && x.size() % 4 != 0))
    view.data()[x.size()] = 0;
  if (is("writes_before_the_start")) view.data()[-1] = 1;
}

// The sum of term(0) ... term(count - 1), in the variant's order and precision.
template <class A, class Term>
A total(int64_t count, const Term& term, int64_t first = 0) {
  enum Way : uint8_t {
    kForward,
    kReversed,
    kPairwise,
    kLanes,
    kSplit,
    kKahan,
    kHalf,
    kPartials,
    kHalfLanes,
    kTensorCore
  };
  static const Way way = [] {
    const std::vector<std::string> names{
        "",      "reversed",        "pairwise",          "lanes",     "split",
        "kahan", "f16_accumulator", "bf16_partial_sums", "f16_lanes", "tensor_core"};
    return static_cast<Way>((std::ranges::find(names, variant()) - names.begin()) % names.size());
  }();
  const auto range = [&](int64_t begin, int64_t end, int64_t step) {
    A sum = 0;
    for (int64_t k = begin; k < std::min(end, count); k += step)
      sum = way == kHalf || way == kHalfLanes ? A(Half(sum + term(k))) : sum + term(first + k);
    return sum;
  };
  A sum = 0;
  A lost = 0;
  switch (way) {
    case kReversed:
      for (int64_t k = count; k-- > 0;) sum += term(k);
      return sum;
    case kPairwise:
      return count <= 2 ? range(0, count, 1)
                        : total<A>(count / 2, term, first) +
                              total<A>(count - (count / 2), term, first + (count / 2));
    case kLanes:
    case kHalfLanes:
      for (int64_t lane = 0; lane < 8; ++lane) sum += range(lane, count, 8);
      return sum;
    case kSplit:
    case kPartials:
      for (int64_t k = 0; k < count; k += 64)
        sum = way == kSplit ? sum + range(k, k + 64, 1) : A(BFloat16(sum + range(k, k + 64, 1)));
      return sum;
    case kKahan:
      for (int64_t k = 0; k < count; ++k) {
        const A next = term(k) - lost;
        lost = (sum + next) - sum - next;
        sum += next;
      }
      return sum;
    case kTensorCore:
      // An A100: eight products and the total are aligned to the largest, cut to 24 bits and added.
      for (int64_t k = 0; k < count; k += 8) {
        std::vector<double> terms{sum};
        for (int64_t i = k; i < std::min(k + 8, count); ++i) terms.push_back(term(i));
        const double top =
            std::abs(std::ranges::max(terms, {}, [](double t) { return std::abs(t); }));
        const double digit = top > 0 ? std::ldexp(1.0, std::ilogb(top) - 24) : 1;
        double exact = 0;
        for (const double t : terms) exact += std::trunc(t / digit) * digit;
        sum = static_cast<A>(std::bit_cast<double>(std::bit_cast<uint64_t>(exact) >> 29 << 29));
      }
      return sum;
    default: return range(0, count, 1);
  }
}

}  // namespace kernels
