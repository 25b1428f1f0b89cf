#include "ops/graph/evaluate.h"

#include <cmath>

namespace opcheck {
namespace {

using enum Primitive;

// y (1 - y) for y = sigmoid(x), without cancellation or overflow.
template <class T>
[[gnu::always_inline]] inline T sigmoid_slope(T x) {
  const T small = std::exp(-std::abs(x));
  return small / ((1 + small) * (1 + small));
}

template <class T>
Array<T> apply_power(const Array<T>& a, T p) {
  if (p == T{0.5}) return map([](T x) { return std::sqrt(x); }, a);
  if (p == T{-0.5}) return map([](T x) { return 1 / std::sqrt(x); }, a);
  if (p == 3) return map([](T x) { return x * x * x; }, a);
  return map([p](T x) { return std::pow(x, p); }, a);
}

template <class T>
Array<T> apply_function(const Node& node, const Array<T>& a) {
  switch (node.primitive) {
    case kExp: return map([](T x) { return std::exp(x); }, a);
    case kExpm1: return map([](T x) { return std::expm1(x); }, a);
    case kLog: return map([](T x) { return std::log(x); }, a);
    case kLog1p: return map([](T x) { return std::log1p(x); }, a);
    case kSin: return map([](T x) { return std::sin(x); }, a);
    case kCos: return map([](T x) { return std::cos(x); }, a);
    case kErf: return map([](T x) { return std::erf(x); }, a);
    case kTanh:
    case kTanhFactor: return map([](T x) { return std::tanh(x); }, a);
    case kTanhSlope: return map([](T x) { return 4 * sigmoid_slope(2 * x); }, a);
    case kSigmoidSlope: return map([](T x) { return sigmoid_slope(x); }, a);
    case kSoftplus:
      return map([](T x) { return (x > 0 ? x : 0) + std::log1p(std::exp(-std::abs(x))); }, a);
    case kSigmoid:
      return map(
          [](T x) {
            const T small = std::exp(-std::abs(x));
            return (x < 0 ? small : 1) / (1 + small);
          },
          a);
    default: return apply_power(a, static_cast<T>(node.number));
  }
}

template <class T>
Array<T> largest_weights(const Array<T>& x, Axes axes) {
  const Array<T> ties =
      map([](T a, T top) { return a == top; }, x, max_over(x, axes).expanded(x.shape()));
  return map([](T tie, T count) { return tie / count; }, ties,
             sum_over(ties, axes).expanded(x.shape()));
}

}  // namespace

template <class T>
Array<T> value_of(const Node& node, const std::vector<Array<T>>& arguments,
                  const std::vector<Array<T>>& inputs) {
  const std::vector<Array<T>>& x = arguments;
  if (is_function(node.primitive)) return apply_function(node, x[0]);
  switch (node.primitive) {
    case kInput: return inputs.at(static_cast<size_t>(node.number));
    case kConstant: return Array<T>::constant({}, static_cast<T>(node.number));
    case kIota: return generate<T>(node.shape, [](int64_t i) { return i; });
    case kNegate: return map([](T a) { return -a; }, x[0]);
    case kAdd: return map([](T a, T b) { return a + b; }, x[0], x[1]);
    case kMultiply: return map([](T a, T b) { return a * b; }, x[0], x[1]);
    case kChain: return map([](T a, T b) { return a == 0 ? 0 : a * b; }, x[0], x[1]);
    case kDivide: return map([](T a, T b) { return a / b; }, x[0], x[1]);
    case kWhere: return map([](T c, T a, T b) { return c != 0 ? a : b; }, x[0], x[1], x[2]);
    case kLess: return map([](T a, T b) { return a < b; }, x[0], x[1]);
    case kLessEqual: return map([](T a, T b) { return a <= b; }, x[0], x[1]);
    case kEqual: return map([](T a, T b) { return a == b; }, x[0], x[1]);
    case kBelow: return map([](T a, T b) { return a < b || std::isnan(b); }, x[0], x[1]);
    case kFloor: return map([](T a) { return std::floor(a); }, x[0]);
    case kLargest: return largest_weights(x[0], node.axes);
    case kExpand: return x[0].expanded(node.shape);
    case kReshape: return x[0].reshaped(node.shape);
    case kPermute: return x[0].permuted(node.order);
    case kSlice: return x[0].sliced(node.slice);
    case kScatter: return scattered(x[0], node.slice, node.shape);
    case kConcat: return concatenated(x, node.slice.axis);
    case kSum: return sum_over(x[0], node.axes);
    case kShift:
    case kMax: return max_over(x[0], node.axes);
    case kContract: return contract(x[0], x[1], node.contraction);
    default:
      ensure(is_alias(node.primitive) || node.primitive == kCast, "a primitive has no value");
      return x[0];
  }
}

template Array<float> value_of(const Node&, const std::vector<Array<float>>&,
                               const std::vector<Array<float>>&);
template Array<double> value_of(const Node&, const std::vector<Array<double>>&,
                                const std::vector<Array<double>>&);

}  // namespace opcheck
