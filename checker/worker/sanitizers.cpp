#include "checker/worker/sanitizers.h"

#include <dlfcn.h>
#include <sys/utsname.h>

#include <array>

#include "checker/support/process.h"
#include "ops/implementations/plugin/shared_library.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

struct Sanitizer {
  std::string name;    // as in __asan_init and libasan.so
  std::string clangs;  // as in libclang_rt.asan-x86_64.so
  std::string variable;
  std::string options;  // before the user's own
};

// Clang links no runtime into a shared library. Empty if no compiler has this one.
std::string runtime_of(const Sanitizer& sanitizer) {
  utsname system{};
  uname(&system);
  const std::string clangs = "libclang_rt." + sanitizer.clangs;
  for (const std::string& file : {cat(clangs, "-", system.machine, ".so"), clangs + ".so",
                                  cat("lib", sanitizer.name, ".so")}) {
    for (const std::string& compiler :
         {environment("CXX", "c++"), environment("CC", "cc"), std::string("clang")}) {
      Command command{split(compiler)};
      command.words.push_back("-print-file-name=" + file);
      try {
        const std::string said = run_to_end(command).output;
        if (said.starts_with('/')) return said.substr(0, said.find('\n'));
      } catch (const CannotStart&) {
        continue;
      }
    }
  }
  return "";
}

bool has_part(const std::string& line, std::string_view part) {
  return line.find(part) != std::string::npos;
}

// "AddressSanitizer: heap-buffer-overflow" from the first line of a report; else empty.
std::string heading_of(const std::string& line) {
  if (const size_t at = line.find(": runtime error: ");
      at != std::string::npos && at > 0 &&
      (std::isdigit(static_cast<unsigned char>(line[at - 1])) != 0 || line[at - 1] == '>'))
    return "UndefinedBehaviorSanitizer" + line.substr(line.find(": ", at + 2));
  for (const std::string_view word : {"ERROR: ", "WARNING: "}) {
    const size_t at = line.find(word);
    if (at == std::string::npos || !has_part(line, "Sanitizer: ")) continue;
    const std::string rest = line.substr(at + word.size());
    return rest.substr(0, std::min(rest.find(" on "), rest.find(" (")));
  }
  return "";
}

// "#0 f kernel.c:7" from "    #0 0x7f3a in f kernel.c:7"; empty if it is no frame.
std::string frame_of(std::string line) {
  // The library says nothing where the line is known.
  if (const size_t library = line.rfind(" (");
      line.ends_with(')') && library != std::string::npos && line.find(" /") < library)
    line.erase(library);
  const size_t mark = line.find_first_not_of(' ');
  if (mark == 0 || mark == std::string::npos || line[mark] != '#') return "";
  const size_t address = line.find(" 0x");
  const size_t name = line.find(" in ");
  if (address == std::string::npos || name == std::string::npos) return line.substr(mark);
  return line.substr(mark, address - mark) + line.substr(name + 3);
}

}  // namespace

std::map<std::string, std::string> sanitizer_environment(const std::filesystem::path& library) {
  const std::array<Sanitizer, 3> sanitizers{{
      {"asan", "asan", "ASAN_OPTIONS", "detect_leaks=0:print_legend=0"},
      {"tsan", "tsan", "TSAN_OPTIONS", "halt_on_error=1"},
      {"ubsan", "ubsan_standalone", "UBSAN_OPTIONS", "halt_on_error=1:print_stacktrace=1"},
  }};
  const std::vector<std::string> imports = imports_of(library);
  const auto imported = [&](const std::string& start) {
    const auto found =
        std::ranges::find_if(imports, [&](const std::string& x) { return x.starts_with(start); });
    return found == imports.end() ? "" : *found;
  };
  std::map<std::string, std::string> changes;
  // The runtimes exclude each other, but each holds UBSan's.
  bool has_runtime = dlsym(RTLD_DEFAULT, "__sanitizer_print_stack_trace") != nullptr;
  for (const Sanitizer& each : sanitizers) {
    if (imported(cat("__", each.name, "_")).empty()) continue;
    changes[each.variable] = cat(each.options, ":", environment(each.variable.c_str()));
    if (std::exchange(has_runtime, true)) continue;
    std::string runtime = imported(cat("lib", each.name, ".so"));
    if (runtime.empty()) runtime = runtime_of(each);
    changes["LD_PRELOAD"] = cat(runtime, ":", environment("LD_PRELOAD"));
  }
  return changes;
}

std::optional<SanitizerReport> find_sanitizer_report(const std::string& printed) {
  constexpr size_t kMostLines = 12;  // as many as a failure's note shows
  constexpr int kMostFrames = 5;
  SanitizerReport report;
  std::vector<std::string> kept;
  std::string access;
  int frames = 0;
  bool is_past_stacks = false;
  std::istringstream lines(printed);
  for (std::string line; std::getline(lines, line);) {
    if (report.summary.empty()) {
      report.summary = heading_of(line);
      if (has_part(line, ": runtime error: ")) kept.push_back(line);
      continue;
    }
    if (const std::string_view ours = "opcheck: this is "; line.starts_with(ours)) {
      report.summary = cat("AddressSanitizer: ", access, ", ", line.substr(ours.size()));
      continue;
    }
    is_past_stacks =
        is_past_stacks || line.starts_with("SUMMARY") || has_part(line, "wild pointer");
    if (is_past_stacks || line.empty() || kept.size() == kMostLines) continue;
    const std::string frame = frame_of(line);
    if (frame.empty()) {
      frames = 0;
      if (access.empty()) access = line.substr(0, line.find(" at 0x"));
      kept.push_back(line);
    } else if (has_part(frame, "/bin/opcheck+") || has_part(frame, "/opcheck/view.h:") ||
               has_part(frame, "opcheck::call_kernel")) {
      if (frames > 1 || !has_part(frame, "view.h")) frames = kMostFrames;
    } else if (frames++ < kMostFrames) {
      kept.push_back("  " + frame);
    }
  }
  if (report.summary.empty()) return std::nullopt;
  report.stacks = join(kept, "\n") + "\n";
  return report;
}

}  // namespace opcheck
