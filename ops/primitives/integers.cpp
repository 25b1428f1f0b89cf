// Arithmetic on integers, as NumPy does it: exact, and wrapping at the ends of the type.
#include "ops/primitives/parts.h"
#include "ops/tensor/storage.h"

namespace opcheck {
namespace {

// Tensors are held in fp64, which has every integer up to this.
constexpr double kLargestExact = 0x1p53;

void require_exact(const Values& x) {
  if (count_if([](double a) { return is_finite(a) && std::abs(a) >= kLargestExact; }, x) > 0)
    throw UnfitData(
        "an i64 step passes the integer limit of 2^53. Use i32, which wraps, or mask sooner.");
}

// `function` works on 64 bits without a sign, where overflow is defined.
template <class Function>
Values on_integers(const Node& node, const Arrays& x) {
  for (const Values& each : x) require_exact(each);
  const auto wrapped = [unused = 64 - static_cast<int>(std::abs(node.number)),
                        is_signed = node.number > 0](double a, double b) {
    if (!is_finite(a) || !is_finite(b)) return kNaN;
    const uint64_t bits = Function()(static_cast<int64_t>(a), static_cast<int64_t>(b));
    return is_signed ? static_cast<double>(static_cast<int64_t>(bits << unused) >> unused)
                     : static_cast<double>(bits << unused >> unused);
  };
  Values result = map(wrapped, x[0], x[1]);
  require_exact(result);
  return result;
}

// Where no result can wrap, fp64 has it exactly, and its loops vectorise.
template <template <class> class Function>
Values growing_on_integers(const Node& node, const Arrays& x) {
  const auto largest = [](const Values& each) {
    return largest_size(std::identity(), each.front(each.repeated_axes()));
  };
  const double room = std::min(kLargestExact, std::exp2(node.number - 1));
  const double a = largest(x[0]);
  const double b = largest(x[1]);
  if (!(a < room && b < room && Function<double>()(a, b) < room))
    return on_integers<Function<uint64_t>>(node, x);
  // An integer has no negative zero.
  return map(
      [](double p, double q) { return Function<double>()(std::trunc(p), std::trunc(q)) + 0.0; },
      x[0], x[1]);
}

// A node's `number`: the bits of its type, negative if that has no sign.
double width_of(DType dtype) {
  if (dtype == DType::kBool) return 64;
  return is_unsigned(dtype) ? -bit_size(dtype) : bit_size(dtype);
}

void integer_type(const Graph& graph, Node& node) {
  promoted(graph, node);
  if (is_float(node.dtype)) node.dtype = DType::kI64;
  // Nothing computes in 4 bits.
  if (is_packed(node.dtype)) node.dtype = DType::kI8;
  node.number = width_of(node.dtype);
}

// The same, but booleans count as numbers.
void number_type(const Graph& graph, Node& node) {
  integer_type(graph, node);
  if (node.dtype == DType::kBool) node.dtype = DType::kI64;
}

Primitive binary(PrimitiveName name, std::string_view example, void (*type)(const Graph&, Node&),
                 std::string_view cuda, Values (*value)(const Node&, const Arrays&),
                 Degree degree) {
  return {.name = name,
          .example = example,
          .family = Family::kArithmetic,
          .along = kEachElement,
          .type = type,
          .value = value,
          .derivative = Derivative{},
          .error = no_error,
          .cuda = CudaStep{cuda},
          .degree = degree};
}

template <class Function>
Primitive binary(PrimitiveName name, std::string_view example, void (*type)(const Graph&, Node&),
                 std::string_view cuda, Function /*function*/) {
  return binary(name, example, type, cuda, on_integers<Function>, Degree::kCurved);
}

// With the sign of the divisor. NumPy gives 0 for a divisor of 0.
int64_t remainder_of(int64_t a, int64_t b) { return b == 0 ? 0 : ((a % b) + b) % b; }

}  // namespace

Primitives integer_primitives() {
  return {
      binary("integer_add", "x * (p + 2147483646)", number_type, "wrap(bits(a) + bits(b), number)",
             growing_on_integers<std::plus>, Degree::kLinear),
      binary("integer_multiply", "x * (p * 1103515245)", integer_type,
             "wrap(bits(a) * bits(b), number)", growing_on_integers<std::multiplies>,
             Degree::kProduct),
      binary("floor_divide", "x * ((p - 5) // 3)", number_type,
             "b == 0 ? 0 : wrap(bits((a - remainder_of(a, b)) / b), number)",
             [](int64_t a, int64_t b) { return b == 0 ? 0 : (a - remainder_of(a, b)) / b; }),
      binary("remainder", "x * ((p - 5) % 3)", number_type, "b == 0 ? 0 : remainder_of(a, b)",
             [](int64_t a, int64_t b) { return remainder_of(a, b); }),
      binary("bitwise_and", "x * (p & 2)", integer_type, "wrap(bits(a) & bits(b), number)",
             std::bit_and()),
      binary("bitwise_or", "x * (p | 2)", integer_type, "wrap(bits(a) | bits(b), number)",
             std::bit_or()),
      binary("bitwise_xor", "x * (~p ^ 5)", integer_type, "wrap(bits(a) ^ bits(b), number)",
             std::bit_xor()),
      // Counts outside the type's bits shift everything out.
      binary("left_shift", "x * (p << 30)", number_type,
             "bits(b) < 64 ? wrap(bits(a) << bits(b), number) : 0",
             [](uint64_t a, uint64_t b) { return b < 64 ? a << b : 0; }),
      binary("right_shift", "x * (-77 >> p)", number_type,
             "floor(ldexp(a, bits(b) < 63 ? -int(b) : -63))",
             [](int64_t a, uint64_t b) { return a >> std::min<uint64_t>(b, 63); }),
      // The bits of the dtype `number`, read as `dtype`.
      {.name = "bitcast",
       .example = "x * view(cast(p[:, :2] * 37, u8), f4e2m1) * view(cast(p + 126, u8), f8e8m0)",
       .family = Family::kArithmetic,
       .along = kByPosition,
       .type = [](const Graph&, Node& node) { node.discrete = !is_float(node.dtype); },
       .value =
           [](const Node& node, const Arrays& x) {
             Values y =
                 reinterpreted(x[0], static_cast<DType>(node.number), node.dtype, node.shape);
             if (node.discrete) require_exact(y);
             return y;
           },
       .derivative = Derivative{},
       .error = no_error,
       .cuda = CudaStep{.run =
                            [](cuda::Context&, const Node& node, const DeviceArrays& x) {
                              const auto from = static_cast<DType>(node.number);
                              return cuda::from_bytes(cuda::bytes_of(x[0], from), node.dtype,
                                                      node.shape);
                            }}},
      // A whole number, as the integer type `dtype`.
      {.name = "to_integer",
       .example = "x * cast(cast(p, i64) * 3000000000, i32)",
       .family = Family::kArithmetic,
       .along = kEachElement,
       .type =
           [](const Graph& graph, Node& node) {
             node.shape = graph[node.arguments[0]].shape;
             node.discrete = true;
             node.number = width_of(node.dtype);
           },
       .value =
           [](const Node& node, const Arrays& x) {
             const double span = std::exp2(std::abs(node.number));
             const double half = node.number > 0 ? 0.5 : 0;
             return map([=](double a) { return a - (span * std::floor((a / span) + half)); }, x[0]);
           },
       .derivative = Derivative{},
       .error = no_error,
       .cuda = CudaStep{"wrap(bits(a), number)"}},
  };
}

}  // namespace opcheck
