#include "specs/exchange.h"

#include <unistd.h>

#include "ops/support/text.h"

namespace opcheck {

constexpr int64_t kMostTracedElements = int64_t{1} << 28;

static TensorView view_at(std::string& bytes, size_t offset, DType dtype, const Shape& shape) {
  return {reinterpret_cast<std::byte*>(bytes.data()) + offset, dtype, shape, dense_strides(shape),
          true};
}

Exchange::Exchange(const char* ask, const std::string& source)
    : path_(std::filesystem::temp_directory_path() / "opcheck-XXXXXX") {
  const int descriptor = mkstemp(path_.data());
  if (descriptor < 0) throw Error(cat("cannot make the file ", path_, "."));
  close(descriptor);
  question = {{"ask", ask},
              {"reference", Json::parse(source)},
              {"data", path_text(path_)},
              {"limit", kMostTracedElements}};
}

Exchange::~Exchange() { unlink(path_.c_str()); }

void Exchange::add(const char* list, const std::string& name, const Values& values, DType dtype,
                   bool is_complex) {
  const size_t offset = (bytes_.size() + 7) / 8 * 8;
  bytes_.resize(offset + (values.size() * byte_size(dtype)));
  store(values, view_at(bytes_, offset, dtype, values.shape()));
  question[list].push_back({{"name", name},
                            {"dtype", dtype_name(dtype, is_complex)},
                            {"shape", owners_shape(values.shape(), is_complex)},
                            {"offset", offset},
                            {"end", bytes_.size()}});
}

void Exchange::add_inputs(const Signature& signature, const Arrays& values, bool widened) {
  question["draws_seed"] = signature.draws_seed;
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
          widened && is_float(input.dtype) ? DType::kF64 : input.dtype, input.is_complex);
      ++count;
    }
    if (count == 0) question["slots"].push_back(nullptr);
    question["counts"].push_back(std::max(count, 1));
  }
}

void Exchange::add_call(const Program& program, int order, const Arrays& inputs, bool widened) {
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
      add("cotangents", slot.name, inputs[forward.inputs.size() + i], DType::kF64, slot.is_complex);
  }
}

Json Exchange::send(const AskPython& ask, const std::string& framework) {
  write_file(path_, bytes_);
  Json answer = Json::parse(ask(framework, dumped(question)));
  bytes_ = read_file(path_);
  return answer;
}

Arrays Exchange::results(const AskPython& ask, const std::string& framework) {
  Arrays all;
  for (const Json& entry : send(ask, framework).value("results", Json::array()))
    all.push_back(entry.is_null() ? Values() : tensor(entry).first);
  return all;
}

std::pair<Values, DType> Exchange::tensor(const Json& entry) {
  const TensorView view = view_in(bytes_, entry);
  return {load<double>(view), view.dtype};
}

DType dtype_in(const Json& name) {
  return parse_real_dtype(name.get<std::string>()).value_or(DType::kF32);
}

HeldForm form_in(const Json& entry) {
  const bool is_complex = parse_complex_dtype(entry.at("dtype").get<std::string>()).has_value();
  return {held_shape(entry.at("shape"), is_complex), dtype_in(entry.at("dtype")), is_complex};
}

TensorView view_in(std::string& bytes, const Json& entry) {
  const HeldForm form = form_in(entry);
  const size_t offset = entry.at("offset");
  ensure(offset + (element_count(form.shape) * byte_size(form.dtype)) <= bytes.size(),
         "a tensor is cut short");
  return view_at(bytes, offset, form.dtype, form.shape);
}

Json without_error(Json answer) {
  if (answer.contains("error")) throw Error(answer["error"].get<std::string>());
  return answer;
}

}  // namespace opcheck
