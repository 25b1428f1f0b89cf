#include "emulator/instructions/decoder.h"

#include "ops/support/ranges.h"

namespace opcheck::emulator {
namespace {

using Form = ptx::Operand::Kind;

uint64_t literal_bits(const ptx::Operand& operand, const Type* type) {
  if (operand.kind == Form::kInteger || type == nullptr || !type->is_float()) return operand.bits;
  const double value =
      operand.kind == Form::kSingle ? as<float>(operand.bits) : as<double>(operand.bits);
  if (type->bits == (operand.kind == Form::kSingle ? 32 : 64)) return operand.bits;
  require(type->elements == 1);
  return bits_in(*type, round_to(*type->format, value));
}

Step offsetting(Register out, Address address) {
  return lanewise(out, [=](uint64_t base) { return base + address.offset; }, address.base);
}

}  // namespace

Decoder::Decoder(Symbols& symbols, Instruction& instruction)
    : symbols_(symbols),
      instruction_(instruction),
      statement_(*instruction.statement),
      modifiers_(statement_.modifiers) {
  if (statement_.guard) {
    instruction.guard = symbols.find_register(statement_.guard->name, scope(), true);
    instruction.is_guard_negated = statement_.guard->is_negated;
    require(instruction.guard.has_value());
  }
  // Meeting the sources first shows which registers are read before they are written.
  for (size_t i = 1; i < count(); ++i) {
    if (operand(i).kind == Form::kName) symbols.find_register(operand(i).name, scope(), true);
  }
}

bool Decoder::has(std::string_view modifier) const { return contains(modifiers_, modifier); }

bool Decoder::take(std::string_view modifier) { return take_any({modifier}) == 0; }

int Decoder::take_any(Words choices) {
  const auto found = std::ranges::find_first_of(modifiers_, choices);
  if (found == modifiers_.end()) return -1;
  const auto position = std::ranges::find(choices, *found) - choices.begin();
  modifiers_.erase(found);
  return static_cast<int>(position);
}

int Decoder::take_one(Words choices) {
  const int position = take_any(choices);
  require(position >= 0);
  return position;
}

std::string_view Decoder::take_starting(std::string_view start) {
  const auto found = std::ranges::find_if(modifiers_, [&](auto x) { return x.starts_with(start); });
  if (found == modifiers_.end()) return {};
  const std::string_view modifier = *found;
  modifiers_.erase(found);
  return modifier;
}

bool Decoder::has_float_type() const {
  return std::ranges::any_of(modifiers_, [](std::string_view modifier) {
    const Type* type = Type::named(modifier);
    return type != nullptr && type->is_float();
  });
}

const Type& Decoder::take_type() {
  const auto found = std::ranges::find_if(modifiers_, Type::named);
  require(found != modifiers_.end());
  const Type& type = *Type::named(*found);
  modifiers_.erase(found);
  return type;
}

const Type& Decoder::take_type(Words allowed) {
  const Type& type = take_type();
  require(contains(allowed, type.name));
  return type;
}

std::optional<Direction> Decoder::take_direction() {
  const int position = take_any({"rn", "rz", "rm", "rp"});
  return position < 0 ? std::nullopt : std::optional(static_cast<Direction>(position));
}

Space Decoder::take_space() {
  if (take("shared::cta")) return Space::kShared;
  if (take_any({"param::entry", "param::func"}) >= 0) return Space::kParam;
  return static_cast<Space>(1 + take_any({"global", "shared", "local", "const", "param"}));
}

const std::vector<ptx::Operand>& Decoder::operands() const {
  require(statement_.operands.has_value());
  return *statement_.operands;
}

const ptx::Operand& Decoder::operand(size_t i) const {
  require(i < count());
  return operands()[i];
}

Register Decoder::source(const ptx::Operand& operand, const Type* type) {
  if (operand.kind == Form::kVector && operand.parts.size() == 1)
    return source(operand.parts[0], type);
  require(operand.kind < Form::kAddress);
  if (operand.kind != Form::kName) return constant(literal_bits(operand, type));
  if (operand.name == "WARP_SZ") return constant(kWarpSize + operand.bits);
  const std::optional<Register> named = symbols_.find_register(operand.name, scope(), true);
  if (named && !operand.is_negated && operand.bits == 0) return *named;
  const Register made = temporary();
  if (named && operand.is_negated) {
    first(lanewise(made, std::bit_not(), *named));
  } else if (named) {
    first(offsetting(made, {*named, operand.bits}));
  } else if (Step special = special_register(operand.name, made, symbols_.pools())) {
    first(std::move(special));
  } else {
    const Address address = symbols_.address_of(operand.name, scope());
    if (address.base == constant(0)) return constant(address.offset + operand.bits);
    first(offsetting(made, {address.base, address.offset + operand.bits}));
  }
  return made;
}

Register Decoder::result(const ptx::Operand& operand) {
  if (operand.kind == Form::kVector && operand.parts.size() == 1) return result(operand.parts[0]);
  if (operand.name == "_") return temporary();
  const std::optional<Register> named = symbols_.find_register(operand.name, scope(), false);
  require(named.has_value());
  return *named;
}

std::vector<Register> Decoder::sources(size_t i, const Type* type) {
  if (operand(i).kind != Form::kVector) return {source(i, type)};
  return collect(operand(i).parts, [&](const ptx::Operand& part) { return source(part, type); });
}

std::vector<Register> Decoder::results(size_t i) {
  if (operand(i).kind != Form::kVector && operand(i).kind != Form::kPair) return {result(i)};
  require(!operand(i).parts.empty());
  return collect(operand(i).parts, [&](const ptx::Operand& part) { return result(part); });
}

Address Decoder::address(size_t i) {
  require(operand(i).kind == Form::kAddress && operand(i).parts.size() == 1);
  const ptx::Operand& term = operand(i).parts[0];
  if (term.kind == Form::kInteger) return {constant(0), term.bits};
  if (const std::optional<Register> base = symbols_.find_register(term.name, scope(), true))
    return {*base, term.bits};
  const Address variable = symbols_.address_of(term.name, scope());
  return {variable.base, variable.offset + term.bits};
}

uint64_t Decoder::literal(size_t i) const {
  require(operand(i).kind == Form::kInteger);
  return operand(i).bits;
}

void Decoder::add_successors(const std::vector<int>& targets, bool leaves) {
  std::vector<int>& successors = instruction_.successors;
  if (leaves && !instruction_.guard) successors.clear();
  successors.insert(successors.end(), targets.begin(), targets.end());
}

Step Decoder::finish(Step step) {
  require(modifiers_.empty());
  if (prelude_.empty()) return step;
  prelude_.push_back(std::move(step));
  return [steps = std::move(prelude_)](Warp& warp, Mask lanes) {
    for (const Step& each : steps) each(warp, lanes);
  };
}

Step meeting(Collective collective) {
  return [collective = std::move(collective)](Warp& warp, Mask lanes) {
    warp.meet(lanes, collective);
  };
}

Step copying(Register out, Register in) { return lanewise(out, std::identity(), in); }

Lanes addresses_in(const Warp& warp, const Address& address) {
  Lanes addresses = warp.read(address.base);
  for (uint64_t& each : addresses) each += address.offset;
  return addresses;
}

}  // namespace opcheck::emulator
