// The arena's copy on a GPU.
#pragma once

#include "ops/implementations/cuda/gpu.h"
#include "ops/implementations/cuda/runner.h"

namespace opcheck::cuda {

// Gives the kernel a copy of the arena on the device, poison and guard bands included, and copies
// it back. If `late`, the copy arrives after a kernel on any other stream than the call's has
// started.
class Mirror : public Runner {
 public:
  Mirror(Site site, bool late) : site_(std::move(site)), late_(late) {}

  std::optional<Support> open() override;
  Outcome call(const Call& call, const Kernel& kernel) override;

 private:
  // What the calls of one order have shown of how long the inputs must be held back.
  struct Timing {
    std::optional<double> first_seconds;
    int overruns = 0;  // of a long hold

    double hold_seconds() const;
  };

  void upload(const Call& call);
  Call moved(Call call) const;

  Site site_;
  bool late_;
  std::unique_ptr<Gpu> gpu_;
  std::shared_ptr<std::byte> memory_;
  std::shared_ptr<std::byte> staging_;
  size_t size_ = 0;
  std::map<int, Timing> timings_;
};

}  // namespace opcheck::cuda
