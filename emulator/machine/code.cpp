#include "emulator/machine/code.h"

#include <cxxabi.h>

#include <memory>
#include <queue>
#include <set>

#include "ops/support/text.h"

namespace opcheck::emulator {
namespace {

// By instruction, the successors that do not close a loop.
std::vector<std::vector<int>> forward_edges(const std::vector<Instruction>& code, int first) {
  enum class State : uint8_t { kNew, kOpen, kDone };
  std::vector<State> states(code.size() - first);
  std::vector<std::vector<int>> edges(states.size());
  std::vector<std::pair<int, size_t>> path{{0, 0}};
  while (!path.empty()) {
    auto& [at, taken] = path.back();
    const std::vector<int>& successors = code[first + at].successors;
    states[at] = taken < successors.size() ? State::kOpen : State::kDone;
    if (states[at] == State::kDone) {
      path.pop_back();
      continue;
    }
    const int next = successors[taken++] - first;
    if (states[next] != State::kOpen) edges[at].push_back(next);
    if (states[next] == State::kNew) path.emplace_back(next, 0);
  }
  return edges;
}

}  // namespace

// A topological order, which keeps to the order of the text where it can.
void rank_instructions(std::vector<Instruction>& code, int first) {
  const std::vector<std::vector<int>> edges = forward_edges(code, first);
  std::vector<int> awaited(edges.size());
  for (const std::vector<int>& targets : edges) {
    for (const int target : targets) ++awaited[target];
  }
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  ready.push(0);
  for (int rank = first; !ready.empty(); ++rank) {
    const int at = ready.top();
    ready.pop();
    code[first + at].rank = rank;
    for (const int target : edges[at]) {
      if (--awaited[target] == 0) ready.push(target);
    }
  }
}

bool Kernel::can_reach(int from, int to) const {
  std::set<int> seen;
  for (std::vector<int> open{from}; !open.empty() && !seen.contains(to);) {
    const int at = open.back();
    open.pop_back();
    for (const int next : code[at].successors) {
      if (seen.insert(next).second) open.push_back(next);
    }
  }
  return seen.contains(to);
}

std::string Kernel::line_of(const ptx::Location& location) const {
  const auto text_of = [&](const ptx::Position& position) {
    const auto file = module->files.find(position.file);
    if (file == module->files.end()) return std::string();
    const std::string name = std::filesystem::path(file->second).filename();
    return position.line == 0 ? name : cat(name, ":", position.line);
  };
  const std::string own = text_of(location.own);
  const std::string outermost = text_of(location.outermost);
  return own == outermost ? own : cat(outermost, " (in ", own, ")");
}

std::string Kernel::line_of(int instruction) const {
  const ptx::Statement& statement = *code[instruction].statement;
  const std::string line = line_of(statement.location);
  return line.empty() ? cat("the instruction ", statement.text, " (-lineinfo gives its line)")
                      : line;
}

std::string readable_name(std::string_view symbol) {
  std::string given(symbol);
  const std::unique_ptr<char, decltype(&std::free)> demangled(
      given.starts_with("_Z") ? abi::__cxa_demangle(given.c_str(), nullptr, nullptr, nullptr)
                              : nullptr,
      std::free);
  if (!demangled) return given;
  std::string name;
  int depth = 0;
  for (const char c : std::string_view(demangled.get())) {
    depth += c == '(' || c == '<' ? 1 : 0;
    if (depth == 0) name += c;
    depth -= c == ')' || c == '>' ? 1 : 0;
  }
  return name.substr(name.find_last_of(": ") + 1);
}

}  // namespace opcheck::emulator
