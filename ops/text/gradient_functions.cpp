// `vjp`, and the functions with which a definition states a backward rule of its own:
//
//   y = custom_gradient(round(x), [x], 0)    the rule with the number 0 gives x its gradient
//   rule = backward(y, [cotangent(y)])       which is the cotangent of y itself
#include "ops/graph/derivative.h"
#include "ops/graph/forms.h"
#include "ops/support/text.h"
#include "ops/text/functions.h"

namespace opcheck {
namespace {

Value custom_gradient_function(Call call) {
  Shape targets;
  for (const Value& target : call.arguments[1].list())
    targets.push_back(target.tensor(call.graph).id);
  Node node{.primitive = &primitive_named("custom_gradient"),
            .arguments = {call.tensor(0).id},
            .parameter = targets};
  node.number = static_cast<double>(call.arguments[2].integer());
  for (int id = 0; id < call.graph.size(); ++id) {
    if (call.graph[id].is("custom_gradient") && call.graph[id].number == node.number)
      throw Error(cat("another custom_gradient has the number ", number_text(node.number)));
  }
  return {make(call.graph, node)};
}

// An input that no slot fills.
Expr cotangent_of(Expr y) {
  if (!y.node().is("custom_gradient")) throw Error("this needs a result of custom_gradient");
  return input(*y.graph, -1 - y.id, y.shape(), y.node().dtype);
}

Value backward_function(Call call) {
  const Expr y = call.tensor(0);
  GradientRule rule{.cotangent = cotangent_of(y).id};
  const Value::List& gradients = call.arguments[1].list();
  if (gradients.size() != y.node().order().size())
    throw Error(cat("this needs one gradient for each target: ", y.node().order().size()));
  for (size_t i = 0; i < gradients.size(); ++i) {
    const Shape& shape = call.graph[static_cast<int>(y.node().order()[i])].shape;
    rule.gradients.push_back(expand(gradients[i].tensor(call.graph), shape).id);
  }
  call.graph.gradient_rules[y.node().number] = rule;
  return {y};
}

Value vjp_function(Call call) {
  const Value::List& outputs = call.arguments[0].list();
  const Value::List& cotangents = call.arguments[1].list();
  const Expr x = call.tensor(2);
  if (outputs.size() != cotangents.size())
    throw Error(cat("this needs one cotangent for each output: ", outputs.size()));
  if (!x.node().is("input") || !is_float(x.node().dtype))
    throw Error("x must be one of the op's floating-point inputs");
  std::vector<Expr> both;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Expr y = outputs[i].tensor(call.graph);
    both.insert(both.end(), {y, expand(cotangents[i].tensor(call.graph), y.shape())});
  }
  both = in_standard_form(both);
  std::vector<std::pair<Expr, Expr>> seeds;
  for (size_t i = 0; i < both.size(); i += 2) seeds.emplace_back(both[i], both[i + 1]);
  const Expr gradient = pull_back(seeds, {x})[0];
  call.graph.derivatives.push_back(gradient.id);
  return {gradient};
}

}  // namespace

void add_gradient_rules(Table& table) {
  table["custom_gradient"] = {{"y", "targets", "number"}, custom_gradient_function};
  table["cotangent"] = {{"y"}, [](Call call) { return Value{cotangent_of(call.tensor(0))}; }};
  table["backward"] = {{"y", "gradients"}, backward_function};
  table["vjp"] = {{"outputs", "cotangents", "x"}, vjp_function};
}

}  // namespace opcheck
