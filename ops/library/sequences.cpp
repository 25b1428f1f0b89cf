// Ops on sequences.
#include "ops/graph/indexing.h"
#include "ops/graph/windows.h"
#include "ops/library/library.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

std::vector<Expr> define_cumsum(const Arguments& in) {
  return {cumsum(in["x"], in.axis("axis", in["x"]))};
}

// h[t] = a[t] h[t - 1] + x[t], from h[-1] = initial, or 0.
std::vector<Expr> define_linear_recurrence(const Arguments& in) {
  const Expr x = in["x"];
  const int64_t time = in.axis("axis", x);
  const Shape step = collapsed(x.shape(), axis_bit(time));
  Shape state = x.shape();
  state.erase(state.begin() + time);
  require_shape(in, "a", x.shape(), "like x");
  require_shape(in, "initial", state, "like x without its time axis");
  // A longer one would pass the graph's limit with its first derivative, and be slow to say so.
  constexpr int64_t kLongest = 65'536;
  if (x.size(time) > kLongest) {
    throw ArgumentError("x", cat("linear_recurrence takes ", kLongest, " steps at most, but x has ",
                                 x.size(time), "."));
  }
  if (x.size(time) == 0) return {x};
  std::optional<Expr> h = in.optional("initial");
  std::vector<Expr> states;
  states.reserve(x.size(time));
  for (int64_t t = 0; t < x.size(time); ++t) {
    const Slice now{time, t, 1, 1};
    h = h ? slice(in["a"], now) * reshape(*h, step) + slice(x, now) : slice(x, now);
    states.push_back(*h);
  }
  return {concat(states, time)};
}

std::optional<Fill> fill_gates(const std::string& name, const Arguments& /*in*/) {
  // 1/64 from either end, so that no gate rounds to 0 or 1 in bf16.
  return name == "a" ? Fill{Fill::Kind::kUniform, 1.0 / 64, 63.0 / 64} : Fill{};
}

// out[t] = activation(bias + the sum over j of weight[j] x[t - (width - 1) + j]), in each channel.
std::vector<Expr> define_causal_conv1d(const Arguments& in) {
  const Expr x = in["x"];
  const Expr weight = in["weight"];
  if (x.rank() != 3 || weight.rank() != 2 || weight.size(0) != x.size(1) ||
      element_count(weight.shape()) == 0) {
    throw ArgumentError(x.rank() != 3 ? "x" : "weight",
                        cat("x must be [batch, channels, time] and weight [channels, width], not "
                            "empty, but they are ",
                            shape_text(x.shape()), " and ", shape_text(weight.shape()), "."));
  }
  const int64_t channels = weight.size(0);
  const int64_t width = weight.size(1);
  const Expr sums =
      convolve(x, reshape(weight, {channels, 1, width}), x.shape(),
               {.groups = channels, .stride = {1}, .dilation = {1}, .padding = {width - 1}});
  const std::optional<Expr> bias = per_channel(in, "bias", x.shape());
  const Expr z = bias ? sums + *bias : sums;
  return {in.word("activation") == "silu" ? silu(z) : z};
}

// Each pair (a, b) of x becomes (a cos - b sin, a sin + b cos). Elements past the pairs stay.
std::vector<Expr> define_rope(const Arguments& in) {
  const Expr x = in["x"];
  const Expr cos = in["cos"];
  const Expr sin = in["sin"];
  if (x.rank() == 0 || cos.rank() == 0 || cos.size(-1) == 0 || 2 * cos.size(-1) > x.size(-1)) {
    throw ArgumentError("cos",
                        cat("x must be [..., D] and cos [..., pairs], with 1 to D / 2 pairs, "
                            "but they are ",
                            shape_text(x.shape()), " and ", shape_text(cos.shape()), "."));
  }
  require_shape(in, "sin", cos.shape(), "like cos");
  const int64_t last = x.rank() - 1;
  const int64_t pairs = cos.size(-1);
  const bool interleaved = in.flag("interleaved");
  const int64_t step = interleaved ? 2 : 1;
  const Expr a = slice(x, {last, 0, step, pairs});
  const Expr b = slice(x, {last, interleaved ? 1 : pairs, step, pairs});
  require_broadcast(in, "cos", a.shape());
  const auto side_by_side = [&](Expr first, Expr second) {
    if (!interleaved) return concat({first, second}, last);
    const Shape column = joined(a.shape(), {1});
    Shape shape = a.shape();
    shape.back() *= 2;
    return reshape(concat({reshape(first, column), reshape(second, column)}, -1), shape);
  };
  const Expr turned = side_by_side(a * cos - b * sin, a * sin + b * cos);
  const int64_t rest = x.size(-1) - (2 * pairs);
  return {rest == 0 ? turned : concat({turned, slice(x, {last, 2 * pairs, 1, rest})}, last)};
}

std::optional<Fill> fill_rope(const std::string& name, const Arguments& /*in*/) {
  return name == "x" ? Fill{} : Fill{Fill::Kind::kUniform, -1, 1};
}

}  // namespace

std::vector<Op> sequence_ops() {
  using Kind = InputDeclaration::Kind;
  return {
      {.name = "cumsum",
       .summary = "the running total along an axis",
       .inputs = {{"x"}},
       .attributes = {{"axis", -1.0, {}, true}},
       .define = define_cumsum,
       .example = R"("inputs": {"x": [9, 259]})"},
      {.name = "linear_recurrence",
       .summary = "h[t] = a[t] h[t - 1] + x[t] along an axis, from h[-1] = initial",
       .inputs = {{"a"}, {"x"}, {"initial", Kind::kOptional}},
       .attributes = {{"axis", -2.0, {}, true}},
       .define = define_linear_recurrence,
       .example = R"("inputs": {"a": [2, 33, 9], "x": [2, 33, 9], "initial": [2, 9]})",
       .fill = fill_gates},
      {.name = "causal_conv1d",
       .summary =
           "activation(bias + each channel of x [batch, channels, time] filtered by its past)",
       .inputs = {{"x"}, {"weight"}, {"bias", Kind::kOptional}},
       .attributes = {{"activation", "none", {"none", "silu"}}},
       .define = define_causal_conv1d,
       .example = R"("inputs": {"x": [2, 9, 35], "weight": [9, 4], "bias": [9]}, )"
                  R"("attrs": {"activation": "silu"})"},
      {.name = "rope",
       .summary = "pairs of elements of x, each turned by the angle that cos and sin give",
       .inputs = {{"x"},
                  {.name = "cos", .has_gradient = false},
                  {.name = "sin", .has_gradient = false}},
       .attributes = {{"interleaved", false}},
       .define = define_rope,
       .example = R"("inputs": {"x": [2, 3, 17, 16], "cos": [17, 8], "sin": [17, 8]})",
       .fill = fill_rope},
  };
}

}  // namespace opcheck
