#include "checker/support/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>

#include "ops/support/text.h"

namespace opcheck {
namespace {

std::atomic<bool>& interrupt_flag() {
  static std::atomic<bool> flag;
  return flag;
}

std::string system_message(int code) { return std::generic_category().message(code); }

std::pair<Descriptor, Descriptor> make_pipe() {
  std::array<int, 2> ends{-1, -1};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) ends[0] = -1;
  return {Descriptor(ends[0], "open a pipe"), Descriptor(ends[1], "open a pipe")};
}

std::vector<char*> pointers(std::vector<std::string>& words) {
  std::vector<char*> result;
  result.reserve(words.size() + 1);
  for (std::string& word : words) result.push_back(word.data());
  result.push_back(nullptr);
  return result;
}

std::vector<std::string> environment_with(const std::map<std::string, std::string>& changes) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!changes.contains(text.substr(0, text.find('=')))) entries.push_back(text);
  }
  for (const auto& [name, value] : changes) entries.push_back(cat(name, "=", value));
  return entries;
}

// Runs between fork and exec, so it allocates nothing.
[[noreturn]] void become(const Command& command, char** words, char** entries, pid_t parent,
                         int output, int failures) {
  constexpr int kOutOfTheWay = 64;
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  for (const int number : {SIGPIPE, SIGCHLD}) static_cast<void>(signal(number, SIG_DFL));
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  failures = fcntl(failures, F_DUPFD_CLOEXEC, kOutOfTheWay);
  std::array<int, 8> moved{};
  for (size_t i = 0; i < command.descriptors.size(); ++i) {
    moved[i] = fcntl(command.descriptors[i], F_DUPFD_CLOEXEC, kOutOfTheWay);
  }
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  for (size_t i = 0; i < command.descriptors.size(); ++i) dup2(moved[i], static_cast<int>(3 + i));
  if (command.folder.empty() || chdir(command.folder.c_str()) == 0)
    execvpe(words[0], words, entries);
  const int code = errno;
  _exit(write(failures, &code, sizeof code) > 0 ? 127 : 126);
}

}  // namespace

Descriptor::Descriptor(int number, const char* purpose) : number_(number) {
  if (number < 0) throw Error(cat("cannot ", purpose, ": ", system_message(errno), "."));
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

std::pair<Descriptor, Descriptor> socket_pair() {
  std::array<int, 2> ends{-1, -1};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
  return {Descriptor(ends[0], "open a socket"), Descriptor(ends[1], "open a socket")};
}

void catch_interrupts() {
  interrupt_flag() = false;
  struct sigaction action{};
  // One signal often arrives twice: from a shell or `timeout`, and by its process group.
  action.sa_handler = [](int number) {
    static std::atomic<time_t> first;
    const time_t now = time(nullptr);
    if (!interrupt_flag().exchange(true)) first = now;
    if (first == 0 || now - first < 2) return;
    static_cast<void>(signal(number, SIG_DFL));
    static_cast<void>(raise(number));
  };
  action.sa_flags = SA_RESTART;
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);  // as under nohup
  for (const int number : {SIGINT, SIGTERM}) sigaction(number, &action, nullptr);
}

bool interrupted() { return interrupt_flag(); }

Process::Process(const Command& command) {
  std::vector<std::string> words = command.words;
  std::vector<std::string> entries = environment_with(command.environment);
  std::vector<char*> word_pointers = pointers(words);
  std::vector<char*> entry_pointers = pointers(entries);
  auto [output, child_output] = make_pipe();
  auto [failures, child_failures] = make_pipe();
  const pid_t parent = getpid();
  id_ = fork();
  if (id_ == 0) {
    become(command, word_pointers.data(), entry_pointers.data(), parent, child_output.get(),
           child_failures.get());
  }
  int code = errno;
  {
    const Descriptor closed = std::move(child_failures);
  }
  if (id_ < 0 || read(failures.get(), &code, sizeof code) > 0) {
    stop();
    throw CannotStart(cat("cannot start ", words[0], ": ", system_message(code), "."));
  }
  output_ = std::move(output);
  fcntl(output_.get(), F_SETFL, O_NONBLOCK);
}

bool Process::drain(size_t limit) {
  std::array<char, 65536> buffer;
  const ssize_t count = read(output_.get(), buffer.data(), buffer.size());
  if (count > 0) printed_.append(buffer.data(), count);
  if (printed_.size() > limit) printed_.replace(0, printed_.size() - limit + 3, "...");
  return count != 0;
}

bool Process::has_ended() const {
  siginfo_t info{};
  return id_ < 0 || waitid(P_PID, id_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

int Process::stop() {
  if (id_ > 0) {
    kill(-id_, SIGKILL);
    kill(id_, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(id_, &status_, 0));
  }
  id_ = -1;
  return status_;
}

std::string ending_text(int status) {
  if (!WIFSIGNALED(status)) return cat("exit code ", WEXITSTATUS(status));
  const int number = WTERMSIG(status);
  const char* name = sigabbrev_np(number);
  if (name == nullptr) return cat("signal ", number);
  return cat("signal ", number, " (SIG", name, ", ", sigdescr_np(number), ")");
}

Finished run_to_end(const Command& command) {
  Process process(command);
  pollfd output{process.output_descriptor(), POLLIN, 0};
  while (process.drain(std::string::npos)) {
    if (interrupted()) throw Interrupted();
    poll(&output, 1, 100);
  }
  while (!process.has_ended()) poll(nullptr, 0, 1);
  return {process.stop(), process.take_output()};
}

std::string environment(const char* name, const std::string& otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

std::filesystem::path program_path() { return installed("bin/opcheck"); }

std::filesystem::path installed(const std::filesystem::path& relative) {
  static const std::filesystem::path root =
      std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  return root / relative;
}

}  // namespace opcheck
