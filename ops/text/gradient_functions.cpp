// The functions with which a definition states a backward rule of its own:
//
//   y = custom_gradient(round(x), [x], 0)    the rule with the number 0 gives x its gradient
//   rule = backward(y, [cotangent(y)])       which is the cotangent of y itself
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

}  // namespace

void add_gradient_rules(Table& table) {
  table["custom_gradient"] = {{"y", "targets", "number"}, custom_gradient_function};
  table["cotangent"] = {{"y"}, [](Call call) { return Value{cotangent_of(call.tensor(0))}; }};
  table["backward"] = {{"y", "gradients"}, backward_function};
}

}  // namespace opcheck
