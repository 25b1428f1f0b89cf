#include "ops/library/program.h"

#include "ops/graph/derivative.h"
#include "ops/graph/forms.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

// cotangent(y) has a value only inside the backward rule of y.
void require_no_loose_cotangent(const Graph& graph, const DerivativeOrder& tensors) {
  const auto require = [&](const std::vector<int>& roots, int allowed) {
    for (const int id : graph.needed_by(roots)) {
      if (graph[id].is("input") && graph[id].number < 0 && id != allowed)
        throw Error("cotangent(y) can be used only for the gradients in backward(y, ...).");
    }
  };
  require(tensors.roots(), -1);
  if (!graph.assumptions.empty()) require(graph.assumptions, -1);
  for (const auto& [number, rule] : graph.gradient_rules) require(rule.gradients, rule.cotangent);
}

// The "recorded" nodes behind the results, from node number `first` on.
std::vector<Slot> recorded_slots(const Graph& graph, const DerivativeOrder& tensors, int first) {
  std::vector<Slot> slots;
  for (const int id : graph.needed_by(tensors.roots())) {
    if (id >= first && graph[id].is("recorded"))
      slots.push_back({graph[id].label(), graph[id].shape, graph[id].dtype, id});
  }
  return slots;
}

}  // namespace

Shape turning_order(const Signature& signature, const InputDeclaration& input, size_t rank) {
  const Op& op = *signature.op;
  if (!op.transposes_by_rotation || input.name != op.inputs[0].name)
    return matrix_transposition(rank);
  const bool is_turned = attribute_number(signature.attributes.at(input.transposed_by)) != 0;
  return is_turned ? rotated_order(rank) : inverse_order(rotated_order(rank));
}

std::string product_name(const std::string& output, int order) {
  return cat("jvp", order == 1 ? "" : std::to_string(order), "_", output);
}

std::vector<int> DerivativeOrder::roots() const { return collect(outputs, &Slot::node); }

Program::Program(Signature signature) : signature_(std::move(signature)) {
  DerivativeOrder& tensors = orders_.emplace_back();
  arguments_.graph = graph_.get();
  graph_->chosen = signature_.choices;
  arguments_.attributes = op().resolve(signature_.attributes);
  add_inputs(tensors);
  signature_.attributes = arguments_.attributes;
  if (op().origin) signature_.op = op().origin->traced(signature_);
  graph_->has_step_dtypes = op().has_step_dtypes;
  if (op().complete) op().complete(arguments_);
  signature_.attributes = arguments_.attributes;
  add_outputs(tensors);
}

void Program::add_inputs(DerivativeOrder& forward) {
  using Kind = InputDeclaration::Kind;
  for (const InputDeclaration& declared : op().inputs) {
    std::vector<Expr>& tensors = arguments_.tensors[declared.name];
    for (const InputSignature& given : signature_.inputs) {
      if (given.input != declared.name) continue;
      const std::string suffix = declared.kind == Kind::kList ? cat("[", tensors.size(), "]") : "";
      const int slot = static_cast<int>(forward.inputs.size());
      if (given.is_complex && op().statements.empty() && !op().origin) {
        throw ArgumentError(
            declared.name,
            cat(op().name, R"( takes no complex numbers. Write the op with "define".)"));
      }
      owners_shape(given.shape, given.is_complex);
      tensors.push_back(input(*graph_, slot, given.shape, given.dtype));
      tensors.back().is_complex = given.is_complex;
      forward.inputs.push_back(
          {declared.name + suffix, given.shape, given.dtype, tensors.back().id,
           declared.has_gradient && !(op().settle && is_minifloat(given.dtype)) &&
               given.wants_gradient && is_float(given.dtype) && !is_code_float(given.dtype),
           declared.name, -1, given.is_complex});
    }
    if (!tensors.empty() || declared.extension) continue;
    if (declared.kind != Kind::kOptional) {
      throw ArgumentError(declared.name, cat(op().name, " needs the input \"", declared.name,
                                             "\"; it takes ", join(names_of(op().inputs)), "."));
    }
    forward.inputs.push_back({.name = declared.name,
                              .dtype = declared.dtype.value_or(signature_.dtype),
                              .origin = declared.name});
  }
}

void Program::add_outputs(DerivativeOrder& tensors) {
  const std::vector<Expr> written = op().define(arguments_);
  const std::vector<Expr> results = in_standard_form(written);
  for (size_t i = 0; i < results.size(); ++i) {
    const OutputDeclaration& declared = op().outputs[i];
    DType dtype = signature_.out_dtype.value_or(signature_.dtype);
    if (declared.dtype) dtype = *declared.dtype;
    // People write .double() to make a reference accurate, not to ask it of a kernel.
    const DType own = results[i].node().dtype;
    if (op().has_step_dtypes && (!is_float(own) || (!signature_.out_dtype && own != DType::kF64)))
      dtype = own;
    if (declared.has_own_dtype) dtype = own;
    Slot slot{declared.name, results[i].shape(), dtype,
              results[i].id, !declared.aux,      declared.name};
    const auto shared = std::ranges::find(tensors.inputs, declared.in_place, &Slot::name);
    const bool in_place = shared != tensors.inputs.end();
    slot.dtype = result_dtype(slot.name, in_place ? shared->dtype : dtype);
    slot.is_complex = written[i].is_complex;
    if (slot.is_complex) slot.dtype = complex_parts(slot.dtype);
    slot.differentiable = slot.differentiable && is_float(slot.dtype) && !is_code_float(slot.dtype);
    if (is_code_float(slot.dtype) && own != slot.dtype)
      slot.node = round_to(results[i], {slot.dtype}).id;
    if (in_place && (shared->shape != slot.shape || shared->dtype != slot.dtype)) {
      throw ArgumentError(
          shared->name, cat(slot.name, " is ", dtype_name(slot.dtype), " ", shape_text(slot.shape),
                            ", so it cannot take the place of ", shared->name, ", which is ",
                            dtype_name(shared->dtype), " ", shape_text(shared->shape), "."));
    }
    if (in_place) slot.in_place = static_cast<int>(shared - tensors.inputs.begin());
    tensors.outputs.push_back(slot);
  }
  require_no_loose_cotangent(*graph_, tensors);
  tensors.intermediates = recorded_slots(*graph_, tensors, 0);
}

DType Program::result_dtype(const std::string& name, DType otherwise) const {
  const auto given = signature_.dtypes.find(name);
  return given == signature_.dtypes.end() ? otherwise : given->second;
}

DerivativeOrder Program::differentiate(const DerivativeOrder& last, int order) const {
  DerivativeOrder tensors{.inputs = last.inputs};
  std::vector<std::pair<Expr, Expr>> seeds;
  for (const Slot& output : last.outputs) {
    Slot slot{.name = "v_" + output.name,
              .shape = output.shape,
              .dtype = output.dtype,
              .differentiable = output.differentiable,
              .origin = output.origin,
              .is_complex = output.is_complex};
    if (output.differentiable) {
      const Expr v =
          input(*graph_, static_cast<int>(tensors.inputs.size()), slot.shape, slot.dtype);
      seeds.emplace_back(Expr{graph_.get(), output.node}, v);
      slot.node = v.id;
    }
    tensors.inputs.push_back(slot);
  }
  std::vector<Expr> wanted;
  for (const Slot& slot : last.inputs) {
    if (slot.differentiable) wanted.push_back({graph_.get(), slot.node});
  }
  const int first_new = graph_->size();
  const std::vector<Expr> gradients = pull_back(seeds, wanted);
  auto gradient = gradients.begin();
  for (Slot slot : last.inputs) {
    slot.name = cat("d", order == 1 ? "" : std::to_string(order), slot.name);
    slot.dtype = result_dtype(slot.name,
                              is_minifloat(slot.dtype) ? orders_[0].outputs[0].dtype : slot.dtype);
    slot.node = slot.differentiable ? (gradient++)->id : -1;
    tensors.outputs.push_back(slot);
  }
  if (order == 1) tensors.intermediates = recorded_slots(*graph_, tensors, first_new);
  return tensors;
}

DerivativeOrder Program::differentiate_forward(const DerivativeOrder& last, int order) const {
  DerivativeOrder tensors{.inputs = last.inputs};
  std::vector<std::pair<Expr, Expr>> tangents;
  for (Slot slot : orders_[0].inputs) {
    slot.name = cat("t", order == 1 ? "" : std::to_string(order), "_", slot.name);
    const Expr x{graph_.get(), std::exchange(slot.node, -1)};
    if (slot.differentiable) {
      const Expr t =
          input(*graph_, static_cast<int>(tensors.inputs.size()), slot.shape, slot.dtype);
      tangents.emplace_back(x, t);
      slot.node = t.id;
    }
    tensors.inputs.push_back(slot);
  }
  std::vector<Expr> moved;
  for (const Slot& slot : last.outputs) {
    if (slot.differentiable) moved.push_back({graph_.get(), slot.node});
  }
  const std::vector<Expr> products = push_forward(tangents, moved);
  auto product = products.begin();
  for (Slot slot : last.outputs) {
    slot.name = product_name(slot.origin, order);
    slot.node = slot.differentiable ? (product++)->id : -1;
    slot.in_place = -1;
    tensors.outputs.push_back(slot);
  }
  return tensors;
}

const DerivativeOrder& Program::at_order(int order) const {
  for (auto next = static_cast<int>(orders_.size()); next <= order; ++next) {
    orders_.push_back(signature_.is_forward ? differentiate_forward(orders_.back(), next)
                                            : differentiate(orders_.back(), next));
  }
  return orders_[order];
}

int Program::highest_order() const {
  const bool both = std::ranges::any_of(orders_[0].inputs, &Slot::differentiable) &&
                    std::ranges::any_of(orders_[0].outputs, &Slot::differentiable);
  return both ? kMaxOrder : 0;
}

}  // namespace opcheck
