// How the checker sees every implementation: open a problem, then call its orders on tensors.
#pragma once

#include "ops/library/program.h"
#include "ops/tensor/storage.h"

namespace opcheck {

enum class Mode : uint8_t { kFused, kEager };

struct Call {
  int order = 0;
  // In the order of `Program::level`. An absent tensor has no data.
  std::vector<TensorView> inputs;
  std::vector<TensorView> outputs;
  std::vector<TensorView> saved;  // from order 1: the implementation's own results of order 0
};

struct Outcome {
  enum class Status : uint8_t {
    kDone,
    kUnsupported,
    kError,        // the kernel said so
    kOutOfBounds,  // of its scratch memory
    kCrashed,
    kTimedOut,
  };
  Status status = Status::kDone;
  std::string message;
};

// What an implementation can do for a problem.
struct Support {
  int highest_order = -1;  // negative: nothing
  std::string reason;      // why it goes no further
};

class Implementation {
 public:
  Implementation() = default;
  Implementation(const Implementation&) = delete;
  Implementation& operator=(const Implementation&) = delete;
  virtual ~Implementation() = default;

  // `program` outlives the calls that follow. Throws Error if the kernel cannot be loaded.
  virtual Support open(const Program& program, Mode mode) = 0;
  virtual Outcome call(const Call& call) = 0;
};

}  // namespace opcheck
