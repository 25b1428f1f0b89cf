#include "ops/implementations/cuda/lt_model.h"

#include <cstring>
#include <numbers>

#include "ops/tensor/scalar.h"

namespace opcheck::cuda {
namespace {

using enum LtEpilogue;

void rule(bool holds, const char* text) {
  if (!holds) throw std::runtime_error(std::string("a call of cuBLASLt breaks the rule: ") + text);
}

bool is_aligned(const void* address, uintptr_t bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

void require_types(const LtCall& call) {
  const DType in = call.a.dtype;
  const DType out = call.d.dtype;
  rule(call.c.dtype == out, "C has D's type");
  rule((call.compute == LtCompute::kF64) == (in == DType::kF64), "64F is for f64 alone");
  rule(call.compute != LtCompute::kTF32 || in == DType::kF32, "FAST_TF32 is for f32 alone");
  if (!is_fp8(in)) {
    rule(call.b.dtype == in, "A and B have one type");
    rule(out == in || (byte_size(in) == 2 && out == DType::kF32),
         "D is the inputs' type, or f32 for 16 bits");
    return rule(call.a_scale == nullptr && call.b_scale == nullptr, "scales are for fp8 alone");
  }
  rule(is_fp8(call.b.dtype) && (in != DType::kF8E5M2 || call.b.dtype != in),
       "there is no e5m2 by e5m2");
  rule(out == DType::kF32 || byte_size(out) == 2, "fp8 gives f32 or 16 bits");
  rule(call.trans_a && !call.trans_b, "fp8 is TN");
  rule(call.a.rows % 16 == 0 && call.d.rows * byte_size(out) % 16 == 0,
       "fp8 sizes are multiples of 16 bytes");
  rule(std::min({call.a.alignment(), call.b.alignment(), call.d.alignment()}) >= 16 &&
           is_aligned(call.a_scale, 16) && is_aligned(call.b_scale, 16),
       "fp8 pointers and leading dimensions are multiples of 16 bytes");
  const bool has_blocks = call.a_mode >= LtScale::kVector128;
  rule(has_blocks ? call.b_mode >= LtScale::kVector128 : call.b_mode == call.a_mode,
       "both operands are scaled in one way");
  rule(!has_blocks || (call.d.rows % 4 == 0 && call.d.columns % 4 == 0),
       "with block scales, M and N are multiples of 4");
  rule(call.a_mode != LtScale::kTile128 || call.b_mode != LtScale::kTile128,
       "only one operand has tiles of 128 x 128");
  rule(call.epilogue == kDefault || (call.epilogue == kBias && out != DType::kF32),
       "fp8 has a 16-bit bias at most");
}

std::optional<CoreSums> sums_on(const Card& card, const LtCall& call) {
  const DType dtype = call.a.dtype;
  const std::array least{format_of(dtype).min_exponent, format_of(call.b.dtype).min_exponent};
  if (is_fp8(dtype)) return CoreSums{kH100Fp8, card.promote_every, least};
  if (byte_size(dtype) == 2) return CoreSums{card.half, 0, least};
  return call.compute == LtCompute::kTF32 ? std::optional(CoreSums{card.tf32}) : std::nullopt;
}

// [B, M, K] by [B, K, N], one term after another.
Values product_in(const Format& format, const Values& a, const Values& b) {
  const int64_t m = a.shape()[1];
  const int64_t length = a.shape()[2];
  const int64_t n = b.shape()[2];
  return generate({a.shape()[0], m, n}, [&](int64_t i) {
    const double* row = a.data() + (i / n * length);
    const double* column = b.data() + (i / (m * n) * length * n) + (i % n);
    double total = 0;
    for (int64_t k = 0; k < length; ++k) total = round_to(format, total + (row[k] * column[k * n]));
    return total;
  });
}

// For row or column `outer` of `count` in D, and the `block`-th of `blocks` along K.
int64_t scale_place(LtScale mode, int64_t outer, int64_t count, int64_t block, int64_t blocks) {
  const std::array<int64_t, 4> places{0, outer, outer + (block * count),
                                      block + (outer / 128 * ((blocks + 3) / 4 * 4))};
  return places.at(static_cast<size_t>(mode));
}

double scale_at(const void* scales, LtScale mode, int64_t outer, int64_t count, int64_t block,
                int64_t blocks) {
  if (scales == nullptr) return 1;
  return static_cast<const float*>(scales)[scale_place(mode, outer, count, block, blocks)];
}

Values product_with_scales(const LtCall& call, const std::optional<Card>& card, const Values& a,
                           const Values& b) {
  const int64_t m = call.d.rows;
  const int64_t n = call.d.columns;
  const int64_t length = a.shape()[2];
  const int64_t step = call.a_mode >= LtScale::kVector128 ? 128 : length;
  const int64_t blocks = (length + step - 1) / step;
  const std::optional<CoreSums> sums = card ? sums_on(*card, call) : std::nullopt;
  const Format& format = card && call.compute != LtCompute::kF64 ? kF32 : kF64;
  Values total = Values::constant({call.batch, m, n}, 0);
  for (int64_t block = 0; block < blocks; ++block) {
    const int64_t count = std::min(step, length - (block * step));
    const Values left = a.sliced({2, block * step, 1, count}).dense();
    const Values right = b.sliced({1, block * step, 1, count}).dense();
    const Values part = sums ? core_product(*sums, left, right) : product_in(format, left, right);
    total = generate(total.shape(), [&](int64_t i) {
      return round_to(
          format,
          total[i] + (part[i] * scale_at(call.a_scale, call.a_mode, i / n % m, m, block, blocks) *
                      scale_at(call.b_scale, call.b_mode, i % n, n, block, blocks)));
    });
  }
  return total;
}

TensorView vector_at(void* data, DType dtype, int64_t size) {
  return {static_cast<std::byte*>(data), dtype, {size}, {1}};
}

// [batch, rows of op(matrix), columns of op(matrix)]
Values operand(const LtCall& call, const LtMatrix& matrix, bool turned, bool rough) {
  const Values x = load<double>(view_of(matrix, call.batch))
                       .permuted(turned ? Shape{0, 2, 1} : Shape{0, 1, 2})
                       .dense();
  return rough && call.compute == LtCompute::kTF32
             ? map([](double v) { return is_finite(v) ? cut_to(kTF32, v) : v; }, x)
             : x;
}

void write_bias_gradient(const LtCall& call, const Values& a, const Values& b) {
  const Values lines = call.epilogue == kBgradA ? a : b.permuted({0, 2, 1});
  const int64_t length = lines.shape()[2];
  const Values sums = generate({lines.shape()[1]}, [&](int64_t i) {
    double total = 0;
    for (int64_t k = 0; k < length; ++k) total += lines[(i * length) + k];
    return total;
  });
  store(sums, vector_at(call.bias, call.d.dtype, sums.size()));
}

void write_aux(const LtCall& call, const Values& z) {
  LtMatrix aux = call.d;
  aux.data = call.aux;
  aux.leading = call.aux_leading;
  if (call.epilogue == kGeluAuxBias) return store(z, view_of(aux, 1));
  auto* bytes = static_cast<uint8_t*>(call.aux);
  for (int64_t i = 0; i < z.size(); ++i) {
    const int64_t bit = (i % aux.columns * aux.leading) + (i / aux.columns);
    bytes[bit / 8] = (bytes[bit / 8] & ~(1 << (bit % 8))) | ((z[i] > 0 ? 1 : 0) << (bit % 8));
  }
}

double activation(LtEpilogue epilogue, double z, bool rough) {
  if (epilogue == kReluBias || epilogue == kReluAuxBias) return z > 0 || (z != z && !rough) ? z : 0;
  if (epilogue != kGeluBias && epilogue != kGeluAuxBias) return z;
  const double t = std::tanh(std::sqrt(2 / std::numbers::pi) * (z + (0.044715 * z * z * z)));
  return z / 2 * (1 + (rough ? round_to(kTF32, t) : t));
}

}  // namespace

TensorView view_of(const LtMatrix& matrix, int64_t batch) {
  return {static_cast<std::byte*>(matrix.data),
          matrix.dtype,
          {batch, matrix.rows, matrix.columns},
          {matrix.batch_stride, 1, matrix.leading}};
}

void require_valid(const LtCall& call) {
  require_types(call);
  for (const LtMatrix* matrix : {&call.a, &call.b, &call.c, &call.d}) {
    rule(matrix->rows > 0 && matrix->columns > 0 && call.batch > 0, "no size is 0");
    rule(matrix->leading >= matrix->rows, "a leading dimension is at least the number of rows");
    rule(matrix->data != nullptr || (matrix == &call.c && call.beta == 0),
         "only C may be null, when beta is 0");
    rule(is_aligned(matrix->data, matrix->alignment()),
         "a pointer has the alignment that is claimed");
  }
  const auto size = [](const LtMatrix& matrix, bool of_columns) {
    return of_columns ? matrix.columns : matrix.rows;
  };
  rule(size(call.a, call.trans_a) == call.d.rows && size(call.b, !call.trans_b) == call.d.columns &&
           size(call.a, !call.trans_a) == size(call.b, call.trans_b) &&
           call.c.rows == call.d.rows && call.c.columns == call.d.columns,
       "the sizes match");
  rule(call.batch == 1 || call.d.batch_stride >= call.d.leading * call.d.columns,
       "the batches of D do not overlap");
  const bool has_aux = call.epilogue == kReluAuxBias || call.epilogue == kGeluAuxBias;
  rule((call.bias != nullptr) == (call.epilogue != kDefault) && (call.aux != nullptr) == has_aux,
       "exactly the pointers that the epilogue uses are set");
  rule(is_aligned(call.bias, 16) && is_aligned(call.aux, 16),
       "the bias and the auxiliary output are aligned to 16 bytes");
  rule(!has_aux || (call.aux_leading >= call.d.rows &&
                    call.aux_leading % (call.epilogue == kReluAuxBias ? 128 : 8) == 0),
       "the auxiliary leading dimension is a multiple of 128 bits for ReLU and of 8 elements for "
       "GELU");
  rule(call.batch == 1 || call.epilogue < kReluAuxBias,
       "batches have no stride for what an epilogue writes");
  rule(call.epilogue != kBgradA || !call.trans_a, "BGRADA needs A as it is");
  rule(call.epilogue != kBgradB || call.trans_b, "BGRADB needs B transposed");
}

void interpret(const LtCall& call, const std::optional<Card>& card) {
  const bool rough = card.has_value();
  require_valid(call);
  const Values a = operand(call, call.a, call.trans_a, rough);
  const Values b = operand(call, call.b, call.trans_b, rough);
  const Values c = call.beta != 0 ? load<double>(view_of(call.c, call.batch)) : Values();
  const bool writes_bias = call.epilogue == kBgradA || call.epilogue == kBgradB;
  const Values bias =
      load<double>(vector_at(writes_bias ? nullptr : call.bias, call.d.dtype, call.d.rows));
  const int64_t m = call.d.rows;
  const int64_t n = call.d.columns;
  const Values product = product_with_scales(call, card, a, b);
  const Values z = generate({call.batch, m, n}, [&](int64_t i) {
    return (call.alpha * product[i]) + (c ? call.beta * c[i] : 0) + (bias ? bias[i / n % m] : 0);
  });
  if (writes_bias) write_bias_gradient(call, a, b);
  if (call.aux != nullptr) write_aux(call, z);
  store(map([&](double v) { return activation(call.epilogue, v, rough); }, z),
        view_of(call.d, call.batch));
}

void interpret_on(emulator::Emulator& emulator, LtCall call, const Card& card) {
  require_valid(call);
  const auto reach = [&](void*& data, int64_t bytes, bool writes) {
    if (data != nullptr) data = emulator.view(data, bytes, writes);
  };
  const int64_t width = byte_size(call.d.dtype);
  for (LtMatrix* x : {&call.a, &call.b, &call.c, &call.d}) {
    const int64_t span =
        ((call.batch - 1) * x->batch_stride) + ((x->columns - 1) * x->leading) + x->rows;
    if (x != &call.c || call.beta != 0) reach(x->data, span * byte_size(x->dtype), x == &call.d);
  }
  reach(call.bias, width * (call.epilogue == kBgradB ? call.d.columns : call.d.rows),
        call.epilogue >= kBgradA);
  const int64_t last = ((call.d.columns - 1) * call.aux_leading) + call.d.rows;
  reach(call.aux, call.epilogue == kReluAuxBias ? (last + 7) / 8 : last * width, true);
  const int64_t blocks = call.a_mode >= LtScale::kVector128 ? (call.b.rows + 127) / 128 : 1;
  const auto scale_bytes = [&](LtScale mode, int64_t count) {
    return 4 * (1 + scale_place(mode, count - 1, count, blocks - 1, blocks));
  };
  reach(call.a_scale, scale_bytes(call.a_mode, call.d.rows), false);
  reach(call.b_scale, scale_bytes(call.b_mode, call.d.columns), false);
  interpret(call, card);
}

}  // namespace opcheck::cuda
