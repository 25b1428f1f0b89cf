// The arena's copy on a GPU.
#pragma once

#include "ops/implementations/cuda/cuda.h"
#include "ops/implementations/cuda/gpu.h"

namespace opcheck::cuda {

class Mirror {
 public:
  // `late` is as for `on_gpu`.
  Mirror(Site site, bool late) : site_(std::move(site)), late_(late) {}

  // Begins a case. Nothing if there is a GPU to run it on.
  std::optional<Support> open();
  // Gives `kernel` the same call on the device, and copies back what it left there.
  Outcome call(const Call& call, const std::function<Outcome(const Call&)>& kernel);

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
