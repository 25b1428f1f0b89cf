#include "checker/worker/opening.h"

#include "specs/references.h"

namespace opcheck {
namespace {

// How a Python function is called.
void add_calling(Message& request, const Case& c, const Program& program) {
  constexpr std::array kKinds{"required", "optional", "list"};
  request["has_formats"] = static_cast<bool>(program.op().settle);
  request["tf32"] = settings_of(c).tf32;
  request["compiled"] = c.mode_stated && c.mode == Mode::kFused;
  const Reference* reference = reference_of(program.op());
  request["reference"] = reference != nullptr ? Message::parse(reference->source()) : Message();
  request["inputs"] = request["wanted"] = request["overwritten"] = Message::array();
  for (const InputDeclaration& input : program.op().inputs) {
    request["inputs"].push_back(
        {{"name", input.name},
         {"kind", kKinds.at(static_cast<size_t>(input.kind))},
         {"slots", std::ranges::count(program.at_order(0).inputs, input.name, &Slot::origin)}});
  }
  for (const Slot& slot : program.at_order(0).inputs) {
    request["wanted"].push_back(slot.differentiable);
    request["overwritten"].push_back(c.contract.may_overwrite(slot, "inputs"));
  }
  for (const Slot& slot : program.at_order(0).outputs) {
    request["outputs"].push_back({{"name", slot.name},
                                  {"in_place", slot.in_place},
                                  {"dtype", dtype_name(slot.dtype, slot.is_complex)},
                                  {"differentiable", slot.differentiable}});
  }
}

}  // namespace

Message opening(const Case& c, const Program& program, const Target& target, int place) {
  Message message;
  Message& request = message["open"];
  request["name"] = target.name.name;
  request["label"] = target.name.text;
  request["file"] = path_text(target.library.empty() ? target.name.file : target.library);
  request["function"] = target.name.function;
  request["device"] = device_names().at(static_cast<size_t>(target.device));
  request["place"] = place;
  request["forward"] = program.signature().is_forward;
  if (target.is_plain_function()) {
    request["op"] = program.op().name;
    request["defined"] = target.defined;
    request["stand_ins"] = path_text(target.stand_ins);
    request["guarded"] = target.name.fills_buffers() && target.device == Device::kCpu;
  } else {
    request["spec"] = signature_spec(c, program.signature());
  }
  if (target.name.kind == ImplementationName::Kind::kFramework) add_calling(request, c, program);
  return message;
}

Message naming(const Case& c, const Program& program, int order, const std::vector<Slot>& saved) {
  const DerivativeOrder& tensors = program.at_order(order);
  Message message;
  message["inputs"] = names_of(tensors.inputs);
  message["outputs"] = names_of(order == 0 ? saved : tensors.outputs);
  message["saved"] = names_of(saved);
  message["dims"] = c.dimensions;
  message["attrs"] = Message::array();
  for (const AttributeDeclaration& declared : program.op().attributes) {
    const Attribute& value = program.signature().attributes.at(declared.name);
    message["attrs"].push_back(
        {declared.name, attribute_text(value), std::bit_cast<uint64_t>(attribute_number(value))});
  }
  return message;
}

}  // namespace opcheck
