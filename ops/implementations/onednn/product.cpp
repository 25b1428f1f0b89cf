#include "ops/implementations/onednn/product.h"

#include <algorithm>
#include <numeric>

namespace opcheck::onednn {
namespace {

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

void execute(const dnnl::primitive& primitive,
             const std::unordered_map<int, dnnl::memory>& arguments) {
  dnnl::stream stream(engine());
  primitive.execute(stream, arguments);
  stream.wait();
}

Dims dense_strides(const Dims& shape) {
  Dims strides(shape.size(), 1);
  for (size_t i = shape.size(); i-- > 1;)
    strides[i - 1] = strides[i] * std::max<int64_t>(shape[i], 1);
  return strides;
}

Type type_of(const opcheck_tensor& tensor) {
  if (holds<float>(tensor)) return Type::f32;
  if (!holds<BFloat16>(tensor)) throw Unsupported("the onednn plug-in has f32 and bf16 only");
  const auto wanted = static_cast<unsigned>(dnnl::cpu_isa::avx512_core);
  if ((static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) != wanted) {
    throw Unsupported("this processor has no bf16 support in oneDNN, which needs AVX-512");
  }
  return Type::bf16;
}

void append(dnnl::post_ops& steps, dnnl::algorithm function, float alpha) {
#if DNNL_VERSION_MAJOR < 3
  steps.append_eltwise(1, function, alpha, 0);
#else
  steps.append_eltwise(function, alpha, 0);
#endif
}

// matmul takes rows or columns that are contiguous, and batches that are dense.
Tensor operand(const Tensor& x) {
  const bool is_plain = x.strides == dense_strides(x.shape) ||
                        x.transposed().strides == dense_strides(x.transposed().shape);
  const bool is_thin = x.shape.back() == 1 || x.shape.end()[-2] == 1;
  return is_plain && !is_thin ? x : x.reshaped(x.shape);
}

}  // namespace

Tensor::Tensor(const opcheck_tensor& tensor)
    : data(tensor.data),
      type(type_of(tensor)),
      shape(tensor.shape, tensor.shape + tensor.ndim),
      strides(tensor.strides, tensor.strides + tensor.ndim) {
  if (shape.empty()) shape = strides = {1};
  require(size() == 0 || std::ranges::count(strides, 0) == 0, "strides that are not zero");
}

Tensor::Tensor(Dims shape, Type type)
    : type(type), shape(std::move(shape)), strides(dense_strides(this->shape)) {
  owned = std::make_shared<std::vector<float>>(size() + 1);
  data = owned->data();
}

int64_t Tensor::size() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

Tensor Tensor::transposed(bool swap) const {
  Tensor result = *this;
  if (!swap || shape.size() < 2) return result;
  std::swap(result.shape.back(), result.shape.end()[-2]);
  std::swap(result.strides.back(), result.strides.end()[-2]);
  return result;
}

Tensor Tensor::as(Type wanted) const {
  if (wanted == type && strides == dense_strides(shape)) return *this;
  Tensor result(shape, wanted);
  copy(*this, result);
  return result;
}

Tensor Tensor::reshaped(const Dims& to) const {
  Tensor result = as(type);
  result.shape = to;
  result.strides = dense_strides(to);
  return result;
}

dnnl::memory Tensor::memory() const { return {{shape, type, strides}, engine(), data}; }

void copy(const Tensor& from, const Tensor& to) {
  if (to.size() == 0) return;
  const dnnl::memory source = from.memory();
  const dnnl::memory target = to.memory();
  execute(dnnl::reorder(source, target), {{DNNL_ARG_FROM, source}, {DNNL_ARG_TO, target}});
}

Tensor product(const Tensor& a, const Tensor& b, Type type, const Epilogue& epilogue) {
  Dims shape = a.shape;
  for (size_t i = 0; i + 2 < shape.size(); ++i)
    shape[i] = a.shape[i] == 1 ? b.shape[i] : a.shape[i];
  shape.back() = b.shape.back();
  Tensor result(shape, type);
  if (result.size() == 0) return result;
  // oneDNN does nothing at all for an empty sum, so that gets one term of zero.
  if (a.size() == 0) {
    Dims column = shape;
    Dims row = shape;
    column.back() = row.end()[-2] = 1;
    return product({column, a.type}, {row, a.type}, type, epilogue);
  }
  const Tensor left = operand(a);
  const Tensor right = operand(b);
  std::unordered_map<int, dnnl::memory> arguments{{DNNL_ARG_SRC, left.memory()},
                                                  {DNNL_ARG_WEIGHTS, right.memory()},
                                                  {DNNL_ARG_DST, result.memory()}};
  dnnl::post_ops steps;
  if (epilogue.alpha != 1) append(steps, dnnl::algorithm::eltwise_linear, epilogue.alpha);
  if (epilogue.addend) {
    const dnnl::memory addend = epilogue.addend->memory();
    arguments[DNNL_ARG_ATTR_MULTIPLE_POST_OP(steps.len()) | DNNL_ARG_SRC_1] = addend;
    steps.append_binary(dnnl::algorithm::binary_add, addend.get_desc());
  }
  if (epilogue.activation) append(steps, *epilogue.activation, 0);
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(steps);
  const auto described = [&](int argument) { return arguments[argument].get_desc(); };
#if DNNL_VERSION_MAJOR < 3
  const dnnl::matmul::primitive_desc plan(
      {described(DNNL_ARG_SRC), described(DNNL_ARG_WEIGHTS), described(DNNL_ARG_DST)}, attributes,
      engine());
#else
  const dnnl::matmul::primitive_desc plan(engine(), described(DNNL_ARG_SRC),
                                          described(DNNL_ARG_WEIGHTS), described(DNNL_ARG_DST),
                                          attributes);
#endif
  execute(dnnl::matmul(plan), arguments);
  return result;
}

Tensor activation_backward(dnnl::algorithm activation, const Tensor& z, const Tensor& cotangent) {
  Tensor result(z.shape, Type::f32);
  if (result.size() == 0) return result;
  const Tensor wide = cotangent.as(Type::f32);
  const dnnl::memory::desc all = z.memory().get_desc();
  const auto training = dnnl::prop_kind::forward_training;
#if DNNL_VERSION_MAJOR < 3
  const dnnl::eltwise_forward::primitive_desc forward({training, activation, all}, engine());
  const dnnl::eltwise_backward::primitive_desc plan({activation, all, all}, engine(), forward);
#else
  const dnnl::eltwise_forward::primitive_desc forward(engine(), training, activation, all, all, 0.F,
                                                      0.F);
  const dnnl::eltwise_backward::primitive_desc plan(engine(), activation, all, all, all, 0.F, 0.F,
                                                    forward);
#endif
  execute(dnnl::eltwise_backward(plan), {{DNNL_ARG_SRC, z.memory()},
                                         {DNNL_ARG_DIFF_DST, wide.memory()},
                                         {DNNL_ARG_DIFF_SRC, result.memory()}});
  return result;
}

// Each axis is summed by a product with a row of ones.
Tensor sum_to(const Tensor& x, const Dims& shape, float scale) {
  Tensor total = x.as(Type::f32);
  const auto weigh = [&](int64_t outer, int64_t length, int64_t inner, float weight) {
    const Tensor row({1, 1, length}, Type::f32);
    std::ranges::fill(*row.owned, weight);
    return product(row, total.reshaped({outer, length, inner}), Type::f32);
  };
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (total.shape[axis] == shape[axis]) continue;
    Dims next = total.shape;
    const auto at = next.begin() + static_cast<int64_t>(axis);
    const int64_t length = std::exchange(*at, 1);
    total = weigh(std::accumulate(next.begin(), at, int64_t{1}, std::multiplies()), length,
                  std::accumulate(at, next.end(), int64_t{1}, std::multiplies()), 1)
                .reshaped(next);
  }
  return scale == 1 ? total : weigh(1, 1, total.size(), scale).reshaped(shape);
}

}  // namespace opcheck::onednn
