// matmul to third order, gemm, and the fused epilogue with its gradients.
#include <unistd.h>

#include <csignal>
#include <functional>
#include <map>
#include <numbers>

#include "tests/kernels/support.h"

namespace kernels {
namespace {

template <class A>
Tensor<A> turned(const Tensor<A>& x, bool turn = true) {
  if (!turn || !x.present) return x;
  Tensor<A> y = x;
  const int64_t m = x.size(-2);
  const int64_t n = x.size(-1);
  std::swap(y.shape.end()[-2], y.shape.back());
  for (int64_t i = 0; i < x.size(); ++i)
    y[(i / (m * n) * m * n) + (i % n * m) + (i / n % m)] = x[i];
  return y;
}

template <class A>
Tensor<A> operator+(Tensor<A> a, const Tensor<A>& b) {
  if (!a.present) return b;
  for (int64_t i = 0; i < b.size(); ++i) a[i] += b[i];
  return a;
}

int64_t batch_of(const Shape& shape) { return shape.size() > 2 ? shape[0] : 1; }

// Matrices, or one batch of them, which broadcasts. An absent operand stands for zero.
template <class A>
Tensor<A> operator*(Tensor<A> a, Tensor<A> b) {
  if (!a.present || !b.present) return {};
  for (auto* operand : {&a, &b}) {
    if (variant().find("32_") == std::string::npos && !is("bf16_weights")) break;
    for (A& x : operand->data) {
      if (is("tf32_inputs"))
        x = std::bit_cast<float>((std::bit_cast<uint32_t>(static_cast<float>(x)) + 0x1000) &
                                 ~0x1FFFU);
      if (is("tf32_truncated")) x = cut_to(x, 10);
      if (is("f32_inputs")) x = static_cast<float>(x);
      if (is("bf16_weights") && operand == &b) x = BFloat16(x);
    }
  }
  const int64_t m = a.size(-2);
  const int64_t length = a.size(-1);
  const int64_t n = b.size(-1);
  int64_t terms = length;
  if (is("last_tile") || (is("two_faults") && length > 16)) terms = length / 8 * 8;
  if (is("wrong_when_square") && m == n && m > 1) terms = length / 2;
  if (is("right_when_square") && m != n) terms = std::min(m, length);
  const int64_t lost = is("one_lost_term") ? 2731 : -1;
  const bool loses_once = is("one_lost_product");
  Tensor<A> c({batch_of(a.shape) == 1 ? batch_of(b.shape) : batch_of(a.shape), m, n});
  const int64_t a_step =
      batch_of(a.shape) > 1 && !(is("one_row_broadcast") && m == 1 && batch_of(b.shape) == 1)
          ? m * length
          : 0;
  const int64_t b_step = batch_of(b.shape) > 1 && !is("rank_assumed") ? length * n : 0;
  const bool wraps = is("rows_past_65535");
  const int64_t short_rows = is("last_rows_lose_a_term") ? 8 : m;
  for (int64_t i = 0; i < c.size(); ++i) {
    const A* row =
        a.data.data() + (i / (m * n) * a_step) + ((wraps ? i / n % m % 65536 : i / n % m) * length);
    const A* column = b.data.data() + (i / (m * n) * b_step) + (i % n);
    c[i] = total<A>(i / n % m < short_rows ? terms : terms - 1, [&](int64_t k) {
      return k == lost || (loses_once && i == 7 && k == 2731) ? 0 : row[k] * column[k * n];
    });
  }
  return c;
}

template <class A>
Tensor<A> sum_to(const Tensor<A>& x, const Tensor<A>& like, bool first_only = false) {
  Tensor<A> result(like.shape);
  const int64_t count = x.present && like.size() > 0 ? x.size() / like.size() : 0;
  for (int64_t i = 0; i < result.size(); ++i) {
    result[i] = total<A>(first_only ? std::min<int64_t>(count, 1) : count,
                         [&](int64_t k) { return x[(k * like.size()) + i]; });
  }
  return result;
}

// Each operand as two bf16 numbers, without the product of the small ones.
template <class A>
Tensor<A> split_product(const Tensor<A>& x, const Tensor<A>& y) {
  const auto part = [](Tensor<A> a, bool low) {
    for (A& each : a.data) each = BFloat16(each - (low ? A(BFloat16(each)) : 0));
    return a;
  };
  return part(x, true) * part(y, false) + part(x, false) * part(y, true) +
         part(x, false) * part(y, false);
}

// Faults of the process and of memory.
template <class T>
void misbehave(const KernelCall& call) {
  if (is("segfault")) {
    std::printf("about to crash \x1b[31m<b>\xff\n");
    static_cast<void>(std::raise(SIGSEGV));
  }
  const bool takes_scratch = variant().find("scratch") != std::string::npos;
  auto* scratch = static_cast<char*>(takes_scratch ? call.scratch(&call, 100) : nullptr);
  if (is("wrong_stream_after_a_while")) usleep(50'000);
  // The mock GPU's stream is a function, which brings the inputs.
  if (call.stream != nullptr && !variant().starts_with("wrong_stream"))
    (*static_cast<std::function<void()>*>(call.stream))();
  if (is("abort")) std::abort();
  if (is("exit")) std::exit(0);
  if (is("error_code")) throw std::runtime_error("out of workspace");
  while (is("hang")) pause();
  while (is("flood")) std::puts("the same line, for ever");
  if (is("garbled_reply")) static_cast<void>(write(3, "\4\0\0\0junk", 8) + pause());
  if (is("scratch_overflow") && scratch != nullptr) scratch[100] = 0;
  if (is("changes_input") && call.input<T>(0).size() > 0)
    static_cast<T*>(call.inputs[0].data)[0] = 9;
  if (is("changes_cotangent") && call.order == 1 && call.input<T>(2).size() > 0)
    static_cast<T*>(call.inputs[2].data)[0] = 9;
  if (is("needs_every_gradient") && call.order == 1 && call.outputs[0].data == nullptr)
    static_cast<void>(std::raise(SIGSEGV));
  if (is("assumes_alignment") && call.input<T>(0).size(-1) % 8 == 0 &&
      reinterpret_cast<uintptr_t>(call.inputs[0].data) % 16 != 0) {
    static_cast<void>(std::raise(SIGBUS));
  }
}

template <class T>
Tensor<Wide<T>> forward_product(const KernelCall& call, const Tensor<Wide<T>>& x,
                                Tensor<Wide<T>> y) {
  static std::map<const void*, Tensor<Wide<T>>> packed;
  static int calls = 0;
  ++calls;
  if (is("stale_weights") && packed[call.inputs[1].data].shape != y.shape)
    packed[call.inputs[1].data] = y;
  if (is("stale_weights")) y = packed[call.inputs[1].data];
  if (is("transposed_operand") || (is("ignores_trans_y") && call.flag("trans_y")))
    y.data = turned(y).data;
  Tensor<Wide<T>> out = is("three_bf16_products") ? split_product(x, y) : x * y;
  if (is("transposed_result")) out.data = turned(out).data;
  if (is("first_call_differs") && calls == 1) out[0] += 1;
  if (is("unsteady_bits") && calls % 2 == 0) out[0] = std::nextafter(out[0], Wide<T>(0));
  // Reads one element too many, and trusts a zero to cancel it.
  if (is("reads_past_the_end") && x.size(-1) % 4 != 0 && out.size() > 0)
    out.data.back() += 0 * Wide<T>(call.input<T>(0).data()[x.size()]);
  return out;
}

template <class T>
int matmul(const KernelCall& call) {
  using Matrix = Tensor<Wide<T>>;
  for (const int i : {0, 1})
    require(call.inputs[i].ndim == 2 || call.inputs[i].ndim == 3, "rank 2 or 3");
  misbehave<T>(call);
  const bool tx = call.flag("trans_x");
  const bool ty = call.flag("trans_y");
  const auto in = [&](int slot, bool turn = false) {
    return turned(load<T>(call.inputs[slot]), turn);
  };
  const Matrix x = in(0, tx);
  const Matrix y = in(1, ty);
  const bool first_only =
      is("first_batch_only") || (is("second_order_broadcast") && call.order == 2);
  const auto like_x = [&](int slot, const Matrix& g) {
    store<T>(call, slot, turned(sum_to(g, x), tx));
  };
  const auto like_y = [&](int slot, const Matrix& g) {
    store<T>(call, slot, turned(sum_to(g, y, first_only), ty));
  };
  if (call.order == 0) {
    if (x.size(-1) > 0 || !is("empty_sum_unwritten"))
      store<T>(call, 0, forward_product<T>(call, x, y));
    return OPCHECK_OK;
  }
  Matrix v = in(2);
  if (is("ignores_cotangent") || is("two_faults")) std::ranges::fill(v.data, 1);
  if (call.order == 1) {
    like_x(0, v * turned(y));
    like_y(1, turned(x) * v);
    return OPCHECK_OK;
  }
  const Matrix a = in(3, tx);
  const Matrix b = in(4, ty);
  if (call.order == 2) {
    like_x(0, v * turned(b));
    like_y(1, turned(a) * v);
    store<T>(call, 2, sum_to(is("second_order_lacks_a_term") ? a * y : a * y + x * b, v));
    return OPCHECK_OK;
  }
  const Matrix p = in(5, tx);
  const Matrix q = in(6, ty);
  const Matrix w = in(7);
  like_x(0, w * turned(b));
  like_y(1, turned(a) * w);
  store<T>(call, 2, sum_to(p * b + a * q, v));
  like_x(3, v * turned(q) + w * turned(y));
  like_y(4, turned(p) * v + turned(x) * w);
  return OPCHECK_OK;
}

template <class T>
int gemm(const KernelCall& call) {
  using A = Wide<T>;
  const auto c = load<T>(call.inputs[2]);
  auto out = turned(load<T>(call.inputs[0]), call.flag("trans_a")) *
             turned(load<T>(call.inputs[1]), call.flag("trans_b"));
  const bool drops_alpha = is("ignores_alpha") || (is("alpha_lost_when_both_transposed") &&
                                                   call.flag("trans_a") && call.flag("trans_b"));
  const A alpha = drops_alpha ? 1 : static_cast<A>(call.number("alpha"));
  const auto beta = static_cast<A>(call.number("beta"));
  const bool adds = c.present && (beta != 0 || is("reads_c"));
  for (int64_t i = 0; i < out.size(); ++i) out[i] = (alpha * out[i]) + (adds ? beta * c[i] : 0);
  store<T>(call, 0, out);
  return OPCHECK_OK;
}

// The activation, or its slope.
template <class A>
A activate(const std::string& name, A z, bool slope) {
  if (name == "none") return slope ? 1 : z;
  if (name == "relu") return slope ? A(z > 0) : std::max(z, A(0));
  const A root = std::numbers::sqrt2_v<A> * std::numbers::inv_sqrtpi_v<A>;
  if (name == "gelu_erf" && !is("tanh_for_erf")) {
    const A gate = (1 + std::erf(z / std::numbers::sqrt2_v<A>)) / 2;
    return slope ? gate + (z * root / 2 * std::exp(-z * z / 2)) : z * gate;
  }
  const A t = std::tanh(root * (z + (A(0.044715) * z * z * z)));
  return slope ? ((1 + t) / 2) + (z / 2 * (1 - (t * t)) * root * (1 + (A(3 * 0.044715) * z * z)))
               : z / 2 * (1 + t);
}

template <class T>
int epilogue(const KernelCall& call) {
  require(call.inputs[0].ndim == 2, "a matrix");
  const auto x = turned(load<T>(call.inputs[0]), call.flag("trans_x"));
  const auto y = turned(load<T>(call.inputs[1]), call.flag("trans_y"));
  const auto bias = load<T>(call.inputs[2]);
  const auto v = call.order > 0 ? load<T>(call.inputs[3]) : Tensor<Wide<T>>();
  const std::string activation = call.text("activation");
  const auto step = [unfused = is("unfused")](Wide<T> value) {
    return unfused ? Wide<T>(T(value)) : value;
  };
  auto z = x * y;
  for (int64_t i = 0; i < z.size(); ++i) {
    z[i] = step(step(z[i]) + (is("no_bias") ? 0 : bias[i % bias.size()]));
    z[i] = step(activate(activation, z[i], v.present) * (v.present ? v[i] : 1));
  }
  if (call.order == 0) {
    store<T>(call, 0, z);
    return OPCHECK_OK;
  }
  store<T>(call, 0, turned(z * turned(y), call.flag("trans_x")));
  store<T>(call, 1, turned(turned(x) * z, call.flag("trans_y")));
  store<T>(call, 2, sum_to(is("bias_gradient_before_activation") ? v : z, bias));
  return OPCHECK_OK;
}

}  // namespace

OPCHECK_KERNEL(opcheck_matmul, matmul)
OPCHECK_KERNEL(opcheck_matmul_grad, matmul)
OPCHECK_KERNEL(opcheck_matmul_grad2, matmul)
OPCHECK_KERNEL(opcheck_matmul_grad3, matmul)
OPCHECK_KERNEL(opcheck_gemm, gemm)
OPCHECK_KERNEL(opcheck_fused_gemm_epilogue, epilogue)
OPCHECK_KERNEL(opcheck_fused_gemm_epilogue_grad, epilogue)

}  // namespace kernels
