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

Expr masked(const Arguments& in, Expr scores) {
  require_broadcast(in, "mask", scores.shape());
  if (const std::optional<Expr> mask = in.optional("mask")) {
    scores = mask->node().discrete ? where(*mask, scores, -kInfinity) : scores + *mask;
  }
  if (in.word("causal") == "none") return scores;
  const int64_t queries = scores.size(-2);
  const int64_t keys = scores.size(-1);
  const auto ahead = static_cast<double>(in.word("causal") == "top_left" ? 0 : keys - queries);
  const Expr last_seen = reshape(iota(*scores.graph, queries), {queries, 1}) + ahead;
  return where(less_equal(iota(*scores.graph, keys), last_seen), scores, -kInfinity);
}

// The division comes last, as in flash attention. Its derivative then holds sum(v_out * out),
// with the rounding that such kernels have; kernels that divide first err no more.
std::vector<Expr> define(const Arguments& in) {
  require_shapes(in);
  const Expr q = in["q"];
  const Expr k = for_each_query_head(in["k"], q);
  const Expr scores = masked(in, matmul(in.number("scale") * q, transpose(k)));
  const Axes keys = axis_bit(scores.rank() - 1);
  const Expr largest = detached_max(scores, keys);
  const Expr nothing_kept = equal(largest, -kInfinity);
  const Expr weights = exp(scores - where(nothing_kept, 0.0, largest));
  const Expr total = where(nothing_kept, 1.0, sum(weights, keys));
  const Expr out = matmul(weights, for_each_query_head(in["v"], q)) / total;
  if (!in.flag("lse")) return {out};
  return {out, squeeze(log(total) + largest, keys)};
}

void complete(Arguments& in) {
  if (!std::holds_alternative<std::monostate>(in.attributes["scale"])) return;
  require_shapes(in);
  in.attributes["scale"] = 1 / std::sqrt(std::max(1.0, static_cast<double>(in["q"].size(-1))));
}

}  // namespace

Op attention_op() {
  return {
      .name = "attention",
      .summary = "softmax(scale q k^T + mask) v, with grouped heads and causal masks",
      .inputs = {{"q"}, {"k"}, {"v"}, {"mask", InputDeclaration::Kind::kOptional, DType::kBool}},
      .attributes = {{"scale", {}},
                     {"causal", "none", {"none", "top_left", "bottom_right"}},
                     {"lse", false}},
      .outputs = {{"out"}, {.name = "lse", .aux = true, .dtype = DType::kF32}},
      .define = define,
      .complete = complete,
      // The scale already brings the scores near 1.
      .fill = [](const std::string& name, const Arguments& in) {
        return in[name].node().discrete ? std::nullopt : std::optional(Fill{});
      }};
}

}  // namespace opcheck
