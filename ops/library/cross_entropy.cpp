#include "ops/library/library.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

// -log_softmax(logits)[label] for each row that is not ignored. Classes lie along the last axis.
std::vector<Expr> define_cross_entropy(const Arguments& in) {
  const Expr logits = in["logits"];
  const Expr labels = in["labels"];
  if (logits.rank() == 0 || logits.size(-1) == 0) {
    throw ArgumentError("logits", "logits need a last axis with at least one class.");
  }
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

std::optional<Fill> fill(const std::string& name, const Arguments& in) {
  if (name != "labels") return Fill{};
  return Fill{Fill::Kind::kIntegers, 0, static_cast<double>(in["logits"].size(-1) - 1)};
}

void validate(const std::string& name, const Values& values, const Arguments& in) {
  if (name != "labels") return;
  const auto classes = static_cast<double>(in["logits"].size(-1));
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

Op cross_entropy_op() {
  return {.name = "cross_entropy",
          .summary = "-log_softmax(logits) at each row's label",
          .inputs = {{"logits"}, {.name = "labels", .dtype = DType::kI64}},
          .attributes = {{"reduction", "mean", {"mean", "sum", "none"}},
                         {"ignore_index", -100.0, {}, true}},
          .define = define_cross_entropy,
          .fill = fill,
          .validate = validate};
}

}  // namespace opcheck
