#include "ops/implementations/cuda/mirror.h"

#include <dlfcn.h>

#include "ops/support/text.h"

namespace opcheck::cuda {
namespace {

class OnGpu : public Implementation {
 public:
  OnGpu(std::unique_ptr<Implementation> kernels, const Site& site, bool late)
      : mirror_(site, late), kernels_(std::move(kernels)) {}

  // The kernels come first: one that is not exported is an error on any machine.
  Support open(const Program& program, const Settings& settings) override {
    const Support support = kernels_->open(program, settings);
    return mirror_.missing().empty() ? support : Support{-1, mirror_.missing()};
  }

  Outcome call(const Call& call) override {
    return mirror_.call(call, [this](const Call& moved) { return kernels_->call(moved); });
  }

 private:
  Mirror mirror_;
  std::unique_ptr<Implementation> kernels_;
};

}  // namespace

Mirror::Mirror(const Site& site, bool late) : late_(late) {
  try {
    gpu_ = load_module(site.module).open(site.place);
  } catch (const std::runtime_error& error) {
    missing_ = error.what();
  }
}

Outcome Mirror::call(const Call& call, const std::function<Outcome(const Call&)>& kernel) try {
  upload(call);
  Outcome outcome = kernel(moved(call));
  gpu_->copy(call.arena.data(), memory_.get(), call.used);
  gpu_->wait();
  return outcome;
} catch (const std::runtime_error& error) {
  return {Outcome::Status::kCrashed, error.what()};
}

void Mirror::upload(const Call& call) {
  // Addresses stay the same for as long as the arena's do.
  if (size_ != call.arena.size()) {
    memory_ = staging_ = nullptr;
    size_ = call.arena.size();
    memory_ = gpu_->allocate(size_);
    if (late_) staging_ = gpu_->allocate(size_);
  }
  gpu_->copy((late_ ? staging_ : memory_).get(), call.arena.data(), call.used);
  if (!late_) return;
  gpu_->set_all_bits(memory_.get(), call.used);
  gpu_->wait();
  gpu_->hold();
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
  if (!std::filesystem::exists(file)) throw Error("this opcheck was built without CUDA");
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = handle != nullptr ? dlsym(handle, "opcheck_cuda_module") : nullptr;
  if (entry == nullptr) throw Error(cat("no CUDA toolkit: ", dlerror()));
  return *reinterpret_cast<const Module* (*)()>(entry)();
}

std::unique_ptr<Implementation> on_gpu(std::unique_ptr<Implementation> kernels, const Site& site,
                                       bool late) {
  return std::make_unique<OnGpu>(std::move(kernels), site, late);
}

}  // namespace opcheck::cuda
