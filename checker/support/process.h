// Child processes that never outlive the program.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "ops/support/error.h"

namespace opcheck {

// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  // Throws Error, naming `purpose`, if the call that gave `number` failed.
  Descriptor(int number, const char* purpose);
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();
  int get() const { return number_; }

 private:
  int number_ = -1;
};

std::pair<Descriptor, Descriptor> socket_pair();

// After this, Ctrl-C, SIGTERM and SIGHUP make waiting code throw Interrupted. Another, two seconds
// later, ends the program.
void catch_interrupts();
bool interrupted();
struct Interrupted : std::exception {};

class CannotStart : public Error {
 public:
  using Error::Error;
};

struct Command {
  std::vector<std::string> words;
  std::filesystem::path folder;                    // empty: the current one
  std::map<std::string, std::string> environment;  // on top of ours
  std::vector<int> descriptors;                    // the child gets them as 3, 4, ...
};

// The child leads a process group, which is killed with it. It dies with the thread that made it.
class Process {
 public:
  explicit Process(const Command& command);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() { stop(); }

  // Its standard output and error, to poll.
  int output_descriptor() const { return output_.get(); }
  // Reads what is there, keeping the last `limit` bytes. False at the end of the output.
  bool drain(size_t limit);
  std::string take_output() { return std::exchange(printed_, {}); }

  bool has_ended() const;
  // Kills the group, and gives the status as waitpid does.
  int stop();

 private:
  pid_t id_ = -1;
  int status_ = 0;
  Descriptor output_;
  std::string printed_;
};

// "signal 11 (Segmentation fault)" or "exit code 3".
std::string ending_text(int status);

struct Finished {
  int status = 0;
  std::string output;
};
Finished run_to_end(const Command& command);

// A variable of the environment, or `otherwise` if it is unset or empty.
std::string environment(const char* name, const std::string& otherwise = "");

// The program itself, and the tree that it is installed in: bin/, include/ and lib/opcheck/.
std::filesystem::path program_path();
std::filesystem::path installed(const std::filesystem::path& relative);

}  // namespace opcheck
