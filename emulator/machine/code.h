// A kernel that is ready to run, together with the functions that it calls.
#pragma once

#include <functional>
#include <string>
#include <utility>

#include "emulator/card.h"
#include "emulator/ptx/syntax.h"

namespace opcheck::emulator {

class Warp;

// One value for each lane. A narrower value lies in the low bits, and the others may be anything.
using Lanes = std::array<uint64_t, kWarpSize>;

// A negative number stands for one of the kernel's constants.
enum class Register : int32_t {};

// Executes one instruction for some lanes of a warp.
using Step = std::function<void(Warp&, Mask)>;

// The threads for which an access is atomic.
enum class Scope : uint8_t { kNone, kBlock, kDevice };

// What the search for races needs to know of an instruction that touches memory.
struct Usage {
  Scope scope : 2 = Scope::kNone;
  bool writes : 1 = false;
  // Volatile accesses count as atomic. But between the lanes of a warp, volatile shared memory
  // relies on lockstep, which no card since Volta promises.
  bool is_volatile : 1 = false;
  // A compare-and-swap, minimum or maximum, or the plain read that takes a first look for one.
  bool tolerates_stale : 1 = false;
  // An atomic whose result is not used, so that it learns nothing of other threads.
  bool is_blind : 1 = false;
};

struct Instruction {
  Step step;
  std::optional<Register> guard;
  bool is_guard_negated = false;
  Usage usage;
  // Diverged lanes run in this order, so they meet again where their branches join.
  int rank = 0;
  std::vector<int> successors;  // within its function
  const ptx::Statement* statement = nullptr;
};

// A variable, by its place in a frame, in the parameters or in shared memory.
struct Extent {
  uint64_t offset = 0;
  uint64_t bytes = 0;
  std::string_view name;
};

struct Routine {
  const ptx::Function* function = nullptr;
  int entry = 0;
  Register frame{};  // it holds the frame's address, and is the routine's first register
  int registers = 0;
  uint64_t frame_bytes = 0;
  std::vector<Extent> parameters;
  std::vector<Extent> results;
};

struct Kernel {
  std::string name;
  const ptx::Module* module = nullptr;
  std::vector<Instruction> code;
  std::vector<Routine> routines;  // the kernel's own is the last
  int registers = 0;
  std::vector<Lanes> constants;
  std::vector<Register> unset_registers;  // a thread may read these before it writes them
  std::vector<Extent> shared;             // with room between them, which belongs to none
  uint64_t shared_bytes = 0;              // without that room
  uint64_t parameter_bytes = 0;
  int hardware_registers = 0;  // that ptxas gives each thread, if that is known

  const Routine& own() const { return routines.back(); }
  // As in "softmax.cu:12".
  std::string line_of(int instruction) const;
  // Empty if the PTX has no lines.
  std::string line_of(const ptx::Location& location) const;
  bool can_reach(int from, int to) const;
};

// Sets the rank of each instruction from `first` on, which are those of one function.
void rank_instructions(std::vector<Instruction>& code, int first);

// A C++ name without its parameters, and without the function that a variable belongs to.
std::string readable_name(std::string_view symbol);

}  // namespace opcheck::emulator
