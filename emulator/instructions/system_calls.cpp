// printf, assert, malloc and free.
#include <cstdio>

#include "emulator/instructions/memory.h"
#include "ops/support/text.h"

namespace opcheck::emulator {
namespace {

// One thread, while it calls such a function.
struct Caller {
  Warp& warp;
  int lane;
  uint64_t frame;
  const std::vector<Extent>& arguments;

  u64 read(uint64_t address, uint32_t bytes) const {
    Lanes addresses{};
    addresses[lane] = address;
    Payloads values{};
    load(warp, {Space::kGeneric, bytes, bit_of(lane), addresses}, values);
    return element_of(values[lane], 0);
  }

  u64 argument(size_t i) const {
    return read(kLocalWindow + frame + arguments[i].offset, arguments[i].bytes == 4 ? 4 : 8);
  }

  std::string text_at(uint64_t address) const {
    std::string text;
    while (const u64 byte = address == 0 ? 0 : read(address++, 1)) text += static_cast<char>(byte);
    return text;
  }
};

// The values lie one after another, each aligned to its size.
u64 print(const Caller& caller) {
  if (caller.warp.block().grid().replay_garbage) return 0;
  const std::string format = caller.text_at(caller.argument(0));
  uint64_t next = caller.argument(1);
  const auto take = [&](uint32_t bytes) {
    next = ((next + bytes - 1) / bytes * bytes) + bytes;
    return caller.read(next - bytes, bytes);
  };
  u64 count = 0;
  for (size_t at = 0; at < format.size(); ++at) {
    const size_t end = format[at] == '%' ? format.find_first_not_of("#+- .0123456789hl", at + 1)
                                         : std::string::npos;
    const char letter = end == std::string::npos ? '\0' : format[end];
    const std::string field = format.substr(at, end - at + 1);
    const auto is_one_of = [&](std::string_view letters) {
      return letters.find(letter) != std::string_view::npos;
    };
    if (letter == 's') {
      std::printf(field.c_str(), caller.text_at(take(8)).c_str());
    } else if (is_one_of("aAeEfFgG")) {
      std::printf(field.c_str(), as<double>(take(8)));
    } else if (is_one_of("cdiopuxX")) {
      std::printf(field.c_str(),
                  take(letter == 'p' || field.find('l') != std::string::npos ? 8 : 4));
    } else {
      std::putchar(format[at]);
      at = letter == '%' ? end : at;
      continue;
    }
    ++count;
    at = end;
  }
  return count;
}

u64 fail_assertion(const Caller& caller) {
  caller.warp.stop(Fault::Kind::kTrap, caller.lane,
                   cat("fails the assertion `", caller.text_at(caller.argument(0)), "`"));
}

u64 allocate(const Caller& caller) {
  constexpr u64 kHeapBytes = 8 << 20;
  const u64 bytes = caller.argument(0);
  return bytes > kHeapBytes
             ? 0
             : caller.warp.machine().memory.allocate("memory from malloc", bytes).address;
}

u64 deallocate(const Caller& caller) {
  if (caller.argument(0) != 0 && !caller.warp.machine().memory.free(caller.argument(0)))
    caller.warp.stop(Fault::Kind::kOutOfBounds, caller.lane, "frees memory that is not allocated");
  return 0;
}

}  // namespace

Step system_call(std::string_view name, const std::vector<Extent>& arguments,
                 const std::vector<Extent>& results, Register frame) {
  static const std::map<std::string_view, std::pair<u64 (*)(const Caller&), size_t>> functions{
      {"vprintf", {print, 2}},
      {"__assertfail", {fail_assertion, 5}},
      {"malloc", {allocate, 1}},
      {"free", {deallocate, 1}}};
  const auto found = functions.find(name);
  require(found != functions.end() && arguments.size() == found->second.second);
  return [=, function = found->second.first](Warp& warp, Mask lanes) {
    Lanes places = warp.read(frame);
    Payloads values{};
    for_lanes(lanes, [&](int lane) {
      set_element(values[lane], 0, 8, function({warp, lane, places[lane], arguments}));
    });
    if (results.empty()) return;
    for (u64& each : places) each += results[0].offset;
    store(warp, {Space::kLocal, results[0].bytes == 4 ? 4U : 8U, lanes, places}, values);
  };
}

}  // namespace opcheck::emulator
