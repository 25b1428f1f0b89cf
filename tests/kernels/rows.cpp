// The ops that work on elements and on rows.
#include <array>

#include "tests/kernels/support.h"

namespace kernels {
namespace {

// silu and its first three derivatives.
template <class A>
std::array<A, 4> silu_series(A x) {
  const A s = is("overflowing_sigmoid") ? std::exp(x) / (1 + std::exp(x)) : 1 / (1 + std::exp(-x));
  const A s1 = s * (1 - s);
  const A s2 = s1 * (1 - (2 * s));
  // A kernel that saved s1 takes it for a constant here.
  const A s3 = (is("saved_value_as_constant") ? 0 : s2 * (1 - (2 * s))) - (2 * s1 * s1);
  return {x * s, s + (x * s1), (2 * s1) + (x * s2), (3 * s2) + (x * s3)};
}

template <class T>
int silu(const KernelCall& call) {
  std::vector<Tensor<Wide<T>>> in;
  in.reserve(call.n_inputs);
  for (int i = 0; i < call.n_inputs; ++i) in.push_back(load<T>(call.inputs[i]));
  std::vector out(call.n_outputs, in[0]);
  for (int64_t i = 0; i < in[0].size(); ++i) {
    const auto f = silu_series(in[0][i]);
    const auto at = [&](size_t slot) { return slot < in.size() ? in[slot][i] : 1; };
    out[0][i] =
        (at(1) * at(2) * at(3) * f.at(call.order)) + (call.order == 3 ? at(4) * at(2) * f[2] : 0);
    if (call.order >= 2) out[1][i] = at(2) * at(3) * f.at(call.order - 1);
    if (call.order == 3) out[2][i] = (at(3) * at(1) * f[2]) + (at(4) * f[1]);
  }
  for (int i = 0; i < call.n_outputs; ++i) store<T>(call, i, out[i]);
  return OPCHECK_OK;
}

template <class T>
int relu(const KernelCall& call) {
  auto x = load<T>(call.inputs[0]);
  for (auto& each : x.data) each = std::max<Wide<T>>(each, 0);
  store<T>(call, 0, x);
  return OPCHECK_OK;
}

// The number to subtract before exp, and the sum of the exponentials.
template <class A>
std::pair<A, A> normaliser(const A* row, int64_t n) {
  A top = is("softmax_without_maximum") || is("maximum_from_zero") ? 0 : -INFINITY;
  if (is("online") || is("online_without_guard")) {
    A sum = 0;
    for (int64_t j = 0; j < n; ++j) {
      const A next = std::max(top, row[j]);
      if (row[j] != -INFINITY || next > -INFINITY || !is("online"))
        sum = (sum * std::exp(top - next)) + std::exp(row[j] - next);
      top = next;
    }
    return {top, sum};
  }
  const int64_t searched = is("maximum_of_first_block") ? std::min<int64_t>(n, 1024) : n;
  for (int64_t j = 0; j < searched && !is("softmax_without_maximum"); ++j)
    top = std::max(top, row[j]);
  return {top, total<A>(n, [&](int64_t j) { return std::exp(row[j] - top); })};
}

template <class T>
int softmax(const KernelCall& call) {
  using A = Wide<T>;
  require(call.number("axis") == -1, "the last axis");
  auto x = load<T>(call.order == 0 ? call.inputs[0] : call.saved[0]);
  const auto v = call.order == 0 ? x : load<T>(call.inputs[1]);
  const int64_t n = x.size(-1);
  const A highest = x.size() > 0 ? std::ranges::max(x.data) : 0;
  for (int64_t at = 0; at < x.size(); at += n) {
    A* row = &x[at];
    if (call.order == 0) {
      auto [top, sum] = normaliser(row, n);
      if (is("maximum_of_all_rows") && highest - top > 80)
        sum *= std::exp(std::exchange(top, highest) - highest);
      const A inverse = 1 / sum;
      for (int64_t j = 0; j < n; ++j) row[j] = std::exp(row[j] - top) * inverse;
      continue;
    }
    const A dot = is("softmax_gradient_lacks_its_sum")
                      ? 0
                      : total<A>(n, [&](int64_t j) { return row[j] * v[at + j]; });
    for (int64_t j = 0; j < n; ++j) row[j] *= v[at + j] - dot;
  }
  store<T>(call, 0, x);
  return OPCHECK_OK;
}

template <class A>
std::pair<A, A> moments(const A* row, int64_t n, bool centred) {
  const auto count = static_cast<A>(n);
  A mean = centred ? total<A>(n, [&](int64_t j) { return row[j]; }) / count : 0;
  if (is("one_pass_variance"))
    return {mean,
            (total<A>(n, [&](int64_t j) { return row[j] * row[j]; }) / count) - (mean * mean)};
  A squares = 0;
  if (is("welford") && centred) {
    mean = 0;
    for (int64_t j = 0; j < n; ++j) {
      const A step = row[j] - mean;
      mean += step / static_cast<A>(j + 1);
      squares += step * (row[j] - mean);
    }
  } else {
    squares = total<A>(n, [&](int64_t j) { return (row[j] - mean) * (row[j] - mean); });
  }
  return {mean, squares / (is("unbiased_variance") ? count - 1 : count)};
}

// layer_norm has a bias, and rms_norm has not.
template <class T>
int norm(const KernelCall& call) {
  using A = Wide<T>;
  require(call.number("axis") == -1, "the last axis");
  const bool centred = call.n_inputs - call.order == 3;
  auto x = load<T>(call.inputs[0]);
  const auto weight = load<T>(call.inputs[1]);
  const auto bias = centred ? load<T>(call.inputs[2]) : Tensor<A>();
  const auto v = call.order > 0 ? load<T>(call.inputs[call.n_inputs - 1]) : Tensor<A>();
  const A eps = is("fixed_eps") ? A(1e-5) : static_cast<A>(call.number("eps"));
  const int64_t n = x.size(-1);
  Tensor<A> out(x.shape);
  for (int64_t at = 0; at < x.size(); at += n) {
    const auto [mean, variance] = moments(&x[at], n, centred);
    const A scale = is("eps_outside_the_root") ? 1 / (std::sqrt(variance) + eps)
                                               : 1 / std::sqrt(variance + eps);
    const auto gain = [&](int64_t j) { return weight.present ? weight[j] : 1; };
    for (int64_t j = 0; j < n; ++j) {
      x[at + j] = (x[at + j] - mean) * scale;
      out[at + j] = (x[at + j] * gain(j)) + (bias.present ? bias[j] : 0);
    }
    if (!v.present) continue;
    const A level =
        centred ? total<A>(n, [&](int64_t j) { return v[at + j] * gain(j); }) / static_cast<A>(n)
                : 0;
    const A slope = is("norm_gradient_lacks_a_sum") ? 0 : total<A>(n, [&](int64_t j) {
                                                            return v[at + j] * gain(j) * x[at + j];
                                                          }) / static_cast<A>(n);
    for (int64_t j = 0; j < n; ++j)
      out[at + j] = scale * ((v[at + j] * gain(j)) - level - (x[at + j] * slope));
  }
  store<T>(call, 0, out);
  for (int slot = 1; slot < call.n_outputs; ++slot) {
    Tensor<A> sums({n});
    for (int64_t j = 0; j < n; ++j)
      sums[j] = total<A>(
          x.rows(), [&](int64_t r) { return v[(r * n) + j] * (slot == 1 ? x[(r * n) + j] : 1); });
    store<T>(call, slot, sums);
  }
  return OPCHECK_OK;
}

template <class T>
int cross_entropy(const KernelCall& call) {
  using A = Wide<T>;
  require(call.text("reduction") == "mean", "the mean");
  const auto x = load<T>(call.inputs[0]);
  const auto labels = call.input<int64_t>(1);
  const int64_t n = x.size(-1);
  A counted = 0;
  Tensor<A> out(Shape{});
  out[0] = total<A>(x.rows(), [&](int64_t r) -> A {
    if (static_cast<double>(labels[r]) == call.number("ignore_index")) return 0;
    const auto [top, sum] = normaliser(x.data.data() + (r * n), n);
    return std::log(sum) - (x[(r * n) + labels[r]] - top);
  });
  for (int64_t r = 0; r < x.rows(); ++r)
    counted +=
        is("counts_ignored_rows") || static_cast<double>(labels[r]) != call.number("ignore_index")
            ? 1
            : 0;
  out[0] /= counted;
  store<T>(call, 0, out);
  return OPCHECK_OK;
}

// As flash attention does it: blocks of keys, a running maximum, weights rounded to T.
template <class T>
void attend(const std::vector<Wide<T>>& scores, const Wide<T>* v, int64_t width, Wide<T>* out) {
  using A = Wide<T>;
  A top = -INFINITY;
  A sum = 0;
  for (int64_t first = 0; first < std::ssize(scores); first += 16) {
    const int64_t last = std::min(first + 16, std::ssize(scores));
    const A next = std::max(top, *std::max_element(scores.begin() + first, scores.begin() + last));
    const auto is_masked = [](A score) { return score == -INFINITY; };
    if (next == -INFINITY && std::all_of(scores.begin() + first, scores.begin() + last, is_masked))
      continue;
    const A decay = std::exp(std::exchange(top, next) - next);
    sum *= decay;
    for (int64_t d = 0; d < width && !is("forgets_to_rescale"); ++d) out[d] *= decay;
    for (int64_t j = first; j < last; ++j) {
      const A weight = std::exp(scores[j] - top);
      sum += weight;
      for (int64_t d = 0; d < width; ++d) out[d] += A(T(weight)) * v[(j * width) + d];
    }
  }
  for (int64_t d = 0; d < width && (sum > 0 || is("empty_row_divides")); ++d) out[d] /= sum;
}

template <class T>
int attention(const KernelCall& call) {
  using A = Wide<T>;
  require(call.inputs[0].ndim == 3 && call.n_outputs == 1, "rank 3 and no lse");
  const auto q = load<T>(call.inputs[0]);
  const auto k = load<T>(call.inputs[1]);
  const auto v = load<T>(call.inputs[2]);
  const auto mask = call.input<bool>(3);
  const std::string causal = call.text("causal");
  const int64_t depth = q.size(-1);
  const int64_t keys = k.size(-2);
  const int64_t ahead =
      causal == "none"
          ? keys
          : (causal == "top_left" || is("other_causal_corner") ? 0 : keys - q.size(-2));
  const auto scale = static_cast<A>(call.number("scale"));
  Tensor<A> out({q.size(-3), q.size(-2), v.size(-1)});
  for (int64_t r = 0; r < q.rows() && out.size() > 0; ++r) {
    const int64_t row = r % q.size(-2);
    const auto head = [&](const Tensor<A>& x) {
      return is("interleaved_heads") ? r / q.size(-2) % x.size(-3)
                                     : r / q.size(-2) / (q.size(-3) / x.size(-3));
    };
    std::vector<A> scores(keys, -INFINITY);
    for (int64_t j = 0; j < keys && j <= row + ahead; ++j) {
      const int64_t key = ((head(k) * keys) + j) * depth;
      if (!mask || mask(row, j))
        scores[j] =
            scale * total<A>(depth, [&](int64_t d) { return q[(r * depth) + d] * k[key + d]; });
    }
    attend<T>(scores, v.data.data() + (head(v) * keys * v.size(-1)), v.size(-1),
              &out[r * v.size(-1)]);
  }
  store<T>(call, 0, out);
  return OPCHECK_OK;
}

}  // namespace

OPCHECK_KERNEL(opcheck_silu, silu)
OPCHECK_KERNEL(opcheck_silu_grad, silu)
OPCHECK_KERNEL(opcheck_silu_grad2, silu)
OPCHECK_KERNEL(opcheck_silu_grad3, silu)
OPCHECK_KERNEL(opcheck_relu, relu)
OPCHECK_KERNEL(opcheck_softmax, softmax)
OPCHECK_KERNEL(opcheck_softmax_grad, softmax)
OPCHECK_KERNEL(opcheck_layer_norm, norm)
OPCHECK_KERNEL(opcheck_layer_norm_grad, norm)
OPCHECK_KERNEL(opcheck_rms_norm, norm)
OPCHECK_KERNEL(opcheck_rms_norm_grad, norm)
OPCHECK_KERNEL(opcheck_cross_entropy, cross_entropy)
OPCHECK_KERNEL(opcheck_attention, attention)

}  // namespace kernels
