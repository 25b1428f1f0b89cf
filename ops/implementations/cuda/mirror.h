// The arena's copy on a GPU.
#pragma once

#include "ops/implementations/cuda/cuda.h"
#include "ops/implementations/cuda/gpu.h"

namespace opcheck::cuda {

class Mirror {
 public:
  // `late` is as for `on_gpu`.
  Mirror(const Site& site, bool late);

  // Why there is no GPU; empty if there is one.
  const std::string& missing() const { return missing_; }
  // Gives `kernel` the same call on the device, and copies back what it left there.
  Outcome call(const Call& call, const std::function<Outcome(const Call&)>& kernel);

 private:
  void upload(const Call& call);
  Call moved(Call call) const;

  std::unique_ptr<Gpu> gpu_;
  bool late_;
  std::string missing_;
  std::shared_ptr<std::byte> memory_;
  std::shared_ptr<std::byte> staging_;
  size_t size_ = 0;
};

}  // namespace opcheck::cuda
