#include "checker/hunt/space.h"

#include "checker/data/blocks.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

using Kind = Factor::Kind;

// In the order of SizeKind, after "as written".
constexpr std::array kSizeNames{"0",
                                "1",
                                "2",
                                "small",
                                "a tile",
                                "a tile less one",
                                "a tile and one",
                                "a tile and a half",
                                "equal to another",
                                "very long"};

std::vector<Attribute> other_values(const AttributeDeclaration& declared, const Attribute& given) {
  if (declared.is_unused_extension(given)) return {};
  if (!declared.tried.empty()) return {declared.tried.begin(), declared.tried.end()};
  std::vector<Attribute> values(declared.choices.begin(), declared.choices.end());
  if (const bool* flag = std::get_if<bool>(&given)) values.emplace_back(!*flag);
  const double* number = std::get_if<double>(&given);
  if (number == nullptr) return values;
  if (declared.name.find("eps") != std::string::npos) return {1e-6, 1e-3, 0.25};
  if (declared.name.find("axis") != std::string::npos) return {-1.0, 0.0, 1.0};
  if (declared.whole) return {declared.initial, 0.0, 1.0, 2.0};
  return {declared.initial, 0.0, 1.0, -*number, 2.5 * *number};
}

// The Python numbers among a reference's arguments, and whether each is an int.
std::map<std::string, bool> scalars_of(const Program& program) {
  const Reference* reference = reference_of(program.op());
  return reference != nullptr ? reference->scalars() : std::map<std::string, bool>();
}

// They keep their sign, and a rate stays below 1.
std::vector<Attribute> numbers_like(double x, bool is_whole) {
  if (is_whole)
    return x < 1 ? std::vector<Attribute>()
                 : std::vector<Attribute>{x + 1, std::max(x - 1, 1.0), 2 * x};
  if (x == 0) return {0.1, 0.5};
  return {x / 2, x > 0 && x < 1 ? std::sqrt(x) : 2 * x};
}

// Infinity stands for the bound, which may be the size of a dimension.
std::vector<Attribute> values_within(const Constraint& constraint, std::vector<Attribute> values) {
  if (!constraint.one_of.empty()) return constraint.one_of;
  std::erase_if(values, [&](const Attribute& value) {
    return !constraint.numbers.allows(attribute_number(value));
  });
  const Range widest = constraint.at([](const std::string&) { return 1; });
  if (is_finite(widest.lowest)) values.emplace_back(-kInfinity);
  if (is_finite(widest.highest)) values.emplace_back(kInfinity);
  return values;
}

std::string choice_text(const Attribute& value) {
  if (is_finite(attribute_number(value))) return attribute_text(value);
  return attribute_number(value) < 0 ? "its least" : "its largest";
}

}  // namespace

std::vector<const Slot*> present_slots(const Program& program,
                                       const std::vector<TensorForm>& tensors) {
  std::vector<const Slot*> slots;
  std::map<std::string, int> seen;
  for (const TensorForm& tensor : tensors) {
    const auto first = std::ranges::find(program.at_order(0).inputs, tensor.input, &Slot::origin);
    slots.push_back(tensor.present ? &first[seen[tensor.input]++] : nullptr);
  }
  return slots;
}

Space::Space(const Case& c, const Support& support, bool has_own_jvp)
    : case_(c), geometry_(c, support) {
  const Program program(c.signature);
  const Contract& contract = c.contract;
  // The first factors are the dimensions, in their order.
  for (size_t i = 0; i < geometry_.dimensions.size(); ++i) {
    factors_.push_back({.name = geometry_.dimensions[i].name, .subject = i});
    std::vector<std::string>& choices = factors_.back().choices;
    if (geometry_.dimensions[i].one_of.size() != 1)
      choices.insert(choices.end(), kSizeNames.begin(), kSizeNames.end());
  }
  add(Kind::kRank, "rank", names_of(geometry_.ranks));
  add(Kind::kBroadcast, "broadcast", names_of(geometry_.broadcasts));
  if (contract.varies(Aspect::kAttributes))
    add_attribute_factors(program, support.fixed_attributes);
  if (contract.varies(Aspect::kValues) || contract.varies(Aspect::kAttributes))
    add_scalar_factors(program);
  add_tensor_factors(program, support.fixed_inputs);
  // Other kernels are given only the layouts that they claim.
  if (contract.varies(Aspect::kLayouts) && program.op().origin && support.sees_strides &&
      c.layouts.empty())
    add_layout_factor(program);
  if (has_own_jvp && !c.forward_mode) add(Kind::kForwardMode, "forward_mode", {"true"});
  if (!contract.varies(Aspect::kValues)) return;
  const bool states_cotangents = c.sources.size() > c.signature.inputs.size();
  if (states_cotangents) add(Kind::kCotangents, "cotangents", {"random"});
  for (size_t i = 0; i < kFurtherChecks.size(); ++i) {
    if (!(c.*kFurtherChecks[i].flag)) add(Kind::kFurtherCheck, kFurtherChecks[i].key, {"true"}, i);
  }
}

void Space::add(Kind kind, const std::string& name, const std::vector<std::string>& choices,
                size_t subject) {
  Factor factor{.kind = kind, .name = name, .subject = subject};
  factor.choices.insert(factor.choices.end(), choices.begin(), choices.end());
  if (!choices.empty()) factors_.push_back(factor);
}

void Space::add_attribute_factors(const Program& program,
                                  const std::vector<std::string>& ruled_out) {
  for (const AttributeDeclaration& declared : program.op().attributes) {
    if (contains(ruled_out, declared.name) || scalars_of(program).contains(declared.name)) continue;
    const Attribute& given = case_.signature.attributes.at(declared.name);
    Factor factor{.kind = Kind::kAttribute, .name = declared.name, .values = {given}};
    std::vector<Attribute> values =
        other_values(declared, program.signature().attributes.at(declared.name));
    if (case_.contract.constraints.contains(declared.name))
      values = values_within(case_.contract.constraints.at(declared.name), values);
    for (const Attribute& value : values) {
      if (contains(factor.values, value)) continue;
      factor.values.push_back(value);
      factor.choices.push_back(choice_text(value));
    }
    if (factor.values.size() > 1) factors_.push_back(factor);
  }
}

void Space::add_scalar_factors(const Program& program) {
  for (const auto& [name, is_whole] : scalars_of(program)) {
    const Attribute& given = case_.signature.attributes.at(name);
    Factor factor{.kind = Kind::kAttribute, .name = name, .values = {given}};
    std::vector<Attribute> values = numbers_like(attribute_number(given), is_whole);
    if (case_.contract.constraints.contains(name))
      values = values_within(case_.contract.constraints.at(name), values);
    for (const Attribute& value : values) {
      Signature signature = program.signature();
      signature.attributes[name] = value;
      // A number that the reference ignores, such as a block size, may have to fit the tensors.
      const std::optional<Program> other = geometry_.program(signature);
      if (contains(factor.values, value) ||
          (other && other->op().statements == program.op().statements))
        continue;
      factor.values.push_back(value);
      factor.choices.push_back(choice_text(value));
    }
    if (factor.values.size() > 1) factors_.push_back(factor);
  }
}

void Space::add_tensor_factors(const Program& program, const std::vector<std::string>& ruled_out) {
  const std::vector<const Slot*> slots = present_slots(program, geometry_.tensors);
  std::vector<std::string> differentiated;
  for (size_t i = 0; i < geometry_.tensors.size(); ++i) {
    const TensorForm& tensor = geometry_.tensors[i];
    if (program.op().find_input(tensor.input)->kind == InputDeclaration::Kind::kOptional &&
        case_.contract.varies(Aspect::kOptional) && !contains(ruled_out, tensor.input))
      add(Kind::kPresence, tensor.input, {tensor.written ? "absent" : "present"}, i);
    if (is_float(tensor.dtype) && tensor.wants_gradient && !contains(differentiated, tensor.input))
      differentiated.push_back(tensor.input);
    if (tensor.source.is_kept || !case_.contract.varies(Aspect::kValues)) continue;
    const std::vector<ValueChoice> patterns =
        is_integer(tensor.dtype)
            ? (program.op().settle ? code_choices() : tensor.role.choices())
            : value_choices(program, tensor.input, tensor.dtype, tensor.source);
    add(Kind::kValues, cat("values of ", slots[i] != nullptr ? slots[i]->name : tensor.input),
        names_of(patterns), i);
    for (const ValueChoice& each : patterns) factors_.back().patterns.push_back(each);
  }
  if (differentiated.size() > 1 && case_.order != 0)
    add(Kind::kGradients, "no_grad", differentiated);
}

void Space::add_layout_factor(const Program& program) {
  Factor factor{.kind = Kind::kLayout, .name = "layout"};
  for (const Slot& slot : program.at_order(0).inputs) {
    if (!slot.present() || slot.shape.size() < 2) continue;
    const Source& source = case_.sources.at(slot.name);
    if (source.is_held || source.layout != Layout::kDense) continue;
    for (const Layout layout : {Layout::kPadded, Layout::kColumnMajor}) {
      factor.choices.push_back(cat(slot.name, " ", layout_names().at(static_cast<size_t>(layout))));
      factor.layouts.emplace_back(slot.name, layout);
    }
  }
  if (factor.choices.size() > 1) factors_.push_back(factor);
}

Variant Space::as_written() const {
  return {std::vector<size_t>(factors_.size()), geometry_.written_sizes(), case_.seed};
}

std::vector<TensorForm> Space::forms(const Variant& variant, Attributes& attributes) const {
  std::vector<TensorForm> tensors = geometry_.tensors;
  attributes = case_.signature.attributes;
  for (size_t i = 0; i < factors_.size(); ++i) {
    const Factor& factor = factors_[i];
    const size_t choice = variant.choices[i];
    if (choice == 0 || factor.kind == Kind::kSize) continue;
    if (factor.kind == Kind::kRank) geometry_.ranks[choice - 1].apply(tensors);
    if (factor.kind == Kind::kBroadcast) geometry_.broadcasts[choice - 1].apply(tensors);
    if (factor.kind == Kind::kAttribute) attributes[factor.name] = factor.values[choice];
    if (factor.kind == Kind::kPresence)
      tensors[factor.subject].present = !tensors[factor.subject].written;
    for (TensorForm& tensor : tensors) {
      if (factor.kind == Kind::kGradients && tensor.input == factor.choices[choice])
        tensor.wants_gradient = false;
    }
  }
  // A norm's weight covers all the normalised axes.
  const Op& op = *case_.signature.op;
  if (op.statements.empty() && op.find_attribute("axis") != nullptr &&
      op.find_attribute("eps") != nullptr) {
    const std::vector<Axis> axes = tensors[0].axes;
    const auto first = static_cast<int64_t>(attribute_number(attributes.at("axis")));
    for (size_t t = 1; t < tensors.size() && first >= -std::ssize(axes) && first < std::ssize(axes);
         ++t) {
      tensors[t].axes.assign((first < 0 ? axes.end() : axes.begin()) + first, axes.end());
    }
  }
  return tensors;
}

Range Space::range_of(const std::string& name, const Variant& variant) const {
  const auto constraint = case_.contract.constraints.find(name);
  if (constraint == case_.contract.constraints.end()) return {};
  return constraint->second.at([&](const std::string& dimension) {
    const std::vector<Dimension>& all = geometry_.dimensions;
    const auto found = std::ranges::find(all, dimension, &Dimension::name);
    return found != all.end() ? variant.sizes[found - all.begin()] : case_.dimensions.at(dimension);
  });
}

// An attribute that may be varied gives way to its bounds.
bool Space::keeps_to_constraints(const Variant& variant, Attributes& attributes) const {
  for (auto& [name, value] : attributes) {
    double* number = std::get_if<double>(&value);
    const Range range = range_of(name, variant);
    if (number == nullptr || range.is_open()) continue;
    const auto is_it = [&, &name = name](const Factor& factor) {
      return factor.kind == Kind::kAttribute && factor.name == name;
    };
    if (std::ranges::any_of(factors_, is_it))
      *number = std::min(std::max(*number, range.lowest), range.highest);
    if (!range.allows(*number)) return false;
  }
  return true;
}

std::shared_ptr<const Program> Space::program(const Variant& variant) const {
  Attributes attributes;
  const std::vector<TensorForm> tensors = forms(variant, attributes);
  if (!keeps_to_constraints(variant, attributes) || !geometry_.is_safe_to_ask(variant.sizes))
    return nullptr;
  const std::string key = cat(join(variant.sizes), ";", join(variant.choices));
  if (key == latest_.first) return latest_.second;
  Signature signature = geometry_.signature(tensors, variant.sizes, attributes);
  auto input = signature.inputs.begin();
  for (const TensorForm& tensor : tensors) {
    // The example's lengths may not fit these sizes.
    if (tensor.present && tensor.role.kind == Role::Kind::kLengths)
      input->example = Values::constant(input->shape, 1);
    input += tensor.present ? 1 : 0;
  }
  std::optional<Program> found;
  if (!signature.op->origin || geometry_.probe(signature)) found = geometry_.program(signature);
  latest_ = {key, found ? std::make_shared<const Program>(std::move(*found)) : nullptr};
  return latest_.second;
}

std::string Space::describe(const Variant& variant) const {
  std::vector<std::string> parts;
  if (const auto found = program(variant)) {
    for (const Slot& slot : found->at_order(0).inputs) {
      // A module's parameters keep their shapes.
      if (slot.present() && !source_of(case_, slot).is_held)
        parts.push_back(cat(slot.name, " ", shape_text(owners_shape(slot.shape, slot.is_complex))));
    }
  }
  for (size_t i = 0; i < factors_.size(); ++i) {
    const Kind kind = factors_[i].kind;
    if (variant.choices[i] > 0 && kind >= Kind::kAttribute)
      parts.push_back(cat(factors_[i].name, kind == Kind::kAttribute ? " = " : ": ",
                          factors_[i].choices[variant.choices[i]]));
  }
  return join(parts, "; ");
}

}  // namespace opcheck
