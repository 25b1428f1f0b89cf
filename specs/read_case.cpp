// A case's tensors and attributes, checked against its op.
#include "ops/support/text.h"
#include "ops/text/syntax.h"
#include "specs/reading.h"
#include "specs/references.h"
#include "specs/spec.h"

namespace opcheck {
namespace {

using InputKind = InputDeclaration::Kind;

class CaseReader {
 public:
  CaseReader(const Draft& draft, const OpDefinitions& definitions)
      : draft_(draft),
        definitions_(definitions),
        op_(*draft.op),
        reference_(reference_of(op_)),
        tensors_(draft) {}

  Case read() {
    case_.file = draft_.file;
    if (!draft_.swept.empty()) case_.label = cat("[", join(draft_.swept, ","), "]");
    case_.name = draft_["name"] != nullptr ? draft_["name"]->string() : op_.name;
    if (case_.name.empty()) draft_["name"]->fail("a name cannot be empty.");
    try {
      read_signature();
      program_ = std::make_unique<const Program>(case_.signature);
      case_.signature.op = program_->signature().op;
      validate_inputs();
      read_options(draft_, [&] { return result_names(); }, program_->graph(), case_);
      read_contract(draft_, *program_, tensors_, case_);
      read_results();
    } catch (const SpecError&) {
      throw;
    } catch (const DefinitionError& error) {
      if (reference_ != nullptr) {
        draft_.item->fail(
            cat("the reference was imported wrongly; please report this: ", error.what()));
      }
      const Item& statements =
          definitions_.item->at(error.op == op_.name ? draft_["op"]->text : error.op).at("define");
      statements.one_or_many()[error.statement]->fail_inside(
          error.offset,
          statements.document->places() == Document::Places::kKeywords
              ? with_sweep_note(error.what())
              : cat(error.what(), " (for cases[", draft_.item->key, "]", sweep_note(), ")"));
    } catch (const ArgumentError& error) {
      item_of(error.argument()).fail(with_sweep_note(error.what()));
    } catch (const Error& error) {
      draft_.item->fail(with_sweep_note(error.what()));
    }
    check_dimensions();
    case_.data_files = tensors_.files();
    for (const std::string& name : tensors_.used())
      case_.dimensions[name] = draft_.dimensions.at(name)->integer(0, kMaxElements);
    case_.json = resolved_json(draft_, definitions_, case_);
    return std::move(case_);
  }

 private:
  std::string sweep_note() const { return draft_.swept.empty() ? "" : " at " + join(draft_.swept); }

  std::string with_sweep_note(const std::string& message) const {
    return draft_.swept.empty() ? message : cat(message, "\nThis is the sweep", sweep_note(), ".");
  }

  const Item& item_of(const std::string& argument) const {
    if (draft_.attributes.contains(argument)) return *draft_.attributes.at(argument);
    const Item* inputs = draft_["inputs"];
    if (inputs == nullptr) return *draft_.item;
    return inputs->find(argument) != nullptr ? inputs->at(argument) : *inputs;
  }

  void read_signature() {
    Signature& signature = case_.signature;
    signature.op = draft_.op;
    signature.dtype = examples_dtype();
    if (const Item* dtype = draft_["dtype"]) {
      signature.dtype = read_dtype(*dtype);
      signature.is_complex = reference_has_no_examples() && names_complex_dtype(*dtype);
      if (!is_float(signature.dtype)) {
        dtype->fail("a case's dtype is a floating-point type; single inputs may be integers.");
      }
    }
    if (const Item* dtype = draft_["out_dtype"]; dtype != nullptr && dtype->is_object()) {
      for (const Item* each : dtype->members()) signature.dtypes[each->key] = read_dtype(*each);
    } else if (dtype != nullptr) {
      signature.out_dtype = read_dtype(*dtype);
    }
    for (const auto& [name, item] : draft_.attributes) {
      signature.attributes[name] = read_attribute(*item);
    }
    signature.attributes = op_.resolve(signature.attributes);

    const Item* inputs = draft_["inputs"];
    if (inputs != nullptr) inputs->members(names_of(op_.inputs));
    for (const InputDeclaration& declared : op_.inputs) {
      const Item* item = inputs != nullptr ? inputs->find(declared.name) : nullptr;
      if (item == nullptr && add_example(declared.name)) continue;
      if (item == nullptr || item->is_null()) {
        const InputForm form = form_of(declared);
        if ((declared.kind == InputKind::kRequired && takes_dimensions()) ||
            (form.is_needed && form.shape))
          add_input(declared, declared.name, nullptr);
      } else if (declared.kind != InputKind::kList) {
        add_input(declared, declared.name, item);
      } else {
        for (const Item* each : item->array()) {
          add_input(declared, cat(declared.name, "[", each->key, "]"), each);
        }
      }
    }
    if (const Item* names = draft_["no_grad"]) read_no_grad(*names);
    if (const Item* names = draft_["fixed"]) read_fixed(*names);
  }

  bool reference_has_no_examples() const {
    return reference_ == nullptr || reference_->examples().empty();
  }

  // That of the first float among them. Real ones come first, since complex ones have no 16 bits.
  DType examples_dtype() const {
    if (reference_ == nullptr) return DType::kF32;
    for (const bool is_complex : {false, true}) {
      for (const auto& [name, example] : reference_->examples()) {
        if (is_float(example.dtype) && example.is_complex == is_complex) return example.dtype;
      }
    }
    return DType::kF32;
  }

  // False if the op has none for this input.
  bool add_example(const std::string& input) {
    if (reference_ == nullptr) return false;
    for (const auto& [name, example] : reference_->examples()) {
      if (name != input) continue;
      const DType dtype = example.dtype == examples_dtype() ? case_.signature.dtype : example.dtype;
      const Values& values = example.source.given;
      case_.signature.inputs.push_back({name, values.shape(),
                                        example.is_complex ? complex_parts(dtype) : dtype,
                                        example.differentiable, values, example.is_complex});
      case_.sources[name] = example.source;
      slots_.push_back(name);
      return true;
    }
    return false;
  }

  bool takes_dimensions() const {
    return !op_.matrix_axes.empty() &&
           std::ranges::any_of(std::array{"M", "N", "K"},
                               [&](auto name) { return draft_.dimensions.contains(name); });
  }

  // Also names its axes.
  Shape matrix_shape(const InputDeclaration& declared, const Item& user,
                     std::vector<std::string>& names) {
    Shape shape;
    for (const char letter : op_.matrix_axes.at(&declared - op_.inputs.data())) {
      shape.push_back(tensors_.dimension(names.emplace_back(1, letter), user));
    }
    if (!declared.transposed_by.empty() &&
        attribute_number(case_.signature.attributes.at(declared.transposed_by)) != 0) {
      std::ranges::reverse(shape);
      std::ranges::reverse(names);
    }
    return shape;
  }

  InputForm form_of(const InputDeclaration& declared) const {
    return op_.settle ? op_.settle(declared.name, case_.signature, nullptr)
                      : InputForm{declared.dtype};
  }

  void add_input(const InputDeclaration& declared, const std::string& slot, const Item* item) {
    const InputForm form = form_of(declared);
    const DType usual = form.dtype.value_or(case_.signature.dtype);
    const Item& place = item != nullptr ? *item : *draft_.item;
    TensorEntry entry = item != nullptr
                            ? tensors_.read(*item, usual, case_.signature.is_complex && !form.dtype)
                            : TensorEntry{};
    if (!entry.shape) entry.shape = form.shape;
    if (!entry.shape && !takes_dimensions()) place.fail("\"shape\" is missing.");
    if (draft_.sources != nullptr && draft_.sources->contains(slot))
      entry.source = draft_.sources->at(slot);
    DType dtype = entry.dtype.value_or(
        usual == DType::kBool && gives_numbers(entry.source) ? case_.signature.dtype : usual);
    if (entry.is_complex) dtype = complex_parts(dtype);
    check_range(place, entry.source, dtype);
    case_.signature.inputs.push_back(
        {declared.name,
         entry.shape ? *entry.shape : matrix_shape(declared, place, entry.source.dimensions),
         dtype});
    case_.signature.inputs.back().is_complex = entry.is_complex;
    if (reference_ != nullptr) {
      InputSignature& input = case_.signature.inputs.back();
      input.example = entry.source.given;
      if (entry.source.fill)
        input.example = stored_as(draw(*entry.source.fill, input.shape, 0, slot), dtype);
    }
    case_.sources[slot] = entry.source;
    slots_.push_back(slot);
  }

  // Whether the values are plainly more than true and false, as a mask that is added is.
  static bool gives_numbers(const Source& source) {
    const auto is_number = [](double x) { return x != 0 && x != 1; };
    if (source.given) return count_if(is_number, source.given) > 0;
    if (!source.fill) return false;
    if (source.fill->kind == Fill::Kind::kConstant) return is_number(source.fill->first);
    return source.fill->kind != Fill::Kind::kIntegers;
  }

  // The places in the signature of the input, or of the element of a list, that has this name.
  std::vector<size_t> inputs_named(const Item& name) const {
    if (op_.find_input(name.string()) == nullptr && !contains(slots_, name.text)) {
      name.fail(cat(op_.name, " has no input \"", name.text, "\". ",
                    suggestion(name.text, names_of(op_.inputs))));
    }
    std::vector<size_t> places;
    for (size_t i = 0; i < slots_.size(); ++i) {
      if (name.text == case_.signature.inputs[i].input || name.text == slots_[i])
        places.push_back(i);
    }
    return places;
  }

  void read_no_grad(const Item& names) {
    for (const Item* name : names.one_or_many()) {
      for (const size_t i : inputs_named(*name)) case_.signature.inputs[i].wants_gradient = false;
    }
  }

  void read_fixed(const Item& names) {
    for (const Item* name : names.one_or_many()) {
      case_.fixed.insert(name->string());
      if (name->text == "parameters" && op_.find_input(name->text) == nullptr) {
        for (auto& [slot, source] : case_.sources)
          source.is_kept = source.is_kept || source.is_parameter;
        continue;
      }
      for (const size_t i : inputs_named(*name)) {
        Source& source = case_.sources.at(slots_[i]);
        source.is_kept = source.is_held = true;
      }
    }
  }

  void validate_inputs() const {
    if (!op_.validate) return;
    for (const Slot& slot : program_->at_order(0).inputs) {
      if (!slot.present()) continue;
      const Source& source = case_.sources.at(slot.name);
      if (source.given) op_.validate(slot.name, source.given, program_->arguments());
      if (!source.fill || is_float(slot.dtype)) continue;
      const Fill& fill = *source.fill;
      const double last = fill.kind == Fill::Kind::kConstant ? fill.first : fill.second;
      if (fill.kind != Fill::Kind::kConstant && fill.kind != Fill::Kind::kIntegers) {
        throw ArgumentError(slot.name, R"(this input takes an "integers" or a "constant" fill.)");
      }
      op_.validate(slot.name, Values({3}, {fill.first, std::min(fill.first + 1, last), last}),
                   program_->arguments());
    }
  }

  std::vector<std::string> result_names() const {
    std::vector<std::string> names;
    for (int order = 0; order <= kMaxOrder; ++order) {
      for (const Slot& slot : program_->at_order(order).outputs) names.push_back(slot.name);
      for (const Slot& slot : program_->at_order(0).outputs) {
        if (order > 0 && case_.forward_mode) names.push_back(product_name(slot.name, order));
      }
    }
    return names;
  }

  // The result that `item`'s key names, and its order.
  std::pair<const Slot*, int> result(const Item& item, const std::string& name) const {
    for (int order = 0; order <= kMaxOrder; ++order) {
      for (const Slot& slot : program_->at_order(order).outputs) {
        if (slot.name == name) return {&slot, order};
      }
    }
    item.fail_at_key(cat("there is no result \"", name, "\". ", suggestion(name, result_names())));
  }

  Source read_like(const Item& item, const Slot& slot, bool may_copy) {
    if (!slot.present()) item.fail_at_key(cat(slot.name, " is not computed in this case."));
    const TensorEntry entry = tensors_.read(item, slot.dtype, slot.is_complex, may_copy);
    if (entry.shape && entry.shape != slot.shape) {
      item.fail(with_sweep_note(cat(slot.name, " is ", shape_text(slot.shape), ", but this is ",
                                    shape_text(*entry.shape), ".")));
    }
    return entry.source;
  }

  void read_cotangent(const Item& item) {
    const bool prefixed = item.key.starts_with("v_") && !contains(result_names(), item.key);
    const auto [slot, order] = result(item, item.key.substr(prefixed ? 2 : 0));
    if (!slot->differentiable && slot->present()) {
      item.fail_at_key(cat(slot->name, " is not differentiated, so it has no cotangent."));
    }
    const Source& source = case_.sources["v_" + slot->name] = read_like(item, *slot, true);
    check_range(item, source, slot->dtype);
    if (source.from.empty()) return;
    const auto [from, from_order] = result(item.at("from"), source.from);
    if (from_order != order || !from->present() || from->shape != slot->shape) {
      item.at("from").fail(
          cat("this must be a result of the same order and shape as ", slot->name, "."));
    }
  }

  void read_expected(const Item& item) {
    const auto [slot, order] = result(item, item.key);
    if (order > case_.order.value_or(kMaxOrder)) {
      if (draft_.order_is_forced) return;
      item.fail_at_key(
          cat(slot->name, " is a result of order ", order, ", past the case's order."));
    }
    const Source& source = case_.expect[slot->name] = read_like(item, *slot, false);
    if (!source.given && (!source.fill || source.fill->kind != Fill::Kind::kConstant)) {
      item.fail(R"(an expected result needs "values", a "file" or a constant "fill".)");
    }
  }

  void read_results() {
    case_.order_stated = case_.order.has_value();
    if (draft_.order_is_forced || (reference_ != nullptr && !case_.order))
      case_.order = std::min(case_.order.value_or(1), program_->highest_order());
    if (case_.order > program_->highest_order()) {
      draft_["order"]->fail(with_sweep_note("no input has a gradient, so the order must be 0."));
    }
    if (const Item* dtypes = draft_["out_dtype"]; dtypes != nullptr && dtypes->is_object()) {
      for (const Item* each : dtypes->members()) result(*each, each->key);
    }
    if (const Item* cotangents = draft_["cotangents"]) {
      for (const Item* each : cotangents->members()) read_cotangent(*each);
    }
    if (const Item* expect = draft_["expect"]) {
      for (const Item* each : expect->members()) read_expected(*each);
    }
  }

  // A name that no shape uses is a slip, unless it only came from the defaults.
  void check_dimensions() const {
    const auto is_own = [&](const Item* item) {
      while (item != nullptr && item != draft_.item) item = item->parent;
      return item != nullptr;
    };
    std::vector<std::string> known(tensors_.used().begin(), tensors_.used().end());
    for (const Members* members : {&draft_.dimensions, &draft_.constraints}) {
      for (const auto& [name, item] : *members) {
        const bool is_swept = item->parent->is_array();
        if (tensors_.used().contains(name) || (!is_own(item) && !is_swept)) continue;
        if (members == &draft_.constraints && !draft_.dimensions.contains(name)) {
          if (case_.contract.constraints.contains(name)) continue;
          for (const auto& more : {names_of(op_.attributes), names_of(op_.inputs)})
            known.insert(known.end(), more.begin(), more.end());
          item->fail_at_key(cat("no shape uses \"", name, "\", and it is no attribute or input. ",
                                suggestion(name, known)));
        }
        if (!is_swept)
          item->fail_at_key(cat("no shape uses \"", name, "\". ", suggestion(name, known)));
        for (const auto& more : {names_of(op_.attributes), case_keys()}) {
          known.insert(known.end(), more.begin(), more.end());
        }
        item->parent->fail_at_key(cat("\"", name, "\" is no attribute of ", op_.name,
                                      ", no dimension and no key. ", suggestion(name, known)));
      }
    }
  }

  const Draft& draft_;
  const OpDefinitions& definitions_;
  const Op& op_;
  const Reference* reference_;
  TensorReader tensors_;
  Case case_;
  std::vector<std::string> slots_;  // of signature.inputs
  std::unique_ptr<const Program> program_;
};

}  // namespace

Case read_case(const Draft& draft, const OpDefinitions& definitions) {
  return CaseReader(draft, definitions).read();
}

}  // namespace opcheck
