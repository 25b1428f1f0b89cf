// What the names in one function stand for.
#pragma once

#include "emulator/instructions/linker.h"

namespace opcheck::emulator {

// A statement has a form that the emulator does not know.
class Unknown : public std::exception {};

// A register's value plus a number.
struct Address {
  Register base{};
  uint64_t offset = 0;
};

// What the functions of a kernel share while they are linked.
class Pools {
 public:
  Pools(Kernel& kernel, const Addresses& addresses) : kernel(kernel), addresses(addresses) {}

  Register new_register() { return static_cast<Register>(kernel.registers++); }
  Register constant(uint64_t bits);
  uint64_t shared_offset(const ptx::Variable& variable);

  Kernel& kernel;
  const Addresses& addresses;

 private:
  std::map<uint64_t, Register> constants_;
  std::map<const ptx::Variable*, uint64_t> shared_;
};

class Symbols {
 public:
  // Lays out the routine's frame.
  Symbols(Pools& pools, Routine& routine);

  Pools& pools() const { return pools_; }
  const Routine& routine() const { return routine_; }

  // None if the name is no register's. `is_read` tells which registers may be read unset.
  std::optional<Register> find_register(std::string_view name, size_t scope, bool is_read);
  bool is_predicate(std::string_view name, size_t scope) const;
  // These throw Unknown.
  Address address_of(std::string_view name, size_t scope);
  Extent in_frame(std::string_view name, size_t scope) const;
  int label(std::string_view name, size_t scope) const;
  std::vector<int> branch_table(std::string_view name, size_t scope) const;

  // Whether the register is named only once.
  bool is_unused(std::string_view name) const { return mentions_.at(name) == 1; }
  // For what one statement passes between its steps, and for results that it drops.
  Register temporary(size_t number);
  Register carry();

 private:
  template <class Table>
  const typename Table::mapped_type* look_up(Table ptx::Scope::* table, std::string_view name,
                                             size_t scope) const;
  const ptx::Variable* declaration_of_register(std::string_view name, size_t scope) const;
  const ptx::Variable* find_variable(std::string_view name, size_t scope) const;
  Extent place(const ptx::Variable& variable, uint64_t& top);
  void count_mentions(const std::vector<ptx::Operand>& operands);

  Pools& pools_;
  Routine& routine_;
  const ptx::Function& function_;
  std::map<std::pair<const ptx::Variable*, std::string_view>, Register> registers_;
  std::map<const ptx::Variable*, Extent> extents_;
  std::map<std::string_view, int> mentions_;
  std::vector<Register> temporaries_;
  std::optional<Register> carry_;
};

}  // namespace opcheck::emulator
