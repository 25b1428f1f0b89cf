// The failures of a GPU that say nothing of a kernel.
#pragma once

#include <stdexcept>

namespace opcheck::cuda {

// This machine or this build has none.
class NoGpu : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class OutOfMemory : public std::runtime_error {
 public:
  OutOfMemory()
      : std::runtime_error(
            "the GPU has too little free memory. Make the case smaller, or lower --gpu-jobs") {}
};

}  // namespace opcheck::cuda
