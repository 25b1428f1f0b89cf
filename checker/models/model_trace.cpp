#include "checker/models/model_trace.h"

#include "ops/support/text.h"
#include "ops/text/definition.h"
#include "specs/exchange.h"

namespace opcheck {
namespace {

// A target that is also an input is computed under its name and this.
constexpr std::string_view kComputed = "__computed";

bool is_in_name(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

// The words of a formula that may be names of steps: no function, keyword, member or string.
std::vector<std::string_view> names_in(std::string_view formula) {
  std::vector<std::string_view> names;
  for (size_t at = 0; at < formula.size();) {
    size_t end = at + 1;
    if (formula[at] == '\'') end = std::min(formula.find('\'', end), formula.size()) + 1;
    if (is_in_name(formula[at])) {
      while (end < formula.size() && is_in_name(formula[end])) ++end;
      const bool is_called = end < formula.size() && (formula[end] == '(' || formula[end] == '=');
      if (!is_called && (at == 0 || formula[at - 1] != '.'))
        names.push_back(formula.substr(at, end - at));
    }
    at = end;
  }
  return names;
}

bool only_moves(const ModelStep& step) {
  if (step.reads.size() != 1) return false;
  const std::string& formula = step.formula;
  const size_t open = formula.find('(');
  const bool is_one_call = open != std::string::npos && open == formula.rfind('(') &&
                           formula.ends_with(')') &&
                           formula.find_first_of("+*/@") == std::string::npos;
  constexpr std::array kMoves{"reshape",      "transpose", "swapaxes",
                              "broadcast_to", "cast",      "stop_gradient"};
  return step.is_alias || (formula.ends_with(".T") && formula.find(' ') == std::string::npos) ||
         (is_one_call && contains(kMoves, formula.substr(0, open)));
}

void read_form(const Json& entry, ModelStep& step) {
  if (!entry.contains("shape")) return;
  const HeldForm form = form_in(entry);
  step.shape = form.shape;
  step.dtype = form.dtype;
  step.is_complex = form.is_complex;
}

// `number` keeps equal steps apart.
Expr rounded_again(Expr x, size_t number) {
  Expr y = elementwise("rounded_again", {x}, static_cast<double>(number));
  y.is_complex = x.is_complex;
  return y;
}

std::optional<int> optional_number(const Json& value) {
  return value.is_null() ? std::nullopt : std::optional(value.get<int>());
}

}  // namespace

ModelTrace::ModelTrace(const Json& answer, DType dtype) : dtype_(dtype) {
  for (const Json& entry : answer.at("inputs")) {
    ModelStep step{.name = entry.at("name"),
                   .label = entry.at("label"),
                   .is_constant = entry.at("is_parameter"),
                   .tensor = entry.at("tensor"),
                   .gradient = optional_number(entry.at("gradient")),
                   .plain_gradient = optional_number(entry.at("plain_gradient")),
                   .is_argument = entry.at("is_argument"),
                   .is_exact = entry.at("is_exact"),
                   .difference = entry.at("difference"),
                   .is_damaged = entry.at("is_damaged")};
    read_form(answer.at("tensors").at(step.tensor), step);
    add(std::move(step));
  }
  for (const Json& entry : answer.at("steps")) {
    ModelStep step{.name = entry.at("name"),
                   .formula = entry.at("formula"),
                   .label = entry.value("boundary", ""),
                   .place = {entry.at("module"), entry.at("file"), entry.at("line")}};
    read_form(entry, step);
    add(std::move(step));
  }
  for (const Json& name : answer.at("results")) {
    ModelStep& step = steps_[results_.emplace_back(numbers_.at(name.get<std::string>()))];
    step.is_result = true;
    step.label = step.name;
  }
}

void ModelTrace::add(ModelStep step) {
  for (const std::string_view name : names_in(step.formula)) {
    const auto found = numbers_.find(name);
    if (found != numbers_.end() && !contains(step.reads, found->second))
      step.reads.push_back(found->second);
  }
  if (!step.is_input()) {
    const std::string& formula = step.formula;
    step.is_constant =
        std::ranges::all_of(step.reads, [&](int x) { return steps_[x].is_constant; });
    step.is_alias = numbers_.contains(formula);
    step.only_moves = only_moves(step);
    step.has_product = formula.find('@') != std::string::npos || formula.starts_with("conv") ||
                       formula.find("einsum(") != std::string::npos;
    if (formula.starts_with("assume(") && !formula.ends_with("None)"))
      assumptions_.push_back(size());
    if (formula.starts_with("backward(")) rules_[step.reads.at(0)] = size();
  }
  numbers_[step.name] = size();
  steps_.push_back(std::move(step));
}

Span ModelTrace::span_to(std::vector<int> targets, const std::function<bool(int)>& is_cut) const {
  std::set<int> steps(targets.begin(), targets.end());
  std::set<int> inputs;
  for (std::vector<int> open = targets; !open.empty();) {
    const int step = open.back();
    open.pop_back();
    for (const int read : steps_[step].reads) {
      if (steps_[read].is_input() || is_cut(read)) {
        inputs.insert(read);
      } else if (steps.insert(read).second) {
        open.push_back(read);
      }
    }
  }
  std::ranges::sort(targets);
  return {{inputs.begin(), inputs.end()}, {steps.begin(), steps.end()}, std::move(targets)};
}

Span ModelTrace::with_rules(const Span& span, const std::function<bool(int)>& is_cut) const {
  std::vector<int> roots = span.targets;
  for (const int step : span.steps) {
    if (rules_.contains(step)) roots.push_back(rules_.at(step));
  }
  Span whole = span_to(roots, is_cut);
  whole.targets = span.targets;
  return whole;
}

int ModelTrace::products_in(const std::vector<int>& steps) const {
  return static_cast<int>(
      std::ranges::count_if(steps, [&](int x) { return steps_[x].has_product; }));
}

Op ModelTrace::defined(const Span& span, const std::set<int>& recorded) const {
  Op op{.name = "layer", .outputs = {}, .has_step_dtypes = true};
  for (const int step : span.inputs) op.inputs.push_back({steps_[step].name});
  const auto name_of = [&](int step) {
    return cat(steps_[step].name, std::ranges::binary_search(span.inputs, step) ? kComputed : "");
  };
  for (const int step : span.targets) op.outputs.push_back({name_of(step)});
  const std::vector<std::string> statements = collect(span.steps, [&](int step) {
    const ModelStep& own = steps_[step];
    const bool is_marked = recorded.contains(step) && !rules_.contains(step);
    return is_marked ? cat(name_of(step), " = recorded(", own.formula, ", '", own.name, "')")
                     : cat(name_of(step), " = ", own.formula);
  });
  return *define_op(std::move(op), statements, {});
}

Signature ModelTrace::signature_of(const Span& span, const SpanOptions& options) const {
  const Op inner = defined(span, options.recorded);
  Op op = inner;
  Signature signature{.dtype = dtype_};
  std::set<std::string> taken;
  const auto label_of = [&](int step) {
    std::string label = options.label ? options.label(step) : steps_[step].name;
    while (!taken.insert(label).second) label += "'";
    return label;
  };
  for (size_t i = 0; i < span.targets.size(); ++i) op.outputs[i].name = label_of(span.targets[i]);
  std::vector<bool> rounds;
  for (size_t i = 0; i < span.inputs.size(); ++i) {
    const int step = span.inputs[i];
    op.inputs[i].name = label_of(step);
    signature.inputs.push_back({op.inputs[i].name, steps_[step].shape.value_or(Shape()),
                                steps_[step].dtype, options.differentiated.contains(step), Values(),
                                steps_[step].is_complex});
    rounds.push_back(options.rounded_again.contains(step));
  }
  op.define = [inner, rounds, at_ends = options.rounds_cotangents,
               labels = names_of(op.inputs)](const Arguments& given) {
    Arguments renamed{.graph = given.graph};
    for (size_t i = 0; i < labels.size(); ++i) {
      const Expr x = given[labels[i]];
      renamed.tensors[inner.inputs[i].name] = {rounds[i] ? rounded_again(x, 0) : x};
    }
    std::vector<Expr> results = inner.define(renamed);
    for (size_t i = 0; at_ends && i < results.size(); ++i)
      results[i] = rounded_again(results[i], i + 1);
    return results;
  };
  signature.op = std::make_shared<const Op>(std::move(op));
  return signature;
}

int ModelTrace::step_of(const Graph& graph, int node) const {
  if (node < 0 || graph[node].step < 0) return -1;
  std::string_view name = graph.step_names()[graph[node].step];
  if (name.ends_with(kComputed)) name.remove_suffix(kComputed.size());
  const auto found = numbers_.find(name);
  return found != numbers_.end() ? found->second : -1;
}

}  // namespace opcheck
