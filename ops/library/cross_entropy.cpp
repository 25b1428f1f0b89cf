#include "ops/library/library.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

// -log_softmax(logits)[label] for each row that is not ignored. Classes lie along the last axis.
std::vector<Expr> cross_entropy(const Arguments& in, Expr logits) {
  const Expr labels = in["labels"];
  const Shape rows(logits.shape().begin(), logits.shape().end() - 1);
  if (labels.shape() != rows) {
    throw ArgumentError("labels", cat("labels must be ", shape_text(rows), ", one for each row of ",
                                      "logits, but are ", shape_text(labels.shape()), "."));
  }
  if (!labels.node().discrete) {
    throw ArgumentError("labels", R"(labels must be integers: give "dtype": "i64" or "i32".)");
  }
  const Axes classes = axis_bit(rows.size());
  const Expr label = reshape(labels, joined(rows, {1}));
  const Expr counted = 1.0 - equal(label, in.number("ignore_index"));
  const Expr chosen = counted * equal(label, iota(*logits.graph, logits.size(-1)));
  const Expr losses = -sum(where(chosen, log_softmax(logits, classes), 0.0), classes);
  const std::string reduction = in.word("reduction");
  if (reduction == "none") return {reshape(losses, rows)};
  const Axes all = all_axes(losses.shape());
  if (reduction == "sum") return {reshape(sum(losses, all), {})};
  return {reshape(
      element_count(rows) == 0 ? mean(losses, all) : divided_sum(losses, all, sum(counted, all)),
      {})};
}

std::vector<Expr> define_cross_entropy(const Arguments& in) {
  const Expr logits = in["logits"];
  if (logits.rank() == 0 || logits.size(-1) == 0) {
    throw ArgumentError("logits", "logits need a last axis with at least one class.");
  }
  return cross_entropy(in, logits);
}

// The logits are x weight^T + bias.
std::vector<Expr> define_linear_cross_entropy(const Arguments& in) {
  const Expr x = in["x"];
  const Expr weight = in["weight"];
  if (x.rank() == 0 || weight.rank() != 2 || weight.size(0) == 0 || weight.size(1) != x.size(-1)) {
    throw ArgumentError("weight",
                        cat("x must be [..., in] and weight [classes, in], with at least "
                            "one class, but they are ",
                            shape_text(x.shape()), " and ", shape_text(weight.shape()), "."));
  }
  require_shape(in, "bias", {weight.size(0)}, "one for each class");
  const Shape rows(x.shape().begin(), x.shape().end() - 1);
  const Expr product = matmul(reshape(x, {element_count(rows), x.size(-1)}), transpose(weight));
  const std::optional<Expr> bias = in.optional("bias");
  return cross_entropy(in,
                       reshape(bias ? product + *bias : product, joined(rows, {weight.size(0)})));
}

double class_count(const Arguments& in) {
  const std::optional<Expr> logits = in.optional("logits");
  return static_cast<double>(logits ? logits->size(-1) : in["weight"].size(0));
}

std::optional<Fill> fill_labels(const std::string& name, const Arguments& in) {
  if (name != "labels") return std::nullopt;
  return Fill{Fill::Kind::kIntegers, 0, class_count(in) - 1};
}

void validate_labels(const std::string& name, const Values& values, const Arguments& in) {
  if (name != "labels") return;
  const double classes = class_count(in);
  const double ignored = in.number("ignore_index");
  for_each(
      [&](double label) {
        if (label == ignored || (label >= 0 && label < classes)) return;
        throw ArgumentError(name, cat("the label ", number_text(label),
                                      " is neither a class (0 to ", number_text(classes - 1),
                                      ") nor ignore_index (", number_text(ignored), ")."));
      },
      values);
}

}  // namespace

std::vector<Op> cross_entropy_ops() {
  const InputDeclaration labels{.name = "labels", .dtype = DType::kI64};
  const std::vector<AttributeDeclaration> attributes{{"reduction", "mean", {"mean", "sum", "none"}},
                                                     {"ignore_index", -100.0, {}, true}};
  return {
      {.name = "cross_entropy",
       .summary = "-log_softmax(logits) at each row's label",
       .inputs = {{"logits"}, labels},
       .attributes = attributes,
       .define = define_cross_entropy,
       .example = R"("inputs": {"logits": [33, 259], "labels": [33]}, )"
                  R"("attrs": {"reduction": "none"})",
       .fill =
           [](const std::string& name, const Arguments& in) {
             return std::optional(fill_labels(name, in).value_or(Fill{}));
           },
       .validate = validate_labels},
      {.name = "linear_cross_entropy",
       .summary = "cross_entropy of the logits x weight^T + bias",
       .inputs = {{"x"}, {"weight"}, labels, {"bias", InputDeclaration::Kind::kOptional}},
       .attributes = attributes,
       .define = define_linear_cross_entropy,
       .example = R"("inputs": {"x": [17, 20], "weight": [67, 20], "labels": [17]})",
       .fill = fill_labels,
       .validate = validate_labels},
  };
}

}  // namespace opcheck
