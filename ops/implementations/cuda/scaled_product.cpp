// An H100 scales fp8 operands by tensor, by row, by 128 along K, or one of them by 128 x 128.
#include "ops/implementations/cuda/kernels.h"
#include "ops/implementations/cuda/product.h"

namespace opcheck::cuda {
namespace {

constexpr int64_t kScaledBlock = 128;

struct Operand {
  DeviceArray codes;  // [rows, K]
  DeviceArray scale;
  double height = 1;
  double width = -1;

  int64_t rows() const { return codes.shape()[0]; }
  bool spans_rows() const { return scale.size() == 1 || (height == 1 && scale.size() == rows()); }
  bool has_blocks() const {
    return width == kScaledBlock && (height == 1 || height == kScaledBlock) && rows() % 4 == 0 &&
           codes.shape()[1] % kScaledBlock == 0;
  }

  LtScales by_row() const {
    return {scale.reshaped({scale.size()}).expanded({rows()}).copy(DType::kF32), LtScale::kOuter};
  }

  // Those of 128 elements lie with the rows innermost. Those of tiles lie with K innermost, in
  // lines that are a multiple of 4.
  LtScales by_block() const {
    const int64_t across = codes.shape()[1] / kScaledBlock;
    const DeviceArray grid = scale.reshaped({scale.size() / across, across});
    if (height == 1) return {grid.transposed().copy(DType::kF32), LtScale::kVector128};
    const DeviceArray padded(codes.context(), {grid.shape()[0], (across + 3) / 4 * 4}, DType::kF32);
    compute_into(padded.sliced({1, 0, 1, across}), {"a"}, {grid});
    return {padded, LtScale::kTile128};
  }
};

}  // namespace

DeviceArray scaled_product(const Program& program, const std::vector<DeviceArray>& inputs) {
  if (program.op().name != "scaled_matmul" || !program.op().settle) return {};
  const auto input = [&](const char* name) {
    return inputs[program.op().find_input(name) - program.op().inputs.data()];
  };
  const Arguments& in = program.arguments();
  Context& context = inputs[0].context();
  if (in.word("activations") != "codes" || context.working == DType::kF64 ||
      in.word("format") != "fp8" || in.word("x_format") != "fp8" || input("x").size() == 0 ||
      input("w").size() == 0)
    return {};
  const auto operand = [&](const char* codes, const char* scale, const char* block) {
    const int64_t length = input(codes).shape().back();
    const auto& sides = std::get<std::vector<double>>(in.attributes.at(block));
    return Operand{input(codes).reshaped({input(codes).size() / length, length}), input(scale),
                   sides[0], sides[1]};
  };
  const Operand x = operand("x", "x_scale", "x_block");
  const Operand w = operand("w", "w_scale", "block");
  Fusion fusion;
  if (x.scale.size() == 1 && w.scale.size() == 1) {
    fusion.x_scales = {x.scale.copy(DType::kF32)};
    fusion.y_scales = {w.scale.copy(DType::kF32)};
  } else if (x.spans_rows() && w.spans_rows()) {
    fusion.x_scales = x.by_row();
    fusion.y_scales = w.by_row();
  } else if (x.has_blocks() && w.has_blocks() && (x.height == 1 || w.height == 1)) {
    fusion.x_scales = x.by_block();
    fusion.y_scales = w.by_block();
  } else {
    return {};
  }
  context.operand = DType::kF8E4M3;
  const std::optional<Product> found =
      lt_product(x.codes, w.codes.transposed(), DType::kF32, fusion);
  context.operand = DType::kF32;
  if (!found) return {};
  const DeviceArray out = found->value.reshaped(program.at_order(0).outputs[0].shape);
  return input("bias") ? computed({"a + b"}, {out, input("bias").expanded(out.shape())}) : out;
}

}  // namespace opcheck::cuda
