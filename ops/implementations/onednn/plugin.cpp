// The five matrix ops and their gradients on oneDNN. It is a plug-in like any user's.
#include <map>
#include <numeric>

#include "ops/implementations/onednn/product.h"

namespace opcheck::onednn {
namespace {

// Every op is out = activation(alpha x y + beta c), on batches of matrices.
struct Problem {
  Dims x;  // as stored, but reshaped to matrices
  Dims y;
  bool trans_x = false;
  bool trans_y = false;
  float alpha = 1;
  float beta = 1;
  std::optional<dnnl::algorithm> activation;
};

Dims shape_of(const opcheck_tensor& tensor) { return {tensor.shape, tensor.shape + tensor.ndim}; }

Dims flattened(const Dims& shape, double row_axes) {
  const auto split = shape.begin() + static_cast<int64_t>(row_axes);
  return {std::accumulate(shape.begin(), split, int64_t{1}, std::multiplies()),
          std::accumulate(split, shape.end(), int64_t{1}, std::multiplies())};
}

Dims padded(Dims shape, size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

Problem matmul(const KernelCall& call) {
  Problem p{shape_of(call.inputs[0]), shape_of(call.inputs[1])};
  p.trans_x = p.x.size() > 1 && call.flag("trans_x");
  p.trans_y = p.y.size() > 1 && call.flag("trans_y");
  if (p.y.size() == 1) p.y.push_back(1);
  const size_t rank = std::max(p.x.size(), p.y.size());
  p.x = padded(p.x, rank);
  p.y = padded(p.y, rank);
  return p;
}

Problem mul(const KernelCall& call) {
  return {flattened(shape_of(call.inputs[0]), call.number("x_num_col_dims")),
          flattened(shape_of(call.inputs[1]), call.number("y_num_col_dims"))};
}

Problem linear(const KernelCall& call) {
  return {flattened(shape_of(call.inputs[0]), call.inputs[0].ndim - 1), shape_of(call.inputs[1]),
          false, call.flag("trans_w")};
}

Problem fused_gemm_epilogue(const KernelCall& call) {
  const std::map<std::string, dnnl::algorithm> activations{
      {"relu", dnnl::algorithm::eltwise_relu},
      {"gelu", dnnl::algorithm::eltwise_gelu_tanh},
      {"gelu_erf", dnnl::algorithm::eltwise_gelu_erf}};
  const bool turned = call.flag("trans_x");
  Problem p{flattened(shape_of(call.inputs[0]), turned ? 1 : call.inputs[0].ndim - 1),
            shape_of(call.inputs[1]), turned, call.flag("trans_y")};
  if (call.text("activation") != "none") p.activation = activations.at(call.text("activation"));
  return p;
}

Problem gemm(const KernelCall& call) {
  return {shape_of(call.inputs[0]),
          shape_of(call.inputs[1]),
          call.flag("trans_a"),
          call.flag("trans_b"),
          static_cast<float>(call.number("alpha")),
          static_cast<float>(call.number("beta"))};
}

void give(const Tensor& value, const opcheck_tensor& output) {
  const Tensor target(output);
  copy(value.reshaped(target.shape), target);
}

void run(const KernelCall& call, const Problem& p) {
  const Tensor x = Tensor(call.inputs[0]).reshaped(p.x).transposed(p.trans_x);
  const Tensor y = Tensor(call.inputs[1]).reshaped(p.y).transposed(p.trans_y);
  require(x.type == y.type, "operands of one dtype");
  const int arity = call.n_inputs - call.order;
  Dims c_shape;
  Epilogue epilogue{.alpha = p.alpha};
  if (arity > 2 && call.inputs[2].data != nullptr) {
    const Tensor c(call.inputs[2]);
    c_shape = flattened(c.shape, static_cast<double>(c.shape.size() - 1));
    require(c_shape[0] == 1 || c_shape[0] == x.shape[0], "a bias for one row or for all");
    if (p.beta != 0) epilogue.addend = sum_to(c.reshaped(c_shape), c_shape, p.beta);
  }
  if (call.order == 0) {
    epilogue.activation = p.activation;
    return give(product(x, y, Tensor(call.outputs[0]).type, epilogue), call.outputs[0]);
  }
  Dims shape = x.shape;
  for (size_t i = 0; i + 2 < shape.size(); ++i) shape[i] = shape[i] == 1 ? y.shape[i] : shape[i];
  shape.back() = y.shape.back();
  Tensor g = Tensor(call.inputs[arity]).reshaped(shape);
  if (p.activation) g = activation_backward(*p.activation, product(x, y, Type::f32, epilogue), g);
  const auto gradient = [&](const Tensor& a, const Tensor& b, const Tensor& like) {
    const Type type = a.type == b.type ? a.type : Type::f32;
    const auto has_step_dtypes = [type](const Tensor& t) {
      return t.type == type ? t : t.as(type);
    };
    return sum_to(product(has_step_dtypes(a), has_step_dtypes(b), Type::f32, {.alpha = p.alpha}),
                  like.shape);
  };
  // A product of two bf16 operands is the path that training takes.
  const Tensor narrow =
      g.type == x.type || Tensor(call.inputs[arity]).type != x.type ? g : g.as(x.type);
  if (call.outputs[0].data != nullptr)
    give(gradient(narrow, y.transposed(), x).transposed(p.trans_x), call.outputs[0]);
  if (call.outputs[1].data != nullptr)
    give(gradient(x.transposed(), narrow, y).transposed(p.trans_y), call.outputs[1]);
  if (arity > 2 && call.outputs[2].data != nullptr)
    give(sum_to(g, c_shape, p.beta), call.outputs[2]);
}

int guarded(const opcheck_call* raw, Problem (*describe)(const KernelCall&)) {
  return dispatch(raw, [describe](auto, const KernelCall& call) {
    try {
      run(call, describe(call));
    } catch (const dnnl::error& error) {
      if (error.status == dnnl_unimplemented)
        throw Unsupported(std::string("oneDNN has no kernel for this: ") + error.what());
      throw;
    }
    return OPCHECK_OK;
  });
}

}  // namespace

#define OPCHECK_ONEDNN(op)                                                                \
  OPCHECK_EXPORT int opcheck_##op(const opcheck_call* call) { return guarded(call, op); } \
  OPCHECK_EXPORT int opcheck_##op##_grad(const opcheck_call* call) { return guarded(call, op); }

OPCHECK_ONEDNN(matmul)
OPCHECK_ONEDNN(mul)
OPCHECK_ONEDNN(linear)
OPCHECK_ONEDNN(fused_gemm_epilogue)
OPCHECK_ONEDNN(gemm)

}  // namespace opcheck::onednn
