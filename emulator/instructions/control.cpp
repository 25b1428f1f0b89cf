// Branches and calls.
//
// Each function has registers of its own, which a call saves only if the function is running
// already. Arguments and results are copied between the caller's frame and the callee's.
#include "emulator/instructions/decoder.h"
#include "ops/support/text.h"

namespace opcheck::emulator {
namespace {

Step branch(Decoder& s) {
  s.take("uni");
  const int target = s.symbols().label(s.operand(0).name, s.scope());
  s.add_successors({target}, true);
  return [target](Warp& warp, Mask lanes) { warp.jump(lanes, target); };
}

Step branch_by_table(Decoder& s) {
  s.take("uni");
  require(s.take("idx"));
  const std::vector<int> targets = s.symbols().branch_table(s.operand(1).name, s.scope());
  s.add_successors(targets, true);
  return [targets, index = s.source(0)](Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      const auto chosen = static_cast<uint32_t>(warp.read(index)[lane]);
      if (chosen >= targets.size())
        warp.stop(Fault::Kind::kTrap, lane, "jumps past a table of branches");
      warp.jump(bit_of(lane), targets[chosen]);
    });
  };
}

void copy_between_frames(Stack& stack, uint64_t to_frame, const std::vector<Extent>& to,
                         uint64_t from_frame, const std::vector<Extent>& from) {
  for (size_t i = 0; i < std::min(to.size(), from.size()); ++i) {
    const uint64_t source = from_frame - Stack::kBottom + from[i].offset;
    const uint64_t target = to_frame - Stack::kBottom + to[i].offset;
    const uint64_t bytes = std::min(from[i].bytes, to[i].bytes);
    std::copy_n(stack.bytes.data() + source, bytes, stack.bytes.data() + target);
    std::copy_n(stack.states.data() + source, bytes, stack.states.data() + target);
  }
}

Register register_of(const Routine& routine, int number) {
  return static_cast<Register>(static_cast<int>(routine.frame) + number);
}

struct CallSite {
  Register target{};  // the function's address
  Register frame{};   // the caller's
  std::vector<Extent> arguments;
  std::vector<Extent> results;
};

const Routine& routine_at(Warp& warp, int lane, u64 address) {
  const Kernel& kernel = warp.kernel();
  for (const Routine& routine : kernel.routines) {
    const auto number = static_cast<u64>(routine.function - kernel.module->functions.data());
    if (address == kFunctionWindow + number && !routine.function->is_kernel) return routine;
  }
  warp.stop(Fault::Kind::kTrap, lane, "calls through a pointer that is no device function's");
}

void enter(Warp& warp, int lane, const CallSite& site) {
  const Routine& routine = routine_at(warp, lane, warp.read(site.target)[lane]);
  Stack& stack = warp.thread(lane).stack;
  Stack::Call call{warp.here(), &routine, &site.results, warp.read(site.frame)[lane],
                   stack.bytes.size()};
  if (std::ranges::count(stack.calls, &routine, &Stack::Call::routine) > 0) {
    for (int i = 0; i < routine.registers; ++i)
      call.saved.push_back(warp.read(register_of(routine, i))[lane]);
  }
  // The return address takes room too.
  const uint64_t frame_bytes = routine.frame_bytes + sizeof(u64);
  if (stack.bytes.size() + frame_bytes > card::kLocalBytes)
    warp.stop(Fault::Kind::kOutOfBounds, lane, "overflows its stack");
  const uint64_t frame = warp.write(routine.frame)[lane] = stack.push(frame_bytes);
  copy_between_frames(stack, frame, routine.parameters, call.callers_frame, site.arguments);
  stack.calls.push_back(std::move(call));
  warp.jump(bit_of(lane), routine.entry);
}

void leave(Warp& warp, int lane) {
  Stack& stack = warp.thread(lane).stack;
  const Stack::Call& call = stack.calls.back();
  copy_between_frames(stack, call.callers_frame, *call.results,
                      warp.read(call.routine->frame)[lane], call.routine->results);
  for (int i = 0; i < std::ssize(call.saved); ++i)
    warp.write(register_of(*call.routine, i))[lane] = call.saved[i];
  stack.shrink(call.callers_top);
  warp.jump(bit_of(lane), call.instruction + 1);
  stack.calls.pop_back();
}

// call [(results),] function [, (arguments)] [, prototype]
Step call_function(Decoder& s) {
  s.take("uni");
  const auto list_at = [&](size_t i) {
    if (i >= s.count() || s.operand(i).kind != ptx::Operand::Kind::kList)
      return std::vector<Extent>();
    return collect(s.operand(i).parts,
                   [&](const ptx::Operand& x) { return s.symbols().in_frame(x.name, s.scope()); });
  };
  const size_t at = s.operand(0).kind == ptx::Operand::Kind::kList ? 1 : 0;
  const CallSite site{s.source(at), s.symbols().routine().frame, list_at(at + 1), list_at(0)};
  const ptx::Module& module = *s.symbols().pools().kernel.module;
  const auto named = module.function_numbers.find(s.operand(at).name);
  if (named != module.function_numbers.end() && module.functions[named->second].scopes.empty())
    return system_call(named->first, site.arguments, site.results, site.frame);
  return [site](Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](int lane) { enter(warp, lane, site); });
  };
}

Step end_function(Decoder& s) {
  s.take("uni");
  s.add_successors({}, true);
  if (s.opcode() == "exit" || s.symbols().routine().function->is_kernel)
    return [](Warp& warp, Mask lanes) { warp.exit(lanes); };
  return [](Warp& warp, Mask lanes) { for_lanes(lanes, [&](int lane) { leave(warp, lane); }); };
}

Step trap(Decoder& s) {
  s.add_successors({}, true);
  return [](Warp& warp, Mask lanes) { warp.stop(Fault::Kind::kTrap, first_lane(lanes), "traps"); };
}

}  // namespace

Opcodes control_opcodes() {
  return {{"bra", branch},       {"brx", branch_by_table}, {"call", call_function},
          {"ret", end_function}, {"exit", end_function},   {"trap", trap},
          {"brkpt", trap}};
}

}  // namespace opcheck::emulator
