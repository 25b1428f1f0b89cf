#include "ops/implementations/cuda/product.h"

#include "ops/support/text.h"

namespace opcheck::cuda {
namespace {

using enum LtEpilogue;

int64_t rounded_up(int64_t n, int64_t step) { return (n + step - 1) / step * step; }

DeviceArray stacked(const DeviceArray& x) {
  const Shape& shape = x.shape();
  return x.reshaped({extent(shape, axis_bit(shape.size() - 2) - 1), shape.end()[-2], shape.back()});
}

// The stride of an axis of size 1 means nothing.
bool has_dense_rows(const DeviceArray& x) {
  const Shape& shape = x.shape();
  return (shape[2] == 1 || x.strides()[2] == 1) && (shape[1] == 1 || x.strides()[1] >= shape[2]);
}

// A row-major [B, R, C] is, to cuBLASLt, its own transpose.
LtMatrix described(const DeviceArray& x) {
  const Shape& shape = x.shape();
  return {x.data(),
          x.dtype(),
          shape[2],
          shape[1],
          shape[1] == 1 ? shape[2] : x.strides()[1],
          shape[0] == 1 ? 0 : x.strides()[0]};
}

// An operand as it lies in memory: with dense rows, once it is `turned`.
struct Stored {
  DeviceArray array;
  bool turned = false;
};

// Copies `x` unless cuBLASLt can read it where it is. `turned` says how it must be stored.
Stored stored(const DeviceArray& x, std::optional<bool> turned) {
  const Context& context = x.context();
  const bool must_copy = x.dtype() != context.operand || context.settings.same_bits;
  for (const bool turn : {false, true}) {
    const DeviceArray view = turn ? x.transposed() : x;
    const bool is_aligned = !is_fp8(x.dtype()) || described(view).alignment() >= 16;
    if (!must_copy && turned.value_or(turn) == turn && has_dense_rows(view) && is_aligned)
      return {view, turn};
  }
  const bool turn = turned.value_or(false);
  return {(turn ? x.transposed() : x).copy(context.operand), turn};
}

bool takes_fp8(const DeviceArray& a, const DeviceArray& b, DType dtype, const Fusion& fusion) {
  const bool has_epilogue =
      fusion.epilogue == kDefault || (fusion.epilogue == kBias && byte_size(dtype) == 2);
  return a.context().operand == DType::kF8E4M3 && has_epilogue && a.shape()[2] % 16 == 0 &&
         b.shape()[2] * byte_size(dtype) % 16 == 0;
}

// Bit n % 8 of byte n / 8 of each row, as zeros and ones.
DeviceArray unpacked(const DeviceArray& bytes) {
  const Shape bits{bytes.shape()[0], bytes.shape()[1], 8};
  return computed({"T((int(a) >> (index % 8)) & 1)"},
                  {bytes.reshaped({bits[0], bits[1], 1}).expanded(bits)})
      .reshaped({bits[0], bits[1] * 8});
}

std::string path_of(const LtCall& call) {
  return cat("cuBLASLt ", call.compute == LtCompute::kTF32 ? "tf32" : dtype_name(call.a.dtype), " ",
             call.trans_a ? "T" : "N", call.trans_b ? "T" : "N",
             call.epilogue == kDefault ? "" : cat(" ", epilogue_name(call.epilogue)),
             call.a_mode == LtScale::kTensor
                 ? ""
                 : (call.a_mode == LtScale::kOuter ? " ROW_SCALES" : " BLOCK_SCALES"));
}

// Sets the epilogue's memory in `call`, and keeps it alive in `result`.
void add_epilogue(const Fusion& fusion, LtCall& call, Product& result, DeviceArray& bias) {
  Context& context = result.value.context();
  const DType dtype = call.d.dtype;
  call.epilogue = fusion.epilogue;
  if (fusion.epilogue == kBgradA || fusion.epilogue == kBgradB) {
    bias = result.bias_gradient =
        DeviceArray(context, {fusion.epilogue == kBgradA ? call.d.rows : call.d.columns}, dtype);
  } else if (fusion.epilogue != kDefault) {
    bias = fusion.bias.copy(dtype);
  }
  call.bias = bias.data();
  if (fusion.epilogue == kReluAuxBias) {
    call.aux_leading = rounded_up(call.d.rows, 128);
    result.aux = DeviceArray(context, {call.d.columns, call.aux_leading / 8}, DType::kBool);
  } else if (fusion.epilogue == kGeluAuxBias) {
    call.aux_leading = rounded_up(call.d.rows, 8);
    result.aux = DeviceArray(context, {call.d.columns, call.aux_leading}, dtype);
  }
  call.aux = result.aux.data();
}

}  // namespace

DType sum_dtype(const Context& context) {
  return context.operand == DType::kF64 ? DType::kF64 : DType::kF32;
}

bool can_write(const Context& context, DType dtype) {
  if (is_fp8(context.operand))
    return dtype == DType::kF32 || (is_float(dtype) && byte_size(dtype) == 2);
  return dtype == context.operand || dtype == sum_dtype(context);
}

std::optional<Product> lt_product(const DeviceArray& x, const DeviceArray& y, DType dtype,
                                  const Fusion& fusion) {
  Context& context = x.context();
  if (x.size() == 0 || y.size() == 0) return std::nullopt;
  DeviceArray left = stacked(x);
  DeviceArray right = stacked(y);
  // A batch that shares y is one tall matrix.
  if (right.shape()[0] > 1 && right.strides()[0] == 0) {
    left = left.reshaped({1, left.shape()[0] * left.shape()[1], left.shape()[2]});
    right = right.sliced({.count = 1});
  }
  const bool has_fp8 = is_fp8(context.operand);
  const Shape shape{left.shape()[0], left.shape()[1], right.shape()[2]};
  if (std::ranges::max(joined(shape, right.shape())) > INT32_MAX ||
      (has_fp8 && !takes_fp8(left, right, dtype, fusion)))
    return std::nullopt;

  // fp8 needs TN, BGRADA an A that is not transposed, and BGRADB a B that is.
  const auto needs = [](bool yes, bool no) {
    return yes || no ? std::optional(yes) : std::nullopt;
  };
  const Stored a = stored(right, needs(has_fp8, fusion.epilogue == kBgradA));
  const Stored b = stored(left, needs(fusion.epilogue == kBgradB, has_fp8));
  Product result{DeviceArray(context, shape, dtype)};
  LtCall call{described(a.array),
              described(b.array),
              described(result.value),
              described(result.value),
              a.turned,
              b.turned,
              static_cast<int32_t>(shape[0])};
  if (context.operand == DType::kF64) call.compute = LtCompute::kF64;
  if (context.operand == DType::kF32 && context.settings.tf32) call.compute = LtCompute::kTF32;
  const DeviceArray c = fusion.c ? fusion.c.copy(dtype) : DeviceArray();
  call.c.data = c.data();
  call.beta = fusion.beta;
  call.alpha = has_fp8 ? 1 : fusion.alpha;
  const auto scale = [&](double value) {
    return has_fp8 ? constant(context, {}, value).copy(DType::kF32) : DeviceArray();
  };
  const DeviceArray a_scale = fusion.y_scales.values ? fusion.y_scales.values : scale(1);
  const DeviceArray b_scale = fusion.x_scales.values ? fusion.x_scales.values : scale(fusion.alpha);
  call.a_mode = fusion.y_scales.mode;
  call.b_mode = fusion.x_scales.mode;
  call.a_scale = a_scale.data();
  call.b_scale = b_scale.data();
  DeviceArray bias;
  add_epilogue(fusion, call, result, bias);

  if (!context.gpu.multiply(call)) {
    context.paths.insert("no algorithm for " + path_of(call));
    return std::nullopt;
  }
  context.paths.insert(path_of(call));
  if (fusion.epilogue == kReluAuxBias) result.aux = unpacked(result.aux);
  if (result.aux) result.aux = result.aux.sliced({1, 0, 1, shape[2]});
  result.value =
      result.value.reshaped(joined({x.shape().begin(), x.shape().end() - 1}, {shape[2]}));
  return result;
}

DeviceArray product(const DeviceArray& x, const DeviceArray& y, double alpha) {
  if (const std::optional<Product> found = lt_product(x, y, sum_dtype(x.context()), {alpha}))
    return found->value;
  x.context().paths.insert("a generated product");
  return computed({"a * number", alpha}, {plain_product(stacked(x), stacked(y))})
      .reshaped(joined({x.shape().begin(), x.shape().end() - 1}, {y.shape().back()}));
}

}  // namespace opcheck::cuda
