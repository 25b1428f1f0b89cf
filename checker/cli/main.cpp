#include <unistd.h>

#include <csignal>
#include <iostream>

#include "checker/cli/commands.h"
#include "checker/cli/outputs.h"
#include "checker/worker/worker.h"
#include "reports/gate.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

#ifdef __AVX2__
// Runs before any code that may use those instructions.
__attribute__((constructor(101), target("arch=x86-64"))) void require_avx2() {
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2"))
    return;
  static_cast<void>(fputs(
      "This opcheck was built for processors with AVX2, which this one lacks. Build it here, or "
      "with -DOPCHECK_PORTABLE=ON (for pip: -C cmake.define.OPCHECK_PORTABLE=ON).\n",
      stderr));
  _exit(kExitBadInput);
}
#endif

Options options_of(const std::vector<std::string>& words) try {
  return parse_options(words);
} catch (const Error&) {
  retire_reports(salvage_options(words));
  throw;
}

int dispatch(const std::vector<std::string>& words) {
  if (words.size() == 2 && words[1] == "worker") return serve();
  if (words.size() == 2 && words[1] == "auditor") return serve_audit();
  // Where a launcher has left this signal ignored, no child's exit status could be read.
  static_cast<void>(std::signal(SIGCHLD, SIG_DFL));
  // A closed pipe or a file size limit must not cost the reports.
  for (const int number : {SIGPIPE, SIGXFSZ}) static_cast<void>(std::signal(number, SIG_IGN));
  const Options options = options_of(words);
  retire_reports(options);
  if (!options.help.empty()) {
    std::cout << options.help;
    return 0;
  }
  if (options.command == "list") return list_command(options);
  if (options.command == "trace") return trace_command(options);
  if (options.command == "compare") return compare_command(options);
  if (options.command == "init") return init_command(options);
  return options.command == "report" ? report_command(options) : run_command(options);
}

}  // namespace
}  // namespace opcheck

int main(int count, char** words) {
  try {
    return opcheck::dispatch({words, words + count});
  } catch (const std::bad_alloc&) {
    std::cerr << "opcheck: the machine ran out of memory.\n";
  } catch (const std::runtime_error& error) {
    std::cerr << opcheck::printable(error.what(), true) << "\n";
  } catch (const std::exception& error) {
    std::cerr << "opcheck has a bug; please report it: " << error.what() << "\n";
  }
  return opcheck::kExitBadInput;
}
