#include "checker/checks/recorded.h"

#include <set>

#include "checker/checks/comparison.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

std::map<int, Values> by_node(const Expectation& expectation,
                              const std::map<std::string, Values>& intermediates) {
  std::vector<Slot> known;
  for (int order = 0; order <= expectation.order(); ++order)
    std::ranges::copy(expectation.program().at_order(order).intermediates,
                      std::back_inserter(known));
  std::map<int, Values> nodes;
  for (const auto& [name, values] : intermediates) {
    const auto slot = std::ranges::find(known, name, &Slot::name);
    if (slot == known.end())
      throw Error(cat("no result depends on a recorded value \"", name, "\". ",
                      suggestion(name, names_of(known))));
    if (std::ranges::count(known, name, &Slot::name) > 1)
      throw Error(cat("several recorded values have the name \"", name, "\"."));
    if (values.shape() != slot->shape) {
      throw Error(cat(name, " should be ", shape_text(slot->shape), ", but was recorded as ",
                      shape_text(values.shape()), "."));
    }
    nodes[slot->node] = values;
  }
  return nodes;
}

// The values of the node behind output `i`, with the kernel's choice wherever that is allowed. No
// array if there is no choice.
Values allowed_choice(const Standard& standard, const Arrays& outputs, size_t i) {
  Arrays alone(outputs.size());
  alone[i] = outputs[i];
  const Expected own = standard.expectation->whole(measure(standard, alone).efforts)[i];
  if (!own.lowest || own.ranking) return {};
  const Values got = standard.is_reversed ? outputs[i].reversed() : outputs[i];
  const Values taken = map([](double g, double as, double v) { return as == v && g == g ? g : v; },
                           got, admitted(got, {&own}), own.value);
  const Graph& graph = standard.expectation->program().graph();
  const int root = standard.expectation->slots()[i].node;
  return own.packing
             ? before_views(graph, codes_behind(graph, root).value(), own.packing->unpacked(taken))
             : before_views(graph, root, taken);
}

// Where a kernel returns a rounding that could go either way, such as a scale, the results that are
// computed from that one must follow its choice. So the choice counts as a recorded value.
Standard following_its_choices(Standard standard, const Arrays& outputs) {
  if (standard.expectation->order() > 0 || standard.expectation->is_known()) return standard;
  const Graph& graph = standard.expectation->program().graph();
  const std::vector<int> roots = standard.expectation->program().at_order(0).roots();
  std::map<int, size_t> choices;  // by the node that a result shows
  for (size_t i = 0; i < roots.size(); ++i) {
    if (outputs[i] && graph[roots[i]].on_grid)
      choices[behind_whole_views(graph, codes_behind(graph, roots[i]).value_or(roots[i]))] = i;
  }
  for (const auto& [id, i] : choices) {
    std::vector<int> others = roots;
    others[i] = -1;
    if (!std::ranges::binary_search(graph.needed_by(others), id)) continue;
    const Values chosen = allowed_choice(standard, outputs, i);
    if (chosen && chosen.shape() == graph[id].shape)
      standard.expectation =
          std::make_shared<Expectation>(standard.expectation->given({{id, chosen}}));
  }
  return standard;
}

// " in layers.0.mlp, at model.py:33", if the step comes from a trace.
}  // namespace

std::string place_text(const Program& program, int node) {
  const int step = program.graph()[node].step;
  const auto& places = program.op().places;
  const auto found = step >= 0 ? places.find(program.graph().step_names()[step]) : places.end();
  if (found == places.end()) return "";
  const SourcePlace& place = found->second;
  return cat(place.module.empty() ? "" : ", in " + place.module,
             place.line > 0 ? cat(", at ", place.file, ":", place.line) : "");
}

Comparison compare_recorded(Standard standard, Arrays outputs,
                            const std::map<std::string, Values>& intermediates) {
  const size_t output_count = outputs.size();
  if (!intermediates.empty()) {
    standard.expectation = std::make_shared<Expectation>(
        standard.expectation->given(by_node(*standard.expectation, intermediates)));
    for (const Slot& slot : std::span(standard.expectation->slots()).subspan(output_count))
      outputs.push_back(intermediates.at(slot.name));
  }
  standard = following_its_choices(std::move(standard), outputs);
  const Expectation& expectation = *standard.expectation;
  const Measurement found = measure(standard, outputs);
  const auto is_plain_pass = [](const auto& each) {
    return status_of(each.second) == Status::kPassed;
  };
  Comparison comparison;
  if (!expectation.is_tiled() || !std::ranges::all_of(found.scores, is_plain_pass))
    comparison.expected = expected_results(standard, found.efforts);
  std::set<size_t> rough;
  for (size_t k = 0; k < found.efforts.size(); ++k) {
    if (found.efforts[k] == Effort::kRough) rough.insert(expectation.tiles()[k].result);
  }
  for (const auto& [i, scores] : found.scores) {
    Check& check = comparison.checks.emplace_back(
        comparison.expected.empty()
            ? figures_of(scores)
            : compare(outputs[i], standard.criterion(i, comparison.expected[i]), scores));
    check.kind = "reference";
    check.order = expectation.order();
    check.tensor = expectation.slots()[i].name;
    check.is_rough = rough.contains(i) && check.status == Status::kPassed;
    if (standard.elements_only) check.smallest_fault = check.smallest_lone_fault = kNoFigure;
    if (i >= output_count && check.status == Status::kFailed)
      check.message += place_text(expectation.program(), expectation.slots()[i].node);
  }
  return comparison;
}

bool would_pass(const Standard& standard, const Arrays& outputs) {
  if (!standard.expectation) return true;
  return std::ranges::all_of(measure(following_its_choices(standard, outputs), outputs).scores,
                             [](const auto& each) { return each.second.passed(); });
}

}  // namespace opcheck
