// out = softmax(scale q k^T + mask) v, on [..., heads, length, D].
#include "ops/library/library.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

void require_shapes(const Arguments& in) {
  const auto refuse = [&](const std::string& name, const std::string& rule) {
    return ArgumentError(
        name, cat(rule, ", but q is ", shape_text(in["q"].shape()), ", k is ",
                  shape_text(in["k"].shape()), " and v is ", shape_text(in["v"].shape()), "."));
  };
  const Expr q = in["q"];
  for (const char* name : {"q", "k", "v"}) {
    const Expr x = in[name];
    if (x.rank() < 2 || x.rank() != q.rank()) {
      throw refuse(name, "attention needs [..., heads, length, D], at one rank");
    }
    if (q.rank() > 2 && x.size(-3) != q.size(-3) &&
        (x.size(-3) == 0 || q.size(-3) % x.size(-3) != 0)) {
      throw refuse(name, cat("the heads of ", name, " must divide those of q"));
    }
  }
  if (in["k"].size(-1) != q.size(-1)) throw refuse("k", "q and k need the same last axis");
  if (in["v"].size(-2) != in["k"].size(-2)) throw refuse("v", "k and v need the same length");
}

// Repeats each head of k or v for the consecutive query heads that it serves.
Expr for_each_query_head(Expr x, Expr q) {
  if (x.rank() == 2 || x.size(-3) == q.size(-3)) return x;
  const Shape batch(x.shape().begin(), x.shape().end() - 3);
  const auto shape = [&](const Shape& heads) {
    return joined(joined(batch, heads), {x.size(-2), x.size(-1)});
  };
  const Expr grouped = reshape(x, shape({x.size(-3), 1}));
  return reshape(expand(grouped, shape({x.size(-3), q.size(-3) / x.size(-3)})),
                 shape({q.size(-3)}));
}

// cap tanh(scores / cap)
Expr capped(const Arguments& in, Expr scores) {
  const double cap = in.number("softcap");
  if (cap < 0) throw ArgumentError("softcap", "softcap must be positive, or 0 for no cap.");
  return cap == 0 ? scores : cap * tanh(scores / cap);
}

// Each sequence's length, shaped to broadcast to the scores.
std::optional<Expr> lengths_of(const Arguments& in, const std::string& name, Expr scores) {
  const std::optional<Expr> lengths = in.optional(name);
  if (!lengths) return std::nullopt;
  Shape batch = scores.shape();
  batch.resize(std::max<int64_t>(scores.rank() - 3, 0));
  require_shape(in, name, batch, "the axes before the heads");
  require_integers(in, name);
  batch.resize(scores.rank(), 1);
  return cast(reshape(*lengths, batch), DType::kI64);
}

// How many keys a query sees on one side of its own place; nothing if it sees them all.
std::optional<double> window_reach(const Arguments& in, const std::string& name) {
  const double reach = in.number(name);
  if (reach < -1) throw ArgumentError(name, cat(name, " must be at least 0, or -1 for no limit."));
  // No axis is longer, and sums with this stay exact.
  return reach < 0 ? std::nullopt : std::optional(std::min<double>(reach, kMaxElements));
}

Expr masked(const Arguments& in, Expr scores) {
  const auto keep = [&scores](Expr kept) { scores = where(kept, scores, -kInfinity); };
  require_broadcast(in, "mask", scores.shape());
  if (const std::optional<Expr> mask = in.optional("mask")) {
    scores = mask->node().discrete ? where(*mask, scores, -kInfinity) : scores + *mask;
  }
  Graph& graph = *scores.graph;
  const Expr query = reshape(iota(graph, scores.size(-2)), {scores.size(-2), 1});
  const Expr key = iota(graph, scores.size(-1));
  const std::optional<Expr> k_lengths = lengths_of(in, "k_lengths", scores);
  const std::optional<Expr> q_lengths = lengths_of(in, "q_lengths", scores);
  // Alone it would take the slot in which a plug-in looks for k_lengths.
  if (q_lengths && !k_lengths) throw ArgumentError("q_lengths", "q_lengths needs k_lengths too.");
  if (k_lengths) keep(less(key, *k_lengths));
  if (q_lengths) keep(less(query, *q_lengths));

  // A query's own place among the keys: the first ones meet for top_left, and else the last ones.
  const auto count = [&](int64_t axis) {
    return constant(graph, static_cast<double>(scores.size(axis)));
  };
  const Expr place = in.word("causal") == "top_left"
                         ? query
                         : query + (k_lengths.value_or(count(-1)) - q_lengths.value_or(count(-2)));
  if (in.word("causal") != "none") keep(less_equal(key, place));
  if (const auto left = window_reach(in, "window_left")) keep(less_equal(place - *left, key));
  if (const auto right = window_reach(in, "window_right")) keep(less_equal(key, place + *right));
  return scores;
}

// The division comes last, as in flash attention. Its derivative then holds sum(v_out * out),
// with the rounding that such kernels have; kernels that divide first err no more.
std::vector<Expr> define(const Arguments& in) {
  require_shapes(in);
  const Expr q = in["q"];
  const Expr k = for_each_query_head(in["k"], q);
  std::optional<NamedStep> step(std::in_place, *q.graph, "scores");
  const Expr scores = masked(in, capped(in, matmul(in.number("scale") * q, transpose(k))));
  step.emplace(*q.graph, "weights");
  const Axes keys = axis_bit(scores.rank() - 1);
  const Expr largest = detached_max(scores, keys);
  const Expr nothing_kept = equal(largest, -kInfinity);
  const Expr weights = exp(scores - where(nothing_kept, 0.0, largest));
  step.emplace(*q.graph, "total");
  const Expr total = where(nothing_kept, 1.0, sum(weights, keys));
  step.emplace(*q.graph, "weighted_sum");
  const Expr weighted_sum = matmul(weights, for_each_query_head(in["v"], q));
  step.reset();
  const Expr out = weighted_sum / total;
  if (!in.flag("lse")) return {out};
  return {out, squeeze(log(total) + largest, keys)};
}

void complete(Arguments& in) {
  if (!std::holds_alternative<std::monostate>(in.attributes["scale"])) return;
  require_shapes(in);
  in.attributes["scale"] = 1 / std::sqrt(std::max(1.0, static_cast<double>(in["q"].size(-1))));
}

// Of an input that holds lengths, the most that it may hold.
std::optional<int64_t> longest(const std::string& name, const Arguments& in) {
  if (!name.ends_with("_lengths")) return std::nullopt;
  return in[name == "k_lengths" ? "k" : "q"].size(-2);
}

std::optional<Fill> fill_attention(const std::string& name, const Arguments& in) {
  if (const std::optional<int64_t> most = longest(name, in))
    return Fill{Fill::Kind::kIntegers, *most > 0 ? 1.0 : 0.0, static_cast<double>(*most)};
  // The scale already brings the scores near 1.
  return in[name].node().discrete ? std::nullopt : std::optional(Fill{});
}

void validate_lengths(const std::string& name, const Values& values, const Arguments& in) {
  if (const std::optional<int64_t> most = longest(name, in))
    require_between(name, values, 0, *most);
}

InputDeclaration lengths_input(const char* name) {
  return {.name = name,
          .kind = InputDeclaration::Kind::kOptional,
          .dtype = DType::kI32,
          .extension = true};
}

AttributeDeclaration window_attribute(const char* name) {
  return {
      .name = name, .initial = -1.0, .whole = true, .tried = {0, 1, 7, 16, 64}, .extension = true};
}

}  // namespace

Op attention_op() {
  return {
      .name = "attention",
      .summary = "softmax(scale q k^T + mask) v, with grouped heads, windows, a cap and lengths",
      .inputs = {{"q"},
                 {"k"},
                 {"v"},
                 {"mask", InputDeclaration::Kind::kOptional, DType::kBool},
                 lengths_input("k_lengths"),
                 lengths_input("q_lengths")},
      .attributes = {{"scale", {}},
                     {"causal", "none", {"none", "top_left", "bottom_right"}},
                     {"lse", false},
                     window_attribute("window_left"),
                     window_attribute("window_right"),
                     {.name = "softcap", .initial = 0.0, .tried = {0.5, 5, 50}, .extension = true}},
      .outputs = {{"out"}, {.name = "lse", .aux = true, .dtype = DType::kF32}},
      .define = define,
      .example = R"("inputs": {"q": [2, 17, 16], "k": [2, 33, 16], "v": [2, 33, 16]})",
      .complete = complete,
      .fill = fill_attention,
      .validate = validate_lengths};
}

}  // namespace opcheck
