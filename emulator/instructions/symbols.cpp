#include "emulator/instructions/symbols.h"

#include "emulator/machine/memory.h"

namespace opcheck::emulator {
namespace {

uint64_t aligned(uint64_t offset, uint64_t alignment) {
  return (offset + alignment - 1) / alignment * alignment;
}

}  // namespace

Register Pools::constant(uint64_t bits) {
  const auto [place, is_new] =
      constants_.try_emplace(bits, static_cast<Register>(~kernel.constants.size()));
  if (is_new) kernel.constants.emplace_back().fill(bits);
  return place->second;
}

uint64_t Pools::shared_offset(const ptx::Variable& variable) {
  constexpr uint64_t kGap = 1 << 14;
  if (variable.is_extern) return kDynamicSharedOffset;
  const uint64_t top = kernel.shared.empty()
                           ? kStaticSharedOffset
                           : kernel.shared.back().offset + kernel.shared.back().bytes;
  const auto [place, is_new] = shared_.try_emplace(&variable, aligned(top + kGap, kGap));
  if (is_new) {
    kernel.shared.push_back({place->second, variable.bytes, variable.name});
    kernel.shared_bytes = aligned(kernel.shared_bytes, variable.alignment) + variable.bytes;
  }
  return place->second;
}

Symbols::Symbols(Pools& pools, Routine& routine)
    : pools_(pools), routine_(routine), function_(*routine.function) {
  routine.frame = pools.new_register();
  uint64_t& top = function_.is_kernel ? pools.kernel.parameter_bytes : routine.frame_bytes;
  for (const ptx::Variable& each : function_.parameters)
    routine.parameters.push_back(place(each, top));
  for (const ptx::Variable& each : function_.results) routine.results.push_back(place(each, top));
  for (const ptx::Scope& scope : function_.scopes) {
    for (const auto& [name, each] : scope.variables) {
      if (each.space == Space::kLocal || each.space == Space::kParam)
        place(each, routine.frame_bytes);
    }
  }
  for (const ptx::Statement& statement : function_.statements) {
    if (statement.operands) count_mentions(*statement.operands);
  }
}

void Symbols::count_mentions(const std::vector<ptx::Operand>& operands) {
  for (const ptx::Operand& operand : operands) {
    ++mentions_[operand.name];
    count_mentions(operand.parts);
  }
}

Extent Symbols::place(const ptx::Variable& variable, uint64_t& top) {
  const Extent extent{aligned(top, variable.alignment), variable.bytes, variable.name};
  top = extent.offset + extent.bytes;
  return extents_[&variable] = extent;
}

template <class Table>
const typename Table::mapped_type* Symbols::look_up(Table ptx::Scope::* table,
                                                    std::string_view name, size_t scope) const {
  for (;; scope = function_.scopes[scope].parent) {
    const Table& entries = function_.scopes[scope].*table;
    if (const auto found = entries.find(name); found != entries.end()) return &found->second;
    if (scope == 0) return nullptr;
  }
}

const ptx::Variable* Symbols::find_variable(std::string_view name, size_t scope) const {
  if (const ptx::Variable* own = look_up(&ptx::Scope::variables, name, scope)) return own;
  for (const auto* list : {&function_.parameters, &function_.results}) {
    const auto found = std::ranges::find(*list, name, &ptx::Variable::name);
    if (found != list->end()) return &*found;
  }
  const auto found = pools_.kernel.module->variables.find(name);
  return found == pools_.kernel.module->variables.end() ? nullptr : &found->second;
}

// %r12 may be declared by itself, or as one of %r<20>.
const ptx::Variable* Symbols::declaration_of_register(std::string_view name, size_t scope) const {
  const ptx::Variable* variable = look_up(&ptx::Scope::variables, name, scope);
  if (variable == nullptr || variable->count > 0) {
    const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
    variable = stem == name ? nullptr : look_up(&ptx::Scope::variables, stem, scope);
    if (variable != nullptr && variable->count == 0) return nullptr;
  }
  return variable != nullptr && variable->space == Space::kRegister ? variable : nullptr;
}

bool Symbols::is_predicate(std::string_view name, size_t scope) const {
  const ptx::Variable* variable = declaration_of_register(name, scope);
  return variable != nullptr && variable->type == "pred";
}

std::optional<Register> Symbols::find_register(std::string_view name, size_t scope, bool is_read) {
  const ptx::Variable* variable = declaration_of_register(name, scope);
  if (variable == nullptr) return std::nullopt;
  if (variable->bytes > sizeof(uint64_t)) throw Unknown();
  const auto [place, is_new] = registers_.try_emplace({variable, name});
  if (is_new) place->second = pools_.new_register();
  if (is_new && is_read) pools_.kernel.unset_registers.push_back(place->second);
  return place->second;
}

Address Symbols::address_of(std::string_view name, size_t scope) {
  const ptx::Variable* variable = find_variable(name, scope);
  if (variable != nullptr && variable->space == Space::kShared)
    return {pools_.constant(0), pools_.shared_offset(*variable)};
  if (const auto extent = extents_.find(variable); extent != extents_.end()) {
    if (variable->space == Space::kRegister) throw Unknown();
    const auto is_it = [&](const ptx::Variable& each) { return &each == variable; };
    if (function_.is_kernel && std::ranges::any_of(function_.parameters, is_it))
      return {pools_.constant(0), kParameterWindow + extent->second.offset};
    return {routine_.frame, extent->second.offset};
  }
  const auto found = pools_.addresses.find(name);
  if (found == pools_.addresses.end()) throw Unknown();
  return {pools_.constant(0), found->second};
}

Extent Symbols::in_frame(std::string_view name, size_t scope) const {
  const auto found = extents_.find(look_up(&ptx::Scope::variables, name, scope));
  if (found == extents_.end()) throw Unknown();
  return found->second;
}

int Symbols::label(std::string_view name, size_t scope) const {
  const size_t* statement = look_up(&ptx::Scope::labels, name, scope);
  if (statement == nullptr) throw Unknown();
  return routine_.entry + static_cast<int>(*statement);
}

std::vector<int> Symbols::branch_table(std::string_view name, size_t scope) const {
  const auto* names = look_up(&ptx::Scope::branch_tables, name, scope);
  if (names == nullptr) throw Unknown();
  std::vector<int> targets;
  for (const std::string_view each : *names) targets.push_back(label(each, scope));
  return targets;
}

Register Symbols::temporary(size_t number) {
  while (temporaries_.size() <= number) temporaries_.push_back(pools_.new_register());
  return temporaries_[number];
}

Register Symbols::carry() {
  if (!carry_) carry_ = pools_.new_register();
  return *carry_;
}

}  // namespace opcheck::emulator
