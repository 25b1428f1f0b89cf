#include "ops/implementations/cuda/mirror.h"

#include <dlfcn.h>

#include <chrono>

#include "ops/support/text.h"

namespace opcheck::cuda {

Site Site::in(const std::filesystem::path& folder, int place) {
  const char* named = std::getenv("OPCHECK_CUDA_MODULE");
  return {named != nullptr && *named != 0 ? named : folder / "cuda.so",
          folder / "libopcheck-cudart.so", place};
}

// A first call may load its code, for which CUDA waits on every stream, so it is hardly held. The
// later ones are held for as long as that one took, and more. A kernel that outlasts those holds
// waits for its stream, and is held briefly again.
double Mirror::Timing::hold_seconds() const {
  constexpr double kBrief = 0.002;
  constexpr double kSlack = 0.02;
  constexpr double kLongest = 1;
  constexpr int kMostOverruns = 2;
  if (!first_seconds || overruns >= kMostOverruns) return kBrief;
  return std::min(kSlack + (2 * *first_seconds), kLongest);
}

std::optional<Support> Mirror::open() try {
  timings_.clear();
  if (!gpu_) gpu_ = load_module(site_.module).open(site_.place);
  return std::nullopt;
} catch (const NoGpu& error) {
  return Support{-1, cat(error.what(), R"(. "device": "emulated" runs CUDA code on the CPU)")};
} catch (const std::runtime_error& error) {
  return Support{.reason = cat("the GPU fails to open: ", error.what()), .is_unavailable = true};
}

Outcome Mirror::call(const Call& call, const Kernel& kernel) try {
  upload(call);
  const auto start = std::chrono::steady_clock::now();
  Outcome outcome = kernel(moved(call));
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  Timing& timing = timings_[call.order];
  if (!gpu_->release() && timing.first_seconds) ++timing.overruns;
  if (!timing.first_seconds) timing.first_seconds = taken.count();
  if (outcome.status == Outcome::Status::kUnavailable) return outcome;
  if (call.uses_default_stream) gpu_->wait();
  gpu_->copy(call.arena.data(), memory_.get(), call.used);
  gpu_->wait();
  return outcome;
} catch (const OutOfMemory& error) {
  return {Outcome::Status::kUnavailable, error.what()};
} catch (const std::runtime_error& error) {
  return {Outcome::Status::kCrashed, error.what()};
}

void Mirror::upload(const Call& call) {
  // Addresses stay the same for as long as the arena's do.
  if (size_ != call.arena.size()) {
    memory_ = staging_ = nullptr;
    size_ = 0;
    memory_ = gpu_->allocate(call.arena.size());
    if (late_) staging_ = gpu_->allocate(call.arena.size());
    size_ = call.arena.size();
  }
  const bool holds = late_ && !call.uses_default_stream;
  gpu_->copy((holds ? staging_ : memory_).get(), call.arena.data(), call.used);
  if (call.uses_default_stream) gpu_->wait();
  if (!holds) return;
  gpu_->fill(memory_.get(), 0xFF, call.used);
  gpu_->wait();
  gpu_->hold(timings_[call.order].hold_seconds());
  gpu_->copy(memory_.get(), staging_.get(), call.used);
}

Call Mirror::moved(Call call) const {
  for (auto* tensors : {&call.inputs, &call.outputs, &call.saved}) {
    for (TensorView& tensor : *tensors) {
      if (tensor.data != nullptr) tensor.data = memory_.get() + (tensor.data - call.arena.data());
    }
  }
  call.arena = {memory_.get(), size_};
  call.gpu = gpu_.get();
  return call;
}

const Module& load_module(const std::filesystem::path& file) {
  if (!std::filesystem::exists(file)) throw NoGpu("this opcheck was built without CUDA");
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = handle != nullptr ? dlsym(handle, "opcheck_cuda_module") : nullptr;
  if (entry == nullptr) throw NoGpu(cat("no CUDA toolkit: ", dlerror()));
  return *reinterpret_cast<const Module* (*)()>(entry)();
}

}  // namespace opcheck::cuda
