#include "specs/references.h"

#include "ops/support/text.h"
#include "specs/exchange.h"
#include "specs/reading.h"
#include "specs/writing.h"

namespace opcheck {
namespace {

constexpr size_t kMostTracesKept = 64;

Arrays examples_in(const Signature& signature) {
  Arrays data;
  for (const InputSignature& input : signature.inputs) {
    data.push_back(input.example && input.example.shape() == input.shape ? input.example
                                                                         : Values());
  }
  return data;
}

bool are_the_same(const Values& a, const Values& b) {
  return a.is(b) || (a && b && count_if(std::not_equal_to(), a, b) == 0);
}

}  // namespace

Reference::Reference(AskPython ask, std::string name, ImplementationName function,
                     const std::string& stated)
    : ask_(std::move(ask)), name_(std::move(name)), function_(std::move(function)) {
  source_ = dumped(Json{{"framework", function_.name},
                        {"file", path_text(function_.file)},
                        {"function", function_.function.empty() ? name_ : function_.function},
                        {"stated", Json::parse(stated)}});
  Exchange exchange("describe", source_);
  const Json answer = without_error(exchange.send(ask_, function_.name));
  signature_ = Json{{"inputs", answer.at("inputs")}, {"attrs", answer.at("attrs")}}.dump();
  scalars_ = answer.at("scalars");
  for (const Json& entry : answer.at("examples")) {
    const auto [values, dtype] = exchange.tensor(entry);
    const bool is_complex = form_in(entry).is_complex;
    Source source{.given = values,
                  .is_kept = entry.at("kept"),
                  .is_signed = entry.at("signed"),
                  .is_held = entry.at("held"),
                  .is_parameter = entry.at("parameter"),
                  .is_trained = entry.at("trained"),
                  .likeness = likeness_of(values, dtype)};
    if (entry.contains("strides"))
      source.strided =
          Strided{entry.at("shape"), entry["strides"], entry.at("storage_offset")}.held(is_complex);
    examples_.emplace_back(entry.at("name"),
                           Example{dtype, source, entry.at("differentiable"), is_complex});
  }
}

OpPointer Reference::op() {
  const Document document(signature_, "the reference's signature");
  Op op = read_inputs_and_attributes(document.root(), name_);
  op.origin = shared_from_this();
  op.define = [](const Arguments&) -> std::vector<Expr> {
    throw Error("an op with a reference cannot be called from a definition");
  };
  return std::make_shared<const Op>(std::move(op));
}

OpPointer Reference::traced(const Signature& signature) {
  std::string key;
  const Arrays data = examples_in(signature);
  for (const InputSignature& input : signature.inputs)
    key += cat(input.input, shape_text(input.shape), dtype_name(input.dtype, input.is_complex));
  for (const auto& [name, value] : signature.attributes)
    key += cat(name, attribute_json_text(value));
  const std::scoped_lock lock(mutex_);
  const auto known = traces_.find(key);
  const auto is_unchanged = [&](const auto& each) {
    return are_the_same(each.second, data[each.first]);
  };
  if (known == traces_.end() || !std::ranges::all_of(known->second.deciding, is_unchanged)) {
    Exchange exchange("trace", source_);
    exchange.add_inputs(signature, data, false);
    const Json answer = without_error(exchange.send(ask_, function_.name));
    Json text = Json::parse(signature_);
    text["outputs"] = answer.at("outputs");
    const Json stated = Json::parse(source_).at("stated").value("aux", Json::array());
    Json aux = answer.at("aux");
    for (const Json& name : stated) aux.push_back(name);
    if (!aux.empty()) text["aux"] = aux;
    if (!answer.at("in_place").empty()) text["in_place"] = answer["in_place"];
    text["typed"] = true;
    text["define"] = answer.at("statements");
    if (!answer.at("places").empty()) text["places"] = answer["places"];
    if (traces_.size() >= kMostTracesKept) traces_.clear();
    Op op = *read_defined_op(Document(text.dump(), "the reference's text").root(), name_, {});
    op.text = text.dump();
    op.has_own_backward = answer.at("has_own_backward");
    answer.at("constant_parameters").get_to(op.constant_parameters);
    Trace& trace = traces_[key] = {op};
    for (size_t i = 0; i < data.size(); ++i) {
      if (contains(answer.at("deciding"), signature.inputs[i].input)) trace.deciding[i] = data[i];
    }
  }
  Op op = traces_.at(key).op;
  op.origin = shared_from_this();
  return std::make_shared<const Op>(std::move(op));
}

std::optional<Probe> Reference::probe(const Signature& signature, int64_t most_steps) const {
  Exchange exchange("probe", source_);
  exchange.add_inputs(signature, examples_in(signature), false);
  exchange.question["most_steps"] = most_steps;
  const Json answer = exchange.send(ask_, function_.name);
  if (answer.contains("error") || answer.at("steps") > most_steps) return std::nullopt;
  return Probe{answer.at("steps"), answer.at("largest"), answer.at("overruns")};
}

Arrays Reference::results(const Program& program, const Arrays& inputs, bool widened) {
  Exchange exchange("evaluate", source_);
  exchange.add_call(program, 0, inputs, widened);
  return exchange.results(ask_, function_.name);
}

Arrays Reference::gradients(const Program& program, const Arrays& inputs, bool widened) {
  Exchange exchange("gradients", source_);
  exchange.add_call(program, 1, inputs, widened);
  return exchange.results(ask_, function_.name);
}

Choices Reference::draws(const Program& program, const Arrays& inputs) {
  Exchange exchange("draws", source_);
  exchange.add_call(program, 0, inputs, false);
  Choices all;
  for (const Values& each : exchange.results(ask_, function_.name))
    all.emplace(std::ssize(all), each);
  return all;
}

const Reference* reference_of(const Op& op) {
  return dynamic_cast<const Reference*>(op.origin.get());
}

OpPointer References::op_of(const Item& item, const std::filesystem::path& folder) {
  item.members({"reference", "inputs", "attrs", "aux"});
  const Item& named = item.at("reference");
  const std::string& text = named.string();
  Json stated = Json::parse(json_text(item));
  stated.erase("reference");
  if (const Item* inputs = item.find("inputs")) {
    for (const Item* each : inputs->array()) each->string();
  }
  if (const Item* attributes = item.find("attrs")) attributes->members();
  try {
    const bool is_callers = text.starts_with("caller:");
    if (!is_callers && !text.starts_with("torch:") && !text.starts_with("jax:"))
      throw Error("a reference is torch:FILE.py:FUNCTION or jax:FILE.py:FUNCTION.");
    const ImplementationName function = parse_implementation(text, folder);
    const std::scoped_lock lock(mutex_);
    OpPointer& op = known_[cat(item.key, "\n", function.absolute_text(), "\n", stated.dump())];
    if (!op) op = std::make_shared<Reference>(ask_, item.key, function, stated.dump())->op();
    return op;
  } catch (const Error& error) {
    named.fail(error.what());
  }
}

}  // namespace opcheck
