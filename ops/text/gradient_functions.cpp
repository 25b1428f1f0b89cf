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

// Each complex tensor counts as its two parts.
std::vector<Expr> real_tensors(Graph& graph, const Value& list) {
  std::vector<Expr> all;
  for (const Value& each : list.list()) {
    all.push_back(each.complex(graph).re);
    if (each.is_complex()) all.push_back(each.complex(graph).im);
  }
  return all;
}

// A complex one as its pairs, and the way back.
Expr whole_of(Call call, size_t i = 0) {
  return call.arguments[i].is_complex() ? call.arguments[i].complex(call.graph).pairs()
                                        : call.tensor(i);
}
Value in_the_form_of(const Value& model, Expr whole) {
  return model.is_complex() ? Value{Complex::from_pairs(whole)} : Value{whole};
}

Value custom_gradient_function(Call call) {
  Shape targets;
  for (const Expr target : real_tensors(call.graph, call.arguments[1]))
    targets.push_back(target.id);
  Node node{.primitive = &primitive_named("custom_gradient"),
            .arguments = {whole_of(call).id},
            .parameter = targets};
  node.number = static_cast<double>(call.arguments[2].integer());
  for (int id = 0; id < call.graph.size(); ++id) {
    if (call.graph[id].is("custom_gradient") && call.graph[id].number == node.number)
      throw Error(cat("another custom_gradient has the number ", number_text(node.number)));
  }
  return in_the_form_of(call.arguments[0], make(call.graph, node));
}

// An input that no slot fills.
Expr cotangent_of(Expr y) {
  if (!y.node().is("custom_gradient")) throw Error("this needs a result of custom_gradient");
  return input(*y.graph, -1 - y.id, y.shape(), y.node().dtype);
}

Value backward_function(Call call) {
  const Expr y = whole_of(call);
  GradientRule rule{.cotangent = cotangent_of(y).id};
  const std::vector<Expr> gradients = real_tensors(call.graph, call.arguments[1]);
  if (gradients.size() != y.node().order().size())
    throw Error(cat("this needs one gradient for each target: ", y.node().order().size()));
  for (size_t i = 0; i < gradients.size(); ++i) {
    const Shape& shape = call.graph[static_cast<int>(y.node().order()[i])].shape;
    rule.gradients.push_back(expand(gradients[i], shape).id);
  }
  call.graph.gradient_rules[y.node().number] = rule;
  return call.arguments[0];
}

Value vjp_function(Call call) {
  const std::vector<Expr> outputs = real_tensors(call.graph, call.arguments[0]);
  const std::vector<Expr> cotangents = real_tensors(call.graph, call.arguments[1]);
  const Expr x = whole_of(call, 2);
  if (outputs.size() != cotangents.size())
    throw Error(cat("this needs one cotangent for each output: ", outputs.size()));
  if (!x.node().is("input") || !is_float(x.node().dtype))
    throw Error("x must be one of the op's floating-point inputs");
  std::vector<Expr> both;
  for (size_t i = 0; i < outputs.size(); ++i)
    both.insert(both.end(), {outputs[i], expand(cotangents[i], outputs[i].shape())});
  both = in_standard_form(both);
  std::vector<std::pair<Expr, Expr>> seeds;
  for (size_t i = 0; i < both.size(); i += 2) seeds.emplace_back(both[i], both[i + 1]);
  const Expr gradient = pull_back(seeds, {x})[0];
  call.graph.derivatives.push_back(gradient.id);
  return in_the_form_of(call.arguments[2], gradient);
}

}  // namespace

void add_gradient_rules(Table& table) {
  table["custom_gradient"] = {{"y", "targets", "number"}, custom_gradient_function, true};
  table["cotangent"] = {
      {"y"},
      [](Call call) { return in_the_form_of(call.arguments[0], cotangent_of(whole_of(call))); },
      true};
  table["backward"] = {{"y", "gradients"}, backward_function, true};
  table["vjp"] = {{"outputs", "cotangents", "x"}, vjp_function, true};
}

}  // namespace opcheck
