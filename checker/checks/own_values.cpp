#include "checker/checks/own_values.h"

#include "ops/support/text.h"
#include "ops/tensor/scalar.h"
#include "ops/tensor/storage.h"
#include "reports/wording.h"

namespace opcheck {

Case with_baked_inputs(Case c, const Support& support) {
  if (support.baked_inputs.empty()) return c;
  for (InputSignature& input : c.signature.inputs) {
    if (!contains(support.baked_inputs, input.input)) continue;
    input.wants_gradient = false;
    c.sources.at(input.input).is_kept = true;
  }
  if (c.order > 0) c.order = std::min(*c.order, Program(c.signature).highest_order());
  return c;
}

std::string unchecked_parameters(const Case& written, const Program& program,
                                 const Support& support, const std::set<std::string>& kernels_own) {
  if (written.order == 0 || written.fixed.contains("parameters")) return "";
  std::vector<std::string> ours = program.op().constant_parameters;
  for (const InputSignature& input : written.signature.inputs) {
    const std::vector<Slot>& slots = program.at_order(0).inputs;
    const auto slot = std::ranges::find(slots, input.input, &Slot::name);
    if (contains(support.baked_inputs, input.input) && input.wants_gradient &&
        is_float(input.dtype) && !written.fixed.contains(input.input) && is_read(program, 0, *slot))
      ours.push_back(input.input);
  }
  std::vector<std::string> parts;
  if (!ours.empty())
    parts.push_back(cat("the kernel has no counterpart of the reference's ", some_of(ours)));
  if (!kernels_own.empty()) {
    parts.push_back(cat("the reference has no counterpart of the kernel's ",
                        some_of({kernels_own.begin(), kernels_own.end()})));
  }
  return parts.empty()
             ? ""
             : cat("the gradients of some parameters could not be checked: ", join(parts, ", and "),
                   R"(. Give both the same parameters, or name these in "no_grad" or "fixed")");
}

Cause differences_as_cause(const Support& support) {
  constexpr size_t kMostNamed = 8;
  std::vector<std::string> lines = support.differences;
  if (lines.size() > kMostNamed) {
    lines.resize(kMostNamed);
    lines.push_back(cat(support.differences.size() - kMostNamed, " more tensors differ."));
  }
  return {"other_weights", join(lines, "\n")};
}

std::vector<std::string> substituted_inputs(const Case& c, const Program& program,
                                            const Support& support, const Arrays& inputs) {
  std::vector<std::string> names;
  const std::vector<Slot>& slots = program.at_order(0).inputs;
  for (size_t i = 0; i < std::min(slots.size(), inputs.size()); ++i) {
    const Values given = source_of(c, slots[i]).given;
    if (contains(support.replaced_inputs, slots[i].name) ||
        (given && inputs[i] && count_if(differs, stored_as(given, slots[i].dtype), inputs[i]) > 0))
      names.push_back(slots[i].name);
  }
  return names;
}

}  // namespace opcheck
