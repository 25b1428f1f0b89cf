// Reads one statement for the function that turns it into a step.
//
// Such a function takes the modifiers that it knows. If one is left over, the statement is unknown,
// so the emulator never guesses what a modifier means.
#pragma once

#include <initializer_list>

#include "emulator/instructions/symbols.h"
#include "emulator/instructions/types.h"
#include "emulator/machine/grid.h"

namespace opcheck::emulator {

using Words = std::initializer_list<std::string_view>;

// Its functions throw Unknown if the statement is not as they expect.
class Decoder {
 public:
  Decoder(Symbols& symbols, Instruction& instruction);

  std::string_view opcode() const { return statement_.opcode; }
  Usage& usage() { return instruction_.usage; }
  Symbols& symbols() const { return symbols_; }
  size_t scope() const { return statement_.scope; }

  bool has(std::string_view modifier) const;
  bool take(std::string_view modifier);
  // The position among these of the first modifier that is one of them, or -1.
  int take_any(Words choices);
  int take_one(Words choices);
  // The first modifier that begins so, or an empty one.
  std::string_view take_starting(std::string_view start);
  // Whether one of the modifiers is a type of floats.
  bool has_float_type() const;
  const Type& take_type();
  const Type& take_type(Words allowed);
  std::optional<Direction> take_direction();
  Space take_space();

  size_t count() const { return operands().size(); }
  const ptx::Operand& operand(size_t i) const;
  // A literal needs the type if it is a float.
  Register source(size_t i, const Type* type = nullptr) { return source(operand(i), type); }
  Register source(const ptx::Operand& operand, const Type* type = nullptr);
  Register result(size_t i = 0) { return result(operand(i)); }
  Register result(const ptx::Operand& operand);
  // The elements of {a, b} or a|b, or the one that there is.
  std::vector<Register> sources(size_t i, const Type* type = nullptr);
  std::vector<Register> results(size_t i = 0);
  Address address(size_t i);
  uint64_t literal(size_t i) const;
  Register constant(uint64_t bits) { return symbols_.pools().constant(bits); }
  Register temporary() { return symbols_.temporary(temporaries_++); }

  // Execution may go on there. With `leaves`, it does not go on with the next statement.
  void add_successors(const std::vector<int>& targets, bool leaves);
  // Runs before the step that the decoding function returns.
  void first(Step step) { prelude_.push_back(std::move(step)); }
  Step finish(Step step);

 private:
  const std::vector<ptx::Operand>& operands() const;

  Symbols& symbols_;
  Instruction& instruction_;
  const ptx::Statement& statement_;
  std::vector<std::string_view> modifiers_;
  std::vector<Step> prelude_;
  size_t temporaries_ = 0;
};

inline void require(bool is_known) {
  if (!is_known) throw Unknown();
}

// One record for each opcode.
struct Opcode {
  std::string_view name;
  Step (*decode)(Decoder&);
};

using Opcodes = std::vector<Opcode>;

// An opcode that takes integers as well as floats has a record in the first two.
Opcodes integer_opcodes();
Opcodes float_opcodes();
Opcodes bit_opcodes();
Opcodes comparison_opcodes();
Opcodes conversion_opcodes();
Opcodes memory_opcodes();
Opcodes atomic_opcodes();
Opcodes copy_opcodes();
Opcodes warp_opcodes();
Opcodes control_opcodes();
Opcodes matrix_opcodes();

// Sets a register to %tid.x or the like. Empty if there is none of that name.
Step special_register(std::string_view name, Register out, Pools& pools);
// A call of one of the functions that the driver supplies, such as printf.
Step system_call(std::string_view name, const std::vector<Extent>& arguments,
                 const std::vector<Extent>& results, Register frame);

// Sets some lanes of a register to a function of their numbers.
template <class Function>
void set_lanes(Lanes& results, Mask lanes, const Function& value_of) {
  if (lanes != kAllLanes)
    return for_lanes(lanes, [&](int lane) { results[lane] = value_of(lane); });
  // Apart from the sources, so that the loop vectorises.
  Lanes all;
  for (int lane = 0; lane < kWarpSize; ++lane) all[lane] = value_of(lane);
  results = all;
}

// The step that sets each lane of `out` to a function of that lane of the sources.
template <class Function, class... Sources>
Step lanewise(Register out, Function function, Sources... sources) {
  return [=](Warp& warp, Mask lanes) {
    [&](const auto&... values) {
      set_lanes(warp.write(out), lanes, [&](int lane) { return function(values[lane]...); });
    }(warp.read(sources)...);
  };
}

// The same for the usual form, "op result, a, b, ...".
template <size_t kSources, class Function>
Step lanewise(Decoder& statement, Function function, const Type* type = nullptr) {
  require(statement.count() == kSources + 1);
  return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return lanewise(statement.result(), function, statement.source(kIndex + 1, type)...);
  }(std::make_index_sequence<kSources>());
}

// The step at which lanes meet.
Step meeting(Collective collective);
Step copying(Register out, Register in);
Lanes addresses_in(const Warp& warp, const Address& address);

}  // namespace opcheck::emulator
