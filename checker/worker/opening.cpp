#include "checker/worker/opening.h"

#include "checker/worker/protocol.h"
#include "ops/support/text.h"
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
         {"slots", std::ranges::count(program.level(0).inputs, input.name, &Slot::origin)}});
  }
  for (const Slot& slot : program.level(0).inputs) {
    request["wanted"].push_back(slot.differentiable);
    request["overwritten"].push_back(c.contract.may_overwrite(slot, "inputs"));
  }
  for (const Slot& slot : program.level(0).outputs) {
    request["outputs"].push_back({{"name", slot.name},
                                  {"in_place", slot.in_place},
                                  {"dtype", dtype_name(slot.dtype)},
                                  {"differentiable", slot.differentiable}});
  }
}

}  // namespace

std::string opening_text(const Case& c, const Program& program, const Target& target, int place,
                         bool stays_awake) {
  Message message;
  Message& request = message["open"];
  request["name"] = target.name.name;
  request["label"] = target.name.text;
  request["file"] = path_text(target.library.empty() ? target.name.file : target.library);
  request["function"] = target.name.function;
  request["device"] = device_names().at(static_cast<size_t>(target.device));
  request["place"] = place;
  request["forward"] = program.signature().is_forward;
  request["stays_awake"] = stays_awake;
  if (target.is_plain_function()) {
    request["op"] = program.op().name;
    request["defined"] = target.defined;
    request["guarded"] = target.name.fills_buffers() && target.device == Device::kCpu;
  } else {
    request["spec"] = signature_spec(c, program.signature());
  }
  if (target.name.kind == ImplementationName::Kind::kFramework) add_calling(request, c, program);
  return message_text(message);
}

std::string opening_key(const Case& c, const Program& program, const Target& target) {
  return cat(
      target.name.text, program.signature().is_forward ? "\nforward\n" : "\n",
      target.is_plain_function() ? program.op().name : signature_spec(c, program.signature()));
}

Naming naming_of(const Case& c, const Program& program, int order, const std::vector<Slot>& saved) {
  const Level& level = program.level(order);
  Naming naming{.dimensions = c.dimensions,
                .inputs = names_of(level.inputs),
                .outputs = names_of(order == 0 ? saved : level.outputs),
                .saved = names_of(saved)};
  for (auto& [name, size] : naming.dimensions) size = 0;
  for (const AttributeDeclaration& declared : program.op().attributes) {
    const Attribute& value = program.signature().attributes.at(declared.name);
    naming.attributes.push_back({declared.name, attribute_text(value), attribute_number(value)});
  }
  return naming;
}

std::string naming_text(const Naming& naming) {
  Message message;
  message["inputs"] = naming.inputs;
  message["outputs"] = naming.outputs;
  message["saved"] = naming.saved;
  message["dims"] = naming.dimensions;
  Message& attributes = message["attrs"];
  for (const auto& [name, text, number] : naming.attributes) {
    Message& each = attributes.emplace_back();
    each.push_back(name);
    each.push_back(text);
    each.push_back(std::bit_cast<uint64_t>(number));
  }
  return message_text(message);
}

}  // namespace opcheck
