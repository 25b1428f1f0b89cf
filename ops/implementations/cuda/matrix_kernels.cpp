// Orders 0 and 1 use fused epilogues where cuBLASLt has them. All else follows the plain formulas.
#include "ops/implementations/cuda/kernels.h"
#include "ops/implementations/cuda/product.h"
#include "ops/implementations/matrix/derivatives.h"
#include "ops/support/text.h"

namespace opcheck::cuda {

// The formulas find these by their arguments' namespace, which an unnamed one would hide.
static DeviceArray add(const DeviceArray& a, const DeviceArray& b) {
  return computed({"a + b"}, {a, b});
}

static DeviceArray multiply(const DeviceArray& a, const DeviceArray& b) {
  return computed({"a * b"}, {a, b});
}

static DeviceArray constant_beside(const DeviceArray& other, const Shape& shape, double value) {
  return constant(other.context(), shape, value);
}

static DeviceArray arranged(const DeviceArray& a) { return a; }

static DeviceArray sum_to(const DeviceArray& x, const Shape& shape) {
  return sum_over(x, broadcast_axes(shape, x.shape())).reshaped(shape);
}

static DeviceArray rounded(const DeviceArray& x, const Format& format) {
  return format == kF64 ? x : x.copy(parse_dtype(format.name).value_or(x.dtype()));
}

static DeviceArray activated(const DeviceArray& z, const std::string& name, int n) {
  if (name == "relu") return computed({n == 0 ? "a < 0 ? 0 : a" : "a > 0"}, {z});
  return computed({cat("matrix::", name == "gelu" ? "gelu_tanh" : name, "(a, int(number))"),
                   static_cast<double>(n)},
                  {z});
}

namespace {

using enum LtEpilogue;
using Results = std::optional<std::vector<DeviceArray>>;

class FusedKernels {
 public:
  FusedKernels(const Program& program, const std::vector<DeviceArray>& inputs)
      : program_(program),
        geometry_(matrix_geometry(program)),
        inputs_(inputs),
        context_(inputs[0].context()),
        x_(geometry_.batched(inputs[0].permuted(geometry_.x.order), geometry_.x)),
        y_(geometry_.batched(inputs[1].permuted(geometry_.y.order), geometry_.y)) {
    if (program.at_order(0).inputs.size() < 3 || !inputs[2] || geometry_.beta == 0) return;
    c_ = inputs[2];
    const int64_t columns = geometry_.product.back();
    if (geometry_.beta == 1 && c_.size() == columns && !c_.shape().empty() &&
        c_.shape().back() == columns)
      bias_ = c_.reshaped({columns});
  }

  Results forward() const {
    const Slot& out = program_.at_order(0).outputs[0];
    const std::string& name = geometry_.activation;
    // cuBLASLt's GELU may use tanh.approx, which errs by more than f32 does.
    const bool fuses_gelu =
        name == "gelu" && (byte_size(out.dtype) == 2 || context_.settings.fast_functions);
    const bool is_whole =
        name == "none" || (bias_ && ((name == "relu" && are_finite()) || fuses_gelu));
    const DType dtype =
        is_whole && can_write(context_, out.dtype) ? out.dtype : sum_dtype(context_);
    if (c_ && !format_of(dtype).holds(format_of(c_.dtype()))) return std::nullopt;
    Fusion fusion{.alpha = geometry_.alpha, .bias = bias_};
    if (bias_) {
      fusion.epilogue =
          !is_whole || name == "none" ? kBias : (name == "relu" ? kReluBias : kGeluBias);
    } else if (c_) {
      fusion.beta = geometry_.beta;
      fusion.c = c_.expanded(geometry_.out);
    }
    const std::optional<Product> found = lt_product(x_, y_, dtype, fusion);
    if (!found) return std::nullopt;
    return {{(is_whole ? found->value : activated(found->value, name, 0)).reshaped(out.shape)}};
  }

  // The bias's gradient comes out of the product that gives y's.
  Results backward() const {
    const std::vector<Slot>& slots = program_.at_order(1).outputs;
    const DType dtype = context_.operand;
    // Under TF32 it is not documented whether that sum sees the rounded operand.
    if (!bias_ || context_.settings.tf32) return std::nullopt;
    if (geometry_.activation == "relu" && !are_finite()) return std::nullopt;
    if (std::set{dtype, bias_.dtype(), inputs_[3].dtype(), slots[1].dtype, slots[2].dtype}.size() >
        1)
      return std::nullopt;
    DeviceArray g = inputs_[3].reshaped(geometry_.product);
    if (const std::string& name = geometry_.activation; name != "none") {
      const auto again = lt_product(
          x_, y_, dtype, {.epilogue = name == "relu" ? kReluAuxBias : kGeluAuxBias, .bias = bias_});
      if (!again) return std::nullopt;
      g = multiply(g, name == "relu" ? again->aux : activated(again->aux, name, 1));
    }
    const auto dy = std::ranges::is_sorted(geometry_.y.order)
                        ? lt_product(x_.transposed(), g, dtype, {geometry_.alpha, 0, {}, kBgradA})
                        : lt_product(g.transposed(), x_, dtype, {geometry_.alpha, 0, {}, kBgradB});
    if (!dy) return std::nullopt;
    const Shape& order = geometry_.x.order;
    const DeviceArray dx = product(g, y_.transposed(), geometry_.alpha)
                               .reshaped(reordered(geometry_.x.stored, order))
                               .permuted(inverse_order(order));
    return {{dx, dy->value, dy->bias_gradient.reshaped(c_.shape())}};
  }

 private:
  // cuBLASLt's ReLU may turn NaN into 0, so it is fused only where the operands can give none.
  bool are_finite() const {
    return std::ranges::all_of(std::span(inputs_).first(3), [this](const DeviceArray& x) {
      if (x.size() == 0) return true;
      const DeviceArray flag =
          sum_over(computed({"a - a"}, {x}), all_axes(x.shape())).copy(DType::kF32);
      float total = 0;
      context_.gpu.copy(&total, flag.data(), sizeof total);
      context_.gpu.wait();
      return total == 0;
    });
  }

  const Program& program_;
  MatrixGeometry geometry_;
  const std::vector<DeviceArray>& inputs_;
  Context& context_;
  DeviceArray x_;
  DeviceArray y_;
  DeviceArray c_;
  DeviceArray bias_;  // c, if it is one row that is added as it is
};

}  // namespace

std::vector<DeviceArray> matrix_kernel(const Program& program, const Call& call,
                                       const std::vector<DeviceArray>& inputs) {
  const int order = call.order;
  Context& context = inputs[0].context();
  const DType dtype = program.signature().dtype;
  const bool is_uniform = inputs[0].dtype() == dtype && inputs[1].dtype() == dtype;
  context.operand = is_uniform && (!is_minifloat(dtype) || (order == 0 && is_fp8(dtype)))
                        ? dtype
                        : context.working;
  if (order <= 1 && context.settings.mode == Mode::kFused) {
    const FusedKernels fused(program, inputs);
    if (Results results = order == 0 ? fused.forward() : fused.backward())
      return std::move(*results);
  }
  return matrix::Derivatives<DeviceArray>::of(program, call, inputs,
                                              format_of(context.settings.step_dtype(program)));
}

}  // namespace opcheck::cuda
