#include "specs/references.h"

#include <unistd.h>

#include "ops/support/text.h"
#include "specs/reading.h"
#include "specs/writing.h"

namespace opcheck {
namespace {

constexpr int64_t kMostTracedElements = int64_t{1} << 28;
constexpr size_t kMostTracesKept = 64;

// One question, and the file that holds its tensors and those of the answer.
class Exchange {
 public:
  Exchange(const char* ask, const std::string& source)
      : path_(std::filesystem::temp_directory_path() / "opcheck-XXXXXX") {
    const int descriptor = mkstemp(path_.data());
    if (descriptor < 0) throw Error(cat("cannot make the file ", path_, "."));
    close(descriptor);
    question = {{"ask", ask},
                {"reference", Json::parse(source)},
                {"data", path_text(path_)},
                {"limit", kMostTracedElements}};
  }
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() { unlink(path_.c_str()); }

  // With `widened`, floats go as f64. An input without values gets harmless ones.
  void add_inputs(const Signature& signature, const Arrays& values, bool widened) {
    question["attrs"] = Json::object();
    for (const auto& [name, value] : signature.attributes)
      question["attrs"][name] = attribute_json(value);
    question["slots"] = question["counts"] = Json::array();
    int64_t total = 0;
    for (const InputSignature& input : signature.inputs) total += element_count(input.shape);
    if (total > kMostTracedElements)
      throw Error(
          cat("the inputs are past a reference's limit of ", kMostTracedElements, " elements."));
    for (const InputDeclaration& declared : signature.op->inputs) {
      const bool is_list = declared.kind == InputDeclaration::Kind::kList;
      int count = 0;
      for (size_t i = 0; i < signature.inputs.size(); ++i) {
        const InputSignature& input = signature.inputs[i];
        if (input.input != declared.name) continue;
        const Fill harmless = is_float(input.dtype) ? Fill{Fill::Kind::kUniform, 0.25, 0.75}
                                                    : Fill{Fill::Kind::kConstant,
                                                           input.dtype == DType::kBool ? 1.0 : 0.0};
        add("slots", is_list ? cat(declared.name, "[", count, "]") : declared.name,
            values[i] ? values[i] : draw(harmless, input.shape, 0, declared.name),
            widened && is_float(input.dtype) ? DType::kF64 : input.dtype);
        ++count;
      }
      if (count == 0) question["slots"].push_back(nullptr);
      question["counts"].push_back(std::max(count, 1));
    }
  }

  // The inputs of one order, by slot. Those past order 0's are the cotangents.
  void add_call(const Program& program, int order, const Arrays& inputs, bool widened) {
    const DerivativeOrder& forward = program.at_order(0);
    Arrays present;
    question["wanted"] = question["cotangents"] = question["outputs"] = Json::array();
    for (size_t i = 0; i < forward.inputs.size(); ++i) {
      if (forward.inputs[i].present()) present.push_back(inputs[i]);
      question["wanted"].push_back(forward.inputs[i].differentiable);
    }
    add_inputs(program.signature(), present, widened);
    for (size_t i = 0; i < forward.outputs.size(); ++i) {
      const Slot& slot = forward.outputs[i];
      question["outputs"].push_back(slot.name);
      if (order > 0 && slot.differentiable)
        add("cotangents", slot.name, inputs[forward.inputs.size() + i], DType::kF64);
    }
  }

  // The tensors that it is answered with; none if the function raised.
  Arrays results(const AskPython& ask, const std::string& framework) {
    Arrays all;
    for (const Json& entry : send(ask, framework).value("results", Json::array()))
      all.push_back(entry.is_null() ? Values() : tensor(entry).first);
    return all;
  }

  Json send(const AskPython& ask, const std::string& framework) {
    write_file(path_, bytes_);
    Json answer = Json::parse(ask(framework, dumped(question)));
    bytes_ = read_file(path_);
    return answer;
  }

  // A tensor of the answer.
  std::pair<Values, DType> tensor(const Json& entry) {
    const DType dtype = parse_dtype(entry.at("dtype").get<std::string>()).value_or(DType::kF32);
    const Shape shape = entry.at("shape");
    const size_t offset = entry.at("offset");
    ensure(offset + (element_count(shape) * byte_size(dtype)) <= bytes_.size(),
           "a tensor is cut short");
    return {load<double>(view_at(offset, dtype, shape)), dtype};
  }

  Json question;

 private:
  TensorView view_at(size_t offset, DType dtype, const Shape& shape) {
    return {reinterpret_cast<std::byte*>(bytes_.data()) + offset, dtype, shape,
            dense_strides(shape), true};
  }

  void add(const char* list, const std::string& name, const Values& values, DType dtype) {
    const size_t offset = (bytes_.size() + 7) / 8 * 8;
    bytes_.resize(offset + (values.size() * byte_size(dtype)));
    store(values, view_at(offset, dtype, values.shape()));
    question[list].push_back({{"name", name},
                              {"dtype", dtype_name(dtype)},
                              {"shape", values.shape()},
                              {"offset", offset},
                              {"end", bytes_.size()}});
  }

  std::string path_;
  std::string bytes_;
};

Json without_error(Json answer) {
  if (answer.contains("error")) throw Error(answer["error"].get<std::string>());
  return answer;
}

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
  for (const Json& entry : answer.at("examples")) {
    const auto [values, dtype] = exchange.tensor(entry);
    Source source{.given = values,
                  .is_kept = entry.at("kept"),
                  .is_signed = entry.at("signed"),
                  .is_held = entry.at("held"),
                  .is_parameter = entry.at("parameter"),
                  .is_trained = entry.at("trained"),
                  .likeness = likeness_of(values, dtype)};
    if (entry.contains("strides"))
      source.strided = {values.shape(), entry["strides"], entry.at("storage_offset")};
    examples_.emplace_back(entry.at("name"), Example{dtype, source, entry.at("differentiable")});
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
    key += cat(input.input, shape_text(input.shape), dtype_name(input.dtype));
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
    op.constant_parameters = answer.at("constant_parameters");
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
