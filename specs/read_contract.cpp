// The keys by which a kernel states its contract.
#include "ops/support/text.h"
#include "specs/reading.h"

namespace opcheck {
namespace {

const std::vector<std::string>& rule_names() {
  static const std::vector<std::string> names{"min", "max", "below", "multiple_of", "one_of"};
  return names;
}

std::string range_text(const Range& range) {
  std::vector<std::string> parts;
  if (is_finite(range.lowest)) parts.push_back("at least " + number_text(range.lowest));
  if (is_finite(range.highest)) parts.push_back("at most " + number_text(range.highest));
  if (range.multiple > 0) parts.push_back("a multiple of " + number_text(range.multiple));
  if (!range.one_of.empty()) parts.push_back("one of " + attribute_text(range.one_of));
  return join(parts, " and ");
}

class ContractReader {
 public:
  ContractReader(const Draft& draft, const Program& program, TensorReader& tensors, Case& c)
      : draft_(draft), program_(program), tensors_(tensors), case_(c), contract_(c.contract) {}

  void read() {
    if (const Item* item = draft_["saved"]) read_saved(*item);
    if (const Item* item = draft_["may_overwrite"]) read_overwritten(*item);
    if (const Item* item = draft_["accumulates"]) read_accumulated(*item);
    if (const Item* item = draft_["reads_past"]) contract_.reads_past = item->integer(0, 4096);
    read_vary();
    for (const auto& [name, item] : draft_.constraints) {
      if (draft_.dimensions.contains(name)) {
        contract_.sizes[name] = read_sizes(*item);
      } else if (program_.op().find_attribute(name) != nullptr) {
        constrain_attribute(name, *item);
      } else if (program_.op().find_input(name) != nullptr) {
        constrain_input(name, *item);
      }
    }
  }

 private:
  void read_saved(const Item& item) {
    for (const Item* each : item.members()) {
      const TensorEntry entry = tensors_.read(*each, case_.signature.dtype);
      if (each->is_object()) each->members({"shape", "dtype"});
      if (!entry.shape) each->fail("\"shape\" is missing.");
      const DerivativeOrder& tensors = program_.at_order(0);
      if (contains(names_of(tensors.inputs), each->key) ||
          contains(names_of(tensors.outputs), each->key))
        each->fail_at_key(cat(program_.op().name, " has a tensor of this name already."));
      for (size_t i = 0; i < entry.shape->size(); ++i) {
        if (entry.source.dimensions[i].empty())
          contract_.unnamed_saved_sizes.push_back((*entry.shape)[i]);
      }
      contract_.saved.push_back({.name = each->key,
                                 .shape = *entry.shape,
                                 .dtype = entry.dtype.value_or(case_.signature.dtype),
                                 .is_complex = entry.is_complex});
    }
  }

  // Those of higher orders are looked at only if need be, since their graphs take time.
  std::set<std::string> read_names(const Item& item, std::vector<std::string> known,
                                   std::vector<Slot> DerivativeOrder::* side,
                                   const std::string& what) const {
    std::set<std::string> names;
    int order = 0;
    for (const Item* each : item.one_or_many()) {
      for (; !contains(known, each->string()) && order <= kMaxOrder; ++order) {
        for (const Slot& slot : program_.at_order(order).*side) {
          for (const std::string& name : {without_index(slot.name), slot.name}) {
            if (!contains(known, name)) known.push_back(name);
          }
        }
      }
      if (!contains(known, each->text))
        each->fail(
            cat("there is no ", what, " \"", each->text, "\". ", suggestion(each->text, known)));
      names.insert(each->text);
    }
    return names;
  }

  void read_overwritten(const Item& item) {
    std::vector<std::string> known{"inputs", "cotangents"};
    for (const auto* slots : {&program_.at_order(0).outputs, &std::as_const(contract_.saved)}) {
      for (const Slot& slot : *slots) known.push_back(slot.name);
    }
    contract_.overwritten = read_names(item, known, &DerivativeOrder::inputs, "input or cotangent");
  }

  void read_accumulated(const Item& item) {
    contract_.accumulated = read_names(item, {"gradients"}, &DerivativeOrder::outputs, "result");
    for (const Slot& slot : program_.at_order(0).outputs) {
      if (contract_.adds_to(slot, 0) && (slot.in_place >= 0 || slot.dtype == DType::kBool)) {
        item.fail(cat(slot.name, slot.in_place >= 0 ? " takes an input's place" : " is a bool",
                      ", so nothing can be added to it."));
      }
    }
  }

  void read_vary() {
    const std::vector<std::string> names{"shapes", "values",       "layouts", "attrs",
                                         "ranks",  "broadcasting", "optional"};
    contract_.vary_stated = draft_["vary"] != nullptr;
    if (contract_.vary_stated) {
      for (const Item* each : draft_["vary"]->one_or_many())
        contract_.vary.push_back(static_cast<Aspect>(each->choice(names)));
      return;
    }
    // A definition takes more than its kernel was written for.
    // A quantised kernel is written for one format.
    const Aspect last = program_.op().statements.empty() && !program_.op().settle
                            ? Aspect::kOptional
                            : Aspect::kLayouts;
    for (int i = 0; i <= static_cast<int>(last); ++i)
      contract_.vary.push_back(static_cast<Aspect>(i));
  }

  static Range read_sizes(const Item& item) {
    Range range;
    for (const Item* rule : item.members({"min", "max", "multiple_of", "one_of"})) {
      for (const Item* each : rule->key == "one_of" ? rule->array() : std::vector{rule}) {
        const auto size =
            static_cast<double>(each->integer(rule->key == "multiple_of" ? 1 : 0, kMaxElements));
        if (rule->key == "min") range.lowest = size;
        if (rule->key == "max") range.highest = size;
        if (rule->key == "multiple_of") range.multiple = size;
        if (rule->key == "one_of") range.one_of.push_back(size);
      }
    }
    return range;
  }

  Range read_constraint(const Item& item, Constraint& constraint) {
    Range& numbers = constraint.numbers;
    const auto read_bound = [&](const char* key, double& number, std::string& dimension) {
      const Item* bound = item.find(key);
      if (bound == nullptr) return;
      if (!bound->is_string()) {
        number = bound->number();
        return;
      }
      tensors_.dimension(dimension = bound->text, *bound);
    };
    item.members(rule_names());
    read_bound("min", numbers.lowest, constraint.at_least);
    read_bound("max", numbers.highest, constraint.at_most);
    if (const Item* bound = item.find("below"))
      tensors_.dimension(constraint.below = bound->string(), *bound);
    if (const Item* multiple = item.find("multiple_of"))
      numbers.multiple = static_cast<double>(multiple->integer(1, kMaxElements));
    if (const Item* listed = item.find("one_of"); listed != nullptr && listed->array().empty())
      listed->fail("an empty list allows nothing.");
    if (numbers.lowest > numbers.highest) item.fail("min is above max.");
    return constraint.at([&](const std::string& name) { return tensors_.dimension(name, item); });
  }

  void constrain_attribute(const std::string& name, const Item& item) {
    Constraint& constraint = contract_.constraints[name];
    const Range range = read_constraint(item, constraint);
    const Attribute& value = program_.signature().attributes.at(name);
    if (const Item* listed = item.find("one_of")) {
      for (const Item* each : listed->array()) {
        try {
          constraint.one_of.push_back(
              program_.op().resolve({{name, read_attribute(*each)}}).at(name));
        } catch (const ArgumentError& error) {
          each->fail(error.what());
        }
      }
      if (!contains(constraint.one_of, value) &&
          !contains(constraint.one_of, case_.signature.attributes.at(name)))
        listed->fail(cat(name, " is ", attribute_text(value), ", which is not among these."));
    }
    const double* number = std::get_if<double>(&value);
    if (number == nullptr && !range.is_open()) item.fail(cat(name, " is no number."));
    if (number != nullptr && !range.allows(*number))
      item.fail(cat(name, " must be ", range_text(range), ", but is ", number_text(*number), "."));
  }

  void constrain_input(const std::string& name, const Item& item) {
    Constraint& constraint = contract_.constraints[name];
    if (const Item* listed = item.find("one_of")) {
      for (const Item* each : listed->array()) constraint.numbers.one_of.push_back(each->number());
    }
    const Range range = read_constraint(item, constraint);
    for (const Slot& slot : program_.at_order(0).inputs) {
      if (slot.origin != name || !slot.present()) continue;
      Source& source = case_.sources.at(slot.name);
      source.range = range;
      const bool is_constant = source.fill && source.fill->kind == Fill::Kind::kConstant;
      Values stated = is_constant ? Values::constant({}, source.fill->first) : source.given;
      if (!stated) stated = range.folded(Values::constant({}, 0), slot.dtype);
      const auto check = [&](double x) {
        if (range.allows(x) || element_count(slot.shape) == 0) return;
        item.fail(source.given || is_constant ? cat(slot.name, " must be ", range_text(range),
                                                    ", but holds ", number_text(x), ".")
                                              : cat("no value of ", dtype_name(slot.dtype), " is ",
                                                    range_text(range), "."));
      };
      for_each(check, stated);
    }
  }

  const Draft& draft_;
  const Program& program_;
  TensorReader& tensors_;
  Case& case_;
  Contract& contract_;
};

}  // namespace

void read_contract(const Draft& draft, const Program& program, TensorReader& tensors, Case& c) {
  ContractReader(draft, program, tensors, c).read();
}

}  // namespace opcheck
