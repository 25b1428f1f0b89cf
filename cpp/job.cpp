// The library behind opcheck::Check. It starts the program, and serves its calls as a worker would.
#include <dlfcn.h>
#include <poll.h>
#include <sys/wait.h>

#include <cstdio>

#include "checker/worker/answer.h"
#include "cpp/job_spec.h"
#include "cpp/last_words.h"
#include "ops/implementations/cuda/emulation.h"
#include "ops/implementations/cuda/mirror.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

namespace fs = std::filesystem;

// This library lies in lib/opcheck. The test may since have left the folder that it started in.
fs::path tree_of_this_library() {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(&tree_of_this_library), &info);
  std::error_code ignored;
  return fs::canonical(info.dli_fname, ignored).parent_path().parent_path().parent_path();
}
const fs::path kTree = tree_of_this_library();  // NOLINT(bugprone-throwing-static-initialization)

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string name = fs::absolute(fs::path(environment("TMPDIR", "/tmp")) / "opcheck-XXXXXX");
    if (mkdtemp(name.data()) == nullptr) {
      throw Error(cat("cannot make a folder in ", environment("TMPDIR", "/tmp"), ": ",
                      std::generic_category().message(errno), "."));
    }
    path_ = name;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  std::string operator/(const char* name) const { return path_ / name; }

 private:
  fs::path path_;
};

class JobServer {
 public:
  JobServer(const opcheck_job& job, int arena) : job_(job), calls_(arena) {}

  Message answer(const Message& request) {
    if (request.contains("open")) return open(request["open"]);
    const CallFunction kernel = [this](const Call& call) { return call_function(call); };
    if (runner_ == nullptr) return calls_.answer(request, kernel);
    return calls_.answer(request, [&](const Call& call) { return runner_->call(call, kernel); });
  }

 private:
  Message open(const Message& request) {
    calls_.open(request);
    if (const std::optional<Support> lack = open_device(request["device"]))
      return support_message(*lack);
    const bool is_jvp = calls_.naming().is_forward;
    const int highest = highest_order(is_jvp ? job_.jvps | 1 : job_.orders);
    return {{"highest_order", highest},
            {"reason", "this check has no " + function_name(highest + 1, is_jvp)}};
  }

  // A test that was linked with the real runtime would not launch on the emulator.
  std::optional<Support> open_device(const std::string& device) {
    const cuda::Site site = cuda::Site::in(kTree / "lib/opcheck");
    runner_ = nullptr;
    if (device == "cpu") return std::nullopt;
    if (device == "emulated" &&
        dlopen(site.emulator.filename().c_str(), RTLD_NOW | RTLD_NOLOAD) == nullptr)
      return Support{-1,
                     "to be emulated, this test must be linked with opcheck::cudart in place of "
                     "the CUDA runtime"};
    std::unique_ptr<cuda::Runner>& runner = runners_[device];
    if (!runner && device == "cuda") runner = std::make_unique<cuda::Mirror>(site, true);
    if (!runner) runner = std::make_unique<cuda::Emulation>(site);
    runner_ = runner.get();
    return runner->open();
  }

  Outcome call_function(const Call& call) {
    const Naming& naming = calls_.naming();
    const LastWords last_words(job_.place, call, naming);
    return call_kernel(
        [&](const opcheck_call* raw) { return job_.kernel(job_.user, naming.is_forward, raw); },
        function_name(call.order, naming.is_forward), call, naming);
  }

  const opcheck_job& job_;
  CallServer calls_;
  std::map<std::string, std::unique_ptr<cuda::Runner>> runners_;  // by device
  cuda::Runner* runner_ = nullptr;                                // of the open case
};

Finished run_and_serve(Command command, const opcheck_job& job) {
  const auto [socket, theirs] = socket_pair();
  const Descriptor arena = anonymous_file();
  command.descriptors = {theirs.get(), arena.get()};
  command.environment["OPCHECK_CALLER_SOCKET"] = std::to_string(kWorkerSocket);
  command.environment["OPCHECK_CALLER_ARENA"] = std::to_string(kWorkerArena);
  Process program(command);
  JobServer server(job, arena.get());
  std::array<pollfd, 2> watched{
      {{socket.get(), POLLIN, 0}, {program.output_descriptor(), POLLIN, 0}}};
  Inbox inbox;

  // A child of the test's may hold the pipe open, so the program's end is looked for too.
  while (watched[1].fd >= 0) {
    const int ready = poll(watched.data(), watched.size(), 100);
    if (ready == 0 && program.has_ended()) break;
    if (ready <= 0) continue;
    if (watched[1].revents != 0 && !program.drain(std::string::npos)) watched[1].fd = -1;
    if (watched[0].revents != 0) inbox.receive(socket.get());
    while (const std::optional<Message> request = inbox.take())
      send_message(socket.get(), server.answer(*request));
  }
  while (!program.has_ended()) poll(nullptr, 0, 1);
  program.drain(std::string::npos);
  return {program.stop(), program.take_output()};
}

struct Conclusion {
  int verdict = OPCHECK_REFUSED;
  std::string note;
  std::string report;
};

// A test that ignores SIGCHLD is never told the exit code, so a pass needs the report's word too.
Conclusion conclusion_of(const Finished& finished, const Message& report, std::string text) {
  const auto count = [&](const char* status) { return report["summary"].value(status, 0); };
  Conclusion result{OPCHECK_INCONCLUSIVE, finished.output, std::move(text)};
  if (count("failed") > 0) {
    result.verdict = OPCHECK_FAILED;
  } else if (count("inconclusive") > 0 || report.contains("interrupted")) {
    result.verdict = OPCHECK_INCONCLUSIVE;
  } else if (count("passed") == 0) {
    result.verdict = report["cases"].empty() ? OPCHECK_INCONCLUSIVE : OPCHECK_SKIPPED;
  } else if (finished.status == 0) {
    result.verdict = OPCHECK_PASSED;
  }
  return result;
}

// A pass prints nothing, so what it leaves out would not be seen.
void warn_of_gaps(const opcheck_job& job, const Message& report) {
  const auto warn = [&](const std::string& text) {
    static_cast<void>(std::fprintf(stderr, "%s: warning: %s\n", job.place, text.c_str()));
  };
  bool has_elements = false;
  for (const Message& each : report["cases"]) {
    if (each["status"] == "skipped")
      warn(cat("SKIP  ", each.value("id", ""), "  ", each.value("reason", "")));
    has_elements = has_elements || (each["status"] == "passed" &&
                                    (!each.contains("empty") || each.contains("hunt")));
  }
  if (!has_elements) warn("not verified: it gave only empty tensors");
}

Conclusion perform(const opcheck_job& job) {
  const TemporaryFolder folder;
  const std::string spec = job.spec != nullptr ? job.spec : folder / "check.json";
  const std::string report = folder / "report";
  Command command{{kTree / "bin/opcheck"}};
  write_file(job.spec != nullptr ? folder / "changes" : spec,
             job.spec != nullptr ? changes_of(job) : spec_of(job));
  command.environment["OPCHECK_CALLER_CHANGES"] = job.spec != nullptr ? folder / "changes" : "";
  command.environment["OPCHECK_CALLER_WROTE_SPEC"] = job.spec != nullptr ? "" : "1";
  command.words.insert(command.words.end(), job.words, job.words + job.n_words);
  // A call in this process cannot be stopped, and may stand at a breakpoint.
  command.words.insert(command.words.end(),
                       {"--impl=cpp_caller:" + fs::path(job.place).filename().string(), "--jobs=1",
                        "--timeout=1e9", "--json=" + report, "--", spec});
  const Finished finished = run_and_serve(command, job);
  if (!WIFEXITED(finished.status))
    throw Error(cat("opcheck ended with ", ending_text(finished.status), ".\n", finished.output));
  if (WEXITSTATUS(finished.status) == 2 || !fs::exists(report)) throw Error(finished.output);
  const std::string text = read_file(report);
  const Message parsed = Message::parse(text);
  Conclusion conclusion = conclusion_of(finished, parsed, text);
  if (conclusion.verdict == OPCHECK_PASSED) warn_of_gaps(job, parsed);
  return conclusion;
}

}  // namespace
}  // namespace opcheck

void opcheck_run_job(const opcheck_job* job) {
  opcheck::Conclusion conclusion;
  try {
    conclusion = opcheck::perform(*job);
  } catch (const std::exception& error) {
    conclusion.note = opcheck::cat(job->place, ": ", error.what());
  }
  job->conclude(job->user, conclusion.verdict, conclusion.note.c_str(), conclusion.report.c_str());
}
