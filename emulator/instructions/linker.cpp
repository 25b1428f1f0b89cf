#include "emulator/instructions/linker.h"

#include <ranges>
#include <set>

#include "emulator/instructions/decoder.h"
#include "ops/support/text.h"

namespace opcheck::emulator {
namespace {

constexpr size_t kMostInstructions = 1 << 24;  // that a stamp can tell apart

const Opcode* find_opcode(std::string_view name, bool has_floats) {
  static const Opcodes floats = float_opcodes();
  static const Opcodes others = [] {
    Opcodes all;
    for (const auto group :
         {integer_opcodes, bit_opcodes, comparison_opcodes, conversion_opcodes, memory_opcodes,
          atomic_opcodes, copy_opcodes, warp_opcodes, control_opcodes, matrix_opcodes})
      std::ranges::copy(group(), std::back_inserter(all));
    return all;
  }();
  if (const auto found = std::ranges::find(floats, name, &Opcode::name);
      has_floats && found != floats.end())
    return &*found;
  const auto found = std::ranges::find(others, name, &Opcode::name);
  return found == others.end() ? nullptr : &*found;
}

Step decode(Symbols& symbols, Instruction& instruction) try {
  Decoder statement(symbols, instruction);
  const Opcode* opcode = find_opcode(statement.opcode(), statement.has_float_type());
  require(opcode != nullptr);
  return statement.finish(opcode->decode(statement));
} catch (const Unknown&) {
  std::string text(instruction.statement->text);
  for (const ptx::Operand& each :
       instruction.statement->operands.value_or(std::vector<ptx::Operand>())) {
    if (text == "call.uni" || text.starts_with("mov"))
      text += each.name.empty() ? "" : cat(" ", each.name);
  }
  return [text](Warp& warp, Mask) {
    throw Stopped(Fault::Kind::kUnsupported,
                  cat("the emulator lacks the PTX instruction ", text, ", which the kernel ",
                      warp.kernel().name, " uses at ", warp.kernel().line_of(warp.here())));
  };
}

// The functions that a kernel may call, each before its callers, and then the kernel.
class CallOrder {
 public:
  CallOrder(const ptx::Module& module, const ptx::Function& kernel) : module_(module) {
    add(kernel, 0);
  }

  std::vector<const ptx::Function*> functions;

 private:
  void add(const ptx::Function& function, int depth) {
    constexpr int kDeepest = 1000;
    if (function.scopes.empty() || depth > kDeepest || !seen_.insert(&function).second) return;
    for (const ptx::Statement& statement : function.statements) {
      if (statement.opcode != "call" || !statement.operands) continue;
      const auto callee =
          std::ranges::find(*statement.operands, ptx::Operand::Kind::kName, &ptx::Operand::kind);
      if (callee != statement.operands->end()) add_callees(callee->name, depth + 1);
    }
    functions.push_back(&function);
  }

  // A call through a pointer may reach any function.
  void add_callees(std::string_view name, int depth) {
    const auto found = module_.function_numbers.find(name);
    const bool is_named = found != module_.function_numbers.end();
    if (!is_named && std::exchange(has_all_, true)) return;
    const std::span all(module_.functions);
    for (const ptx::Function& each : is_named ? all.subspan(found->second, 1) : all) {
      if (!each.is_kernel) add(each, depth);
    }
  }

  const ptx::Module& module_;
  std::set<const ptx::Function*> seen_;
  bool has_all_ = false;
};

// A plain read may race with atomics if it only takes a first look for a compare-and-swap, a
// minimum or a maximum that follows it.
void mark_first_looks(std::span<Instruction> code) {
  bool atomic_follows = false;
  for (Instruction& each : std::ranges::reverse_view(code)) {
    if (each.statement->opcode.starts_with("bar")) atomic_follows = false;
    atomic_follows = atomic_follows || each.usage.tolerates_stale;
    if (each.statement->opcode == "ld") each.usage.tolerates_stale = atomic_follows;
  }
}

void add_routine(Pools& pools, Routine& routine) {
  static const ptx::Statement kReturn{
      .text = "ret", .opcode = "ret", .operands = std::vector<ptx::Operand>()};
  std::vector<Instruction>& code = pools.kernel.code;
  const std::vector<ptx::Statement>& statements = routine.function->statements;
  routine.entry = static_cast<int>(code.size());
  Symbols symbols(pools, routine);
  for (size_t i = 0; i <= statements.size(); ++i) {
    Instruction& instruction = code.emplace_back();
    instruction.statement = i < statements.size() ? &statements[i] : &kReturn;
    instruction.successors = {static_cast<int>(code.size())};
    instruction.step = decode(symbols, instruction);
  }
  routine.registers = pools.kernel.registers - static_cast<int>(routine.frame);
  rank_instructions(code, routine.entry);
  mark_first_looks(std::span(code).subspan(routine.entry));
}

}  // namespace

Kernel link_kernel(const ptx::Module& module, const ptx::Function& function,
                   const Addresses& addresses) {
  Kernel kernel{.name = readable_name(function.name), .module = &module};
  Pools pools(kernel, addresses);
  for (const ptx::Function* each : CallOrder(module, function).functions)
    add_routine(pools, kernel.routines.emplace_back(Routine{each}));
  if (kernel.routines.empty() || kernel.code.size() > kMostInstructions) {
    throw Stopped(Fault::Kind::kUnsupported,
                  cat("the PTX of the kernel ", kernel.name, " is missing, or too long"));
  }
  return kernel;
}

}  // namespace opcheck::emulator
