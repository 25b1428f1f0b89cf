#include "ops/library/op.h"

#include "ops/support/text.h"

namespace opcheck {
namespace {

template <class Declaration>
const Declaration* find_named(const std::vector<Declaration>& all, const std::string& name) {
  const auto found = std::ranges::find(all, name, &Declaration::name);
  return found == all.end() ? nullptr : &*found;
}

Attribute checked(const AttributeDeclaration& declared, const Attribute& value) {
  const auto refuse = [&](const std::string& wanted) {
    return ArgumentError(declared.name, cat(declared.name, " must be ", wanted, ", but is ",
                                            attribute_text(value), "."));
  };
  const double* number = std::get_if<double>(&value);
  if (std::holds_alternative<std::monostate>(value)) return declared.initial;
  if (std::holds_alternative<bool>(declared.initial)) {
    if (!std::holds_alternative<bool>(value)) throw refuse("true or false");
  } else if (!declared.choices.empty()) {
    std::string word = lower_case(attribute_text(value));
    if (contains(declared.choices, word)) return word;
    throw ArgumentError(declared.name, cat(declared.name, " cannot be \"", attribute_text(value),
                                           "\". ", suggestion(word, declared.choices)));
  } else if (std::holds_alternative<std::string>(declared.initial)) {
    if (!std::holds_alternative<std::string>(value)) throw refuse("a string");
  } else if (declared.whole) {
    if (number == nullptr || *number != std::trunc(*number) || std::abs(*number) > 0x1p53) {
      throw refuse("a whole number");
    }
  } else if (number == nullptr &&
             !(declared.may_be_list && std::holds_alternative<std::vector<double>>(value))) {
    throw refuse("a number");
  }
  return value;
}

}  // namespace

std::string attribute_text(const Attribute& value) {
  if (const auto* flag = std::get_if<bool>(&value)) return *flag ? "true" : "false";
  if (const auto* number = std::get_if<double>(&value)) return number_text(*number);
  if (const auto* word = std::get_if<std::string>(&value)) return *word;
  if (const auto* list = std::get_if<std::vector<double>>(&value)) {
    const std::vector<std::string> items =
        collect(*list, [](double item) { return number_text(item); });
    return cat("[", join(items, ","), "]");
  }
  return "null";
}

double attribute_number(const Attribute& value) {
  if (const auto* flag = std::get_if<bool>(&value)) return *flag ? 1 : 0;
  const auto* number = std::get_if<double>(&value);
  return number != nullptr ? *number : 0;
}

std::optional<Expr> Arguments::optional(const std::string& name) const {
  const auto found = tensors.find(name);
  if (found == tensors.end() || found->second.empty()) return std::nullopt;
  return found->second.front();
}

int64_t Arguments::axis(const std::string& name, Expr x) const {
  try {
    return checked_axis(static_cast<int64_t>(number(name)), x.rank());
  } catch (const Error& error) {
    throw ArgumentError(name, cat(error.what(), "."));
  }
}

const InputDeclaration* Op::find_input(const std::string& wanted) const {
  return find_named(inputs, wanted);
}

const AttributeDeclaration* Op::find_attribute(const std::string& wanted) const {
  return find_named(attributes, wanted);
}

Attributes Op::resolve(const Attributes& given) const {
  Attributes all;
  for (const AttributeDeclaration& declared : attributes) all[declared.name] = declared.initial;
  for (const auto& [key, value] : given) {
    const AttributeDeclaration* declared = find_attribute(key);
    if (declared == nullptr) {
      throw ArgumentError(key, cat(name, " has no attribute \"", key, "\". ",
                                   suggestion(key, names_of(attributes))));
    }
    all[key] = checked(*declared, value);
  }
  return all;
}

}  // namespace opcheck
