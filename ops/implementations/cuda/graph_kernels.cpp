// A kernel for each primitive.
#include "ops/implementations/cuda/kernels.h"
#include "ops/tensor/algebra.h"

namespace opcheck::cuda {
namespace {

using enum Primitive;

// Empty unless the primitive works element by element.
std::string step_text(const Node& node) {
  static const std::map<Primitive, std::string> steps{
      {kExp, "exp(a)"},
      {kExpm1, "expm1(a)"},
      {kLog, "log(a)"},
      {kLog1p, "log1p(a)"},
      {kSin, "sin(a)"},
      {kCos, "cos(a)"},
      {kErf, "erf(a)"},
      {kTanh, "tanh(a)"},
      {kTanhFactor, "tanh(a)"},
      {kSigmoid, "sigmoid(a)"},
      {kSoftplus, "(a > 0 ? a : 0) + log1p(exp(-fabs(a)))"},
      {kPower,
       "number == T(0.5) ? sqrt(a) : number == T(-0.5) ? 1 / sqrt(a) : number == 3 ? a * a * a : "
       "pow(a, number)"},
      {kTanhSlope, "4 * sigmoid_slope(2 * a)"},
      {kSigmoidSlope, "sigmoid_slope(a)"},
      {kNegate, "-a"},
      {kAdd, "a + b"},
      {kMultiply, "a * b"},
      {kChain, "a == 0 ? 0 : a * b"},
      {kDivide, "a / b"},
      {kWhere, "a != 0 ? b : c"},
      {kLess, "a < b"},
      {kLessEqual, "a <= b"},
      {kEqual, "a == b"},
      {kBelow, "a < b || b != b"},
      {kFloor, "floor(a)"}};
  const auto found = steps.find(node.primitive);
  return found != steps.end() ? found->second : "";
}

// Zeros, with each of `parts` put where the node says.
DeviceArray assembled(Context& context, const Node& node, const std::vector<DeviceArray>& parts) {
  DeviceArray whole = constant(context, node.shape, 0).copy(context.working);
  Slice place = node.slice;
  for (const DeviceArray& part : parts) {
    if (node.primitive == kConcat)
      place.start += std::exchange(place.count, part.shape()[place.axis]);
    compute_into(whole.sliced(place), {"a"}, {part});
  }
  return whole;
}

DeviceArray value_of(Context& context, const Node& node, const std::vector<DeviceArray>& x) {
  switch (node.primitive) {
    case kConstant: return constant(context, {}, node.number);
    case kIota: return computed({"T(index)"}, {constant(context, node.shape, 0)});
    case kCast: return computed({"a"}, x, node.dtype);
    case kLargest: {
      const DeviceArray ties =
          computed({"a == b"}, {x[0], max_over(x[0], node.axes).expanded(node.shape)});
      return computed({"a / b"}, {ties, sum_over(ties, node.axes).expanded(node.shape)});
    }
    case kExpand: return x[0].expanded(node.shape);
    case kReshape: return x[0].reshaped(node.shape);
    case kPermute: return x[0].permuted(node.order);
    case kSlice: return x[0].sliced(node.slice);
    case kScatter:
    case kConcat: return assembled(context, node, x);
    case kSum: return sum_over(x[0], node.axes);
    case kShift:
    case kMax: return max_over(x[0], node.axes);
    case kContract:
      return Stacking(node.contraction, x[0].shape(), x[1].shape())
          .apply(x[0], x[1], plain_product);
    default: ensure(is_alias(node.primitive), "a primitive has no kernel"); return x[0];
  }
}

}  // namespace

std::vector<DeviceArray> execute_graph(Context& context, const Program& program,
                                       std::span<const int> roots,
                                       const std::vector<DeviceArray>& inputs) {
  context.paths.insert("generated kernels");
  const Graph& graph = program.graph();
  return traverse<DeviceArray>(graph, roots, [&](int id, const std::vector<DeviceArray>& x) {
    const Node& node = graph[id];
    if (node.primitive == kInput) return inputs.at(static_cast<size_t>(node.number));
    const DType dtype = rounds(node) ? context.settings.step_dtype(program) : DType::kF64;
    if (const std::string text = step_text(node); !text.empty())
      return computed({text, node.number}, x, dtype);
    const DeviceArray value = value_of(context, node, x);
    return dtype == DType::kF64 ? value : value.copy(dtype);
  });
}

}  // namespace opcheck::cuda
