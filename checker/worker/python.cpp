#include "checker/worker/python.h"

#include <fcntl.h>

#include "checker/worker/mapping.h"
#include "checker/worker/sanitizers.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

class Importers {
 public:
  std::string ask(const std::string& framework, const std::string& question) {
    constexpr double kSeconds = 1800;
    const std::scoped_lock lock(mutex_);
    std::unique_ptr<Worker>& worker = workers_[framework];
    try {
      if (!worker)
        worker = start_worker({ImplementationName::Kind::kFramework, "a reference", framework},
                              arena_.get());
      return worker->ask(Message::parse(question), kSeconds).dump();
    } catch (const CannotStart& error) {
      throw Error(cat(error.what(), " Set OPCHECK_PYTHON to the Python that has ", framework, "."));
    } catch (const WorkerLost& lost) {
      throw Error(cat("while the reference was imported, ", lost.what(), ".\n",
                      std::exchange(worker, nullptr)->take_output()));
    }
  }

 private:
  std::mutex mutex_;
  Descriptor arena_ = anonymous_file();
  std::map<std::string, std::unique_ptr<Worker>> workers_;
};

}  // namespace

std::optional<Descriptor> callers(const char* variable) {
  const std::string number = environment(variable);
  if (number.empty()) return std::nullopt;
  return Descriptor(fcntl(std::stoi(number), F_DUPFD_CLOEXEC, 0), "reach the calling process");
}

std::unique_ptr<Worker> start_worker(const ImplementationName& name, int arena,
                                     const std::filesystem::path& library) {
  if (name.name == "caller") {
    std::optional<Descriptor> socket = callers("OPCHECK_CALLER_SOCKET");
    if (!socket) {
      throw Error(
          cat(name.text, " can be run only from ",
              name.fills_buffers() ? "C++, by opcheck::Check." : "Python, by opcheck.check."));
    }
    return std::make_unique<Worker>(std::move(*socket));
  }
  // Idle OpenMP threads would spin on the cores that the checker needs between calls.
  const std::map<std::string, std::string> quiet{
      {"OMP_WAIT_POLICY", environment("OMP_WAIT_POLICY", "passive")}};
  if (name.kind != ImplementationName::Kind::kFramework) {
    Command command{{program_path(), "worker"}, {}, quiet};
    if (!library.empty()) command.environment.merge(sanitizer_environment(library));
    return std::make_unique<Worker>(command, arena);
  }
  const Command command{
      {environment("OPCHECK_PYTHON", "python3"), "-u", "-c",
       "import sys; sys.path[0] = sys.argv[1]; from opcheck.worker import main; main()",
       installed("lib/opcheck/python")},
      {},
      quiet};
  return std::make_unique<Worker>(command, arena);
}

AskPython python_importers() {
  return [importers = std::make_shared<Importers>()](const std::string& framework,
                                                     const std::string& question) {
    return importers->ask(framework, question);
  };
}

}  // namespace opcheck
