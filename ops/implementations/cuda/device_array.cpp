#include "ops/implementations/cuda/device_array.h"

#include "embedded/ops/implementations/cuda/text/arguments.h.h"
#include "embedded/ops/implementations/cuda/text/kernel.cuh.h"
#include "embedded/ops/implementations/matrix/gelu.h.h"
#include "ops/support/text.h"

namespace opcheck::cuda {
namespace {

static_assert(kMostAxes == kMaxRank);

std::string kernel_text(const std::string& step, DType working) {
  return cat("#define OPCHECK_KERNEL_TEXT\n#define OPCHECK_STEP ", step,
             "\nusing T = ", working == DType::kF64 ? "double" : "float", ";\n",
             embedded::arguments_h, embedded::gelu_h, embedded::kernel_cuh);
}

// An operand with one axis more than the result is folded along that last axis.
void launch(const DeviceArray& result, const Step& step, std::vector<DeviceArray> operands,
            int64_t length, const DeviceArray& lines = {}) {
  if (result.size() == 0) return;
  const size_t rank = result.shape().size();
  KernelArguments arguments{.count = result.size(),
                            .length = length,
                            .rank = static_cast<int>(rank),
                            .start = step.start,
                            .number = step.number};
  std::ranges::copy(result.shape(), arguments.shape);
  operands.insert(operands.begin(), result);
  operands.resize(kOperands - 1);
  operands.push_back(lines);
  for (size_t i = 0; i < operands.size(); ++i) {
    const DeviceArray& x = operands[i];
    if (!x) continue;
    const Format& format = format_of(x.dtype());
    KernelOperand& operand = arguments.operands[i];
    operand = {x.data(),
               {},
               x.shape().size() > rank ? x.strides().back() : 0,
               x.shape().size() > rank ? x.shape().back() : 1,
               static_cast<int>(byte_size(x.dtype())),
               bit_size(x.dtype()),
               is_float(x.dtype()),
               format.fraction_bits,
               format.min_exponent,
               format.has_infinity,
               format.has_nan,
               !is_unsigned(x.dtype())};
    std::copy_n(x.strides().begin(), rank, operand.strides);
  }
  // f32 has too few digits for the places in a line.
  const DType working = lines ? DType::kF64 : result.context().working;
  result.context().gpu.launch(kernel_text(step.text, working), arguments);
}

// One axis at a time.
DeviceArray fold(DeviceArray x, Axes axes, const Step& step) {
  for (size_t axis = x.shape().size(); axis-- > 0;) {
    if (!has_axis(axes, axis) || x.shape()[axis] == 1) continue;
    x = folded(step, {x.permuted(order_with_last(x.shape().size(), static_cast<int64_t>(axis)))})
            .reshaped(collapsed(x.shape(), axis_bit(axis)));
  }
  return x;
}

}  // namespace

DeviceArray::DeviceArray(Context& context, const Shape& shape, DType dtype)
    : context_(&context),
      owned_(context.gpu.allocate(std::max<int64_t>(element_count(shape), 1) * byte_size(dtype))) {
  view_ = {owned_.get(), dtype, shape, dense_strides(shape)};
}

DeviceArray DeviceArray::view(Shape shape, Shape strides) const {
  DeviceArray result = *this;
  result.view_.shape = std::move(shape);
  result.view_.strides = std::move(strides);
  return result;
}

DeviceArray DeviceArray::copy(DType dtype) const {
  DeviceArray result(context(), shape(), dtype);
  compute_into(result, {"a"}, {*this});
  return result;
}

DeviceArray DeviceArray::as(DType dtype, const Shape& shape) const {
  DeviceArray result = view(shape, dense_strides(shape));
  result.view_.dtype = dtype;
  return result;
}

DeviceArray DeviceArray::reshaped(const Shape& to) const {
  const std::optional<Shape> steps = reshaped_strides(shape(), strides(), to);
  return steps ? view(to, *steps) : copy(dtype()).view(to, dense_strides(to));
}

DeviceArray DeviceArray::permuted(const Shape& order) const {
  return view(reordered(shape(), order), reordered(strides(), order));
}

DeviceArray DeviceArray::expanded(const Shape& to) const {
  return view(to, expanded_strides(shape(), strides(), to));
}

DeviceArray DeviceArray::sliced(const Slice& slice) const {
  DeviceArray result = *this;
  result.view_.shape[slice.axis] = slice.count;
  result.view_.strides[slice.axis] *= slice.step;
  if (result.size() > 0)
    result.view_.data += slice.start * strides()[slice.axis] * byte_size(dtype());
  return result;
}

void compute_into(const DeviceArray& result, const Step& step,
                  const std::vector<DeviceArray>& operands) {
  launch(result, step, operands, 1);
}

DeviceArray computed(const Step& step, const std::vector<DeviceArray>& operands, DType dtype) {
  Context& context = operands.front().context();
  DeviceArray result(context, operands.front().shape(),
                     dtype == DType::kF64 ? context.working : dtype);
  compute_into(result, step, operands);
  return result;
}

DeviceArray constant(Context& context, const Shape& shape, double value) {
  const DeviceArray scalar(context, Shape{}, context.working);
  compute_into(scalar, {"number", value}, {});
  return scalar.expanded(shape);
}

DeviceArray bytes_of(const DeviceArray& x, DType dtype) {
  const int64_t count = bytes_for(dtype, x.size());
  if (!is_packed(dtype)) return x.copy(dtype).as(DType::kU8, {count});
  const DeviceArray codes(x.context(), {2 * count}, DType::kU8);
  compute_into(codes.as(dtype, x.shape()), {"a"}, {x});
  return computed({"T((int(a) & 15) | (int(b) & 15) << 4)"},
                  {codes.sliced({0, 0, 2, count}), codes.sliced({0, 1, 2, count})}, DType::kU8);
}

DeviceArray from_bytes(const DeviceArray& bytes, DType dtype, const Shape& shape) {
  if (!is_packed(dtype)) return bytes.as(dtype, shape);
  return computed({"T(int(a) >> (index % 2 * 4))"},
                  {bytes.reshaped({bytes.size(), 1}).expanded({bytes.size(), 2})}, DType::kU8)
      .as(dtype, shape);
}

DeviceArray uploaded(Context& context, const Values& values) {
  DeviceArray result(context, values.shape(), DType::kF64);
  context.gpu.copy(result.data(), values.data(), values.size() * sizeof(double));
  return result;
}

DeviceArray folded(const Step& step, const std::vector<DeviceArray>& operands) {
  const Shape& shape = operands[0].shape();
  Context& context = operands[0].context();
  DeviceArray totals(context, Shape(shape.begin(), shape.end() - 1), context.working);
  launch(totals, step, operands, shape.back());
  return totals;
}

void walk_lines(const DeviceArray& target, int64_t axis, const Step& step,
                std::vector<DeviceArray> operands) {
  const Shape order = order_with_last(target.shape().size(), axis);
  for (DeviceArray& x : operands) x = x.permuted(order);
  const Shape& shape = operands[0].shape();
  const DeviceArray totals(target.context(), Shape(shape.begin(), shape.end() - 1), DType::kF64);
  launch(totals, step, operands, shape.back(), target.permuted(order));
}

DeviceArray gathered(const DeviceArray& x, const DeviceArray& places, int64_t axis) {
  DeviceArray result(x.context(), places.shape(), x.context().working);
  Shape strides = joined(x.strides(), {x.strides()[axis]});
  strides[axis] = 0;
  launch(result, {"get(a)"}, {places}, 1,
         {x.context(), {x.data(), x.dtype(), joined(places.shape(), {x.shape()[axis]}), strides}});
  return result;
}

DeviceArray sum_over(const DeviceArray& x, Axes axes) { return fold(x, axes, {"total + a"}); }

DeviceArray max_over(const DeviceArray& x, Axes axes) {
  return fold(x, axes, {.text = "total > a || total != total ? total : a", .start = -kInfinity});
}

DeviceArray plain_product(const DeviceArray& a, const DeviceArray& b) {
  const Shape shape{a.shape()[0], a.shape()[1], b.shape()[2]};
  const int64_t length = a.shape()[2];
  // Views of [B, M, N, K], which may have more elements than any tensor can.
  const auto terms = [&](const DeviceArray& x, const Shape& strides) {
    return DeviceArray(x.context(), {x.data(), x.dtype(), joined(shape, {length}), strides});
  };
  const Shape& left = a.strides();
  const Shape& right = b.strides();
  DeviceArray result(a.context(), shape, a.context().working);
  launch(result, {"total + a * b"},
         {terms(a, {left[0], left[1], 0, left[2]}), terms(b, {right[0], 0, right[2], right[1]})},
         length);
  return result;
}

}  // namespace opcheck::cuda
