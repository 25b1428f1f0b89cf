// Ops that pick by index.
#include "ops/graph/indexing.h"
#include "ops/library/library.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

// out = weight[ids]. The row at padding_idx is read like any other, but gets no gradient.
std::vector<Expr> define_embedding(const Arguments& in) {
  const Expr weight = in["weight"];
  if (weight.rank() != 2 || weight.size(0) == 0) {
    throw ArgumentError("weight",
                        cat("weight must be [rows, width], with at least one row, but is ",
                            shape_text(weight.shape()), "."));
  }
  require_integers(in, "ids");
  const int64_t count = weight.size(0);
  const Expr ids = places_in(in["ids"], count);
  const Expr rows = take(weight, ids, 0);
  if (std::holds_alternative<std::monostate>(in.attributes.at("padding_idx"))) return {rows};
  const auto padding = static_cast<int64_t>(in.number("padding_idx"));
  if (padding < -count || padding >= count) {
    throw ArgumentError("padding_idx", cat("padding_idx must be from ", -count, " to ", count - 1,
                                           ", but is ", padding, "."));
  }
  const Expr is_padding =
      equal(reshape(ids, joined(ids.shape(), {1})), static_cast<double>((padding + count) % count));
  return {where(is_padding, elementwise("stop_gradient", {rows}), rows)};
}

std::optional<Fill> fill_embedding(const std::string& name, const Arguments& in) {
  if (name != "ids") return std::nullopt;
  return Fill{Fill::Kind::kIntegers, 0, static_cast<double>(in["weight"].size(0) - 1)};
}

void validate_embedding(const std::string& name, const Values& values, const Arguments& in) {
  if (name == "ids") require_between(name, values, 0, in["weight"].size(0) - 1);
}

// ids = the places of the k largest of scores + bias, the largest first; weights = scores[ids].
std::vector<Expr> define_topk_routing(const Arguments& in) {
  const Expr logits = in["logits"];
  if (logits.rank() == 0) throw ArgumentError("logits", "logits need a last axis, of experts.");
  const auto k = static_cast<int64_t>(in.number("k"));
  if (k < 1 || k > logits.size(-1)) {
    throw ArgumentError("k", cat("k must be from 1 to the number of experts, ", logits.size(-1),
                                 ", but is ", k, "."));
  }
  require_shape(in, "bias", {logits.size(-1)}, "one for each expert");
  const int64_t experts = logits.rank() - 1;
  const Expr scores =
      in.word("scores") == "softmax" ? softmax(logits, axis_bit(experts)) : sigmoid(logits);
  const std::optional<Expr> bias = in.optional("bias");
  const Ordering best_first{.axis = experts, .descending = true};
  const Slice top{.axis = experts, .count = k};
  const Expr ids = slice(argsort(bias ? scores + *bias : scores, best_first), top);
  // Sorted scores do not jump where two of them change places, as gathered ones might.
  const Expr weights = bias ? gather(scores, ids, experts) : slice(sort(scores, best_first), top);
  return {in.flag("renormalize") ? weights / sum(weights, axis_bit(experts)) : weights, ids};
}

// A bias as large as the scores would choose the same experts for every token.
std::optional<Fill> fill_topk_routing(const std::string& name, const Arguments& in) {
  if (name != "bias") return Fill{};
  const auto experts = static_cast<double>(in["logits"].size(-1));
  return Fill{Fill::Kind::kNormal, 0, in.word("scores") == "softmax" ? 1 / experts : 0.1};
}

}  // namespace

std::vector<Op> lookup_ops() {
  return {
      {.name = "embedding",
       .summary = "the rows of weight at ids; the row at padding_idx gets no gradient",
       .inputs = {{"weight"}, {.name = "ids", .dtype = DType::kI64}},
       .attributes = {{.name = "padding_idx", .whole = true, .tried = {0, 1, -1}}},
       .define = define_embedding,
       .example = R"("inputs": {"weight": [19, 35], "ids": [3, 11]}, "attrs": {"padding_idx": 0})",
       .fill = fill_embedding,
       .validate = validate_embedding},
      {.name = "topk_routing",
       .summary = "the weights and ids of the k experts with the largest scores + bias",
       .inputs = {{"logits"},
                  {.name = "bias",
                   .kind = InputDeclaration::Kind::kOptional,
                   .has_gradient = false}},
       .attributes = {{.name = "k", .initial = 2.0, .whole = true, .tried = {1, 2, 3, 8}},
                      {"scores", "softmax", {"softmax", "sigmoid"}},
                      {"renormalize", false}},
       .outputs = {{"weights"}, {.name = "ids", .aux = true, .dtype = DType::kI64}},
       .define = define_topk_routing,
       .example = R"("inputs": {"logits": [33, 16]}, "attrs": {"k": 2, "renormalize": true})",
       .fill = fill_topk_routing},
  };
}

}  // namespace opcheck
