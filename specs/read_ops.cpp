// The "ops" of a spec.
#include "ops/library/library.h"
#include "ops/support/text.h"
#include "ops/text/definition.h"
#include "specs/reading.h"
#include "specs/references.h"

namespace opcheck {
namespace {

void claim_name(const Item& item, const std::string& name, std::set<std::string>& taken) {
  if (!is_identifier(name)) {
    item.fail_at_key(cat("\"", name, "\" cannot be a name: use letters, digits and underscores."));
  }
  if (!taken.insert(name).second) item.fail_at_key(cat("the name \"", name, "\" is used twice."));
}

InputDeclaration read_input(const Item& item) {
  using Kind = InputDeclaration::Kind;
  const std::string& text = item.string();
  if (text.ends_with("...")) return {text.substr(0, text.size() - 3), Kind::kList};
  if (text.ends_with('?')) return {text.substr(0, text.size() - 1), Kind::kOptional};
  return {text};
}

OutputDeclaration& output_named(Op& op, const std::string& name, const Item& item) {
  const auto found = std::ranges::find(op.outputs, name, &OutputDeclaration::name);
  if (found == op.outputs.end()) {
    item.fail_at_key(
        cat("\"", name, "\" is not an output. ", suggestion(name, names_of(op.outputs))));
  }
  return *found;
}

void read_in_place(const Item& item, Op& op) {
  for (const Item* pair : item.members()) {
    const InputDeclaration* input = op.find_input(pair->string());
    if (input == nullptr || input->kind != InputDeclaration::Kind::kRequired) {
      pair->fail(cat("\"", pair->text, "\" is not a required input that is one tensor. ",
                     suggestion(pair->text, names_of(op.inputs))));
    }
    if (std::ranges::count(op.outputs, input->name, &OutputDeclaration::in_place) > 0) {
      pair->fail(cat("two outputs cannot both take the place of \"", input->name, "\"."));
    }
    output_named(op, pair->key, *pair).in_place = input->name;
  }
}

void read_places(const Item& item, Op& op) {
  for (const Item* each : item.array()) {
    each->members({"module", "file", "line", "steps"});
    const SourcePlace place{each->at("module").string(), each->at("file").string(),
                            each->at("line").integer(0, INT32_MAX)};
    for (const Item* step : each->at("steps").array()) op.places[step->string()] = place;
  }
}

Op read_signature(const Item& item, const std::string& name) {
  Op op = read_inputs_and_attributes(item, name);
  std::set<std::string> taken;
  for (const auto& names : {names_of(op.inputs), names_of(op.attributes)})
    taken.insert(names.begin(), names.end());
  if (const Item* has_step_dtypes = item.find("typed"))
    op.has_step_dtypes = has_step_dtypes->flag();
  for (const Item* output : item.at("outputs").one_or_many()) {
    if (op.find_input(output->string()) != nullptr) {
      output->fail(cat("\"", output->text, "\" is an input. Give the output a name of its own; ",
                       "\"in_place\" lets it share the input's memory."));
    }
    claim_name(*output, output->text, taken);
    op.outputs.push_back({output->text});
  }
  if (const Item* aux = item.find("aux")) {
    for (const Item* each : aux->one_or_many()) {
      // One that is not among the outputs follows them.
      if (!contains(names_of(op.outputs), each->string())) {
        claim_name(*each, each->text, taken);
        op.outputs.push_back({each->text});
      }
      output_named(op, each->text, *each).aux = true;
    }
  }
  if (op.outputs.empty()) item.at("outputs").fail("an op needs an output.");
  if (const Item* in_place = item.find("in_place")) read_in_place(*in_place, op);
  if (const Item* places = item.find("places")) read_places(*places, op);
  return op;
}

}  // namespace

Attribute read_attribute(const Item& item) {
  switch (item.kind) {
    case Item::Kind::kNull: return {};
    case Item::Kind::kBool: return item.flag();
    case Item::Kind::kNumber: return item.value;
    case Item::Kind::kString: return item.text;
    case Item::Kind::kArray: break;
    default: item.fail_expecting("a number, a flag, a string or a list of numbers");
  }
  return collect(item.children, [](const Item* each) { return each->number(); });
}

Op read_inputs_and_attributes(const Item& item, const std::string& name) {
  Op op{.name = name, .summary = "defined in the spec", .outputs = {}};
  std::set<std::string> taken;
  for (const Item* input : item.at("inputs").array()) {
    claim_name(*input, op.inputs.emplace_back(read_input(*input)).name, taken);
  }
  if (const Item* attributes = item.find("attrs")) {
    for (const Item* each : attributes->members()) {
      claim_name(*each, each->key, taken);
      op.attributes.push_back(
          {.name = each->key, .initial = read_attribute(*each), .may_be_list = true});
    }
  }
  return op;
}

OpPointer read_defined_op(const Item& item, const std::string& name,
                          const std::vector<OpPointer>& earlier) {
  item.members(
      {"inputs", "outputs", "define", "attrs", "in_place", "aux", "typed", "places", "reference"});
  const std::vector<const Item*> lines = item.at("define").one_or_many();
  const std::vector<std::string> statements =
      collect(lines, [](const Item* line) { return line->string(); });
  try {
    // Traced text means the library's ops by their names, whatever else the spec defines.
    const Op op = read_signature(item, name);
    return define_op(op, statements, op.has_step_dtypes ? std::vector<OpPointer>() : earlier);
  } catch (const DefinitionError& error) {
    lines[error.statement]->fail_inside(error.offset, error.what());
  } catch (const ArgumentError& error) {
    item.at("define").fail(error.what());
  }
}

OpDefinitions read_ops(const Item* item, const std::filesystem::path& folder,
                       References* references) {
  OpDefinitions definitions{item, {}};
  if (item == nullptr) return definitions;
  for (const Item* each : item->members()) {
    // NAME#2 is another text for the op that kernels know as NAME.
    const bool has_step_dtypes = each->is_object() && each->find("typed") != nullptr;
    const std::string name =
        each->key.substr(0, has_step_dtypes ? each->key.find('#') : std::string::npos);
    std::set<std::string> taken;
    claim_name(*each, name, taken);
    each->members();
    const Item* reference = each->find("reference");
    if (reference != nullptr && references == nullptr)
      reference->fail("no reference can be imported here.");
    definitions.ops.push_back(reference != nullptr ? references->op_of(*each, folder)
                                                   : read_defined_op(*each, name, definitions.ops));
  }
  return definitions;
}

}  // namespace opcheck
