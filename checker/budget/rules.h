// How each kind of primitive passes errors on, and what it adds. Each rule gets `result` with its
// value set, and the estimates of the node's arguments.
#pragma once

#include "checker/budget/estimate.h"

namespace opcheck {

struct Step {
  const Graph& graph;
  const Node& node;
  const std::vector<Estimate>& arguments;
  const Precision& precision;
};

void function_rule(const Step& step, Estimate& result);
void arithmetic_rule(const Step& step, Estimate& result);
void decision_rule(const Step& step, Estimate& result);
void where_rule(const Step& step, Estimate& result);
void max_rule(const Step& step, Estimate& result);
void move_rule(const Step& step, Estimate& result);
void sum_rule(const Step& step, Estimate& result);
void contraction_rule(const Step& step, Estimate& result);

}  // namespace opcheck
