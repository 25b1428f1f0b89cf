#include "ops/implementations/plugin/kernel_call.h"

#include <dlfcn.h>

#include <cstring>
#include <list>
#include <mutex>

#include "ops/implementations/cuda/gpu.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

// The strides of complex tensors are kept in `strides`.
std::vector<opcheck_tensor> describe(const std::vector<TensorView>& views, const cuda::Gpu* gpu,
                                     std::list<Shape>& strides) {
  // In the order of DType.
  constexpr std::array<uint8_t, 18> kCodes{
      OPCHECK_FLOAT,         OPCHECK_FLOAT,       OPCHECK_FLOAT,       OPCHECK_BFLOAT,
      OPCHECK_FLOAT8_E4M3FN, OPCHECK_FLOAT8_E5M2, OPCHECK_FLOAT8_E8M0, OPCHECK_FLOAT6_E2M3,
      OPCHECK_FLOAT6_E3M2,   OPCHECK_FLOAT4_E2M1, OPCHECK_INT,         OPCHECK_INT,
      OPCHECK_BOOL,          OPCHECK_INT,         OPCHECK_UINT,        OPCHECK_INT,
      OPCHECK_INT,           OPCHECK_UINT};
  std::vector<opcheck_tensor> tensors;
  tensors.reserve(views.size());
  for (const TensorView& view : views) {
    tensors.push_back(
        {.data = view.data,
         .device = {gpu != nullptr ? OPCHECK_CUDA : OPCHECK_CPU, gpu != nullptr ? gpu->id() : 0},
         .ndim = static_cast<int32_t>(view.shape.size()),
         .dtype = {kCodes.at(static_cast<size_t>(view.dtype)),
                   static_cast<uint8_t>(bit_size(view.dtype)), 1},
         .shape = view.shape.data(),
         .strides = view.strides.data(),
         .byte_offset = 0});
    if (!view.is_complex) continue;
    opcheck_tensor& tensor = tensors.back();
    --tensor.ndim;
    tensor.dtype = {OPCHECK_COMPLEX, static_cast<uint8_t>(2 * tensor.dtype.bits), 1};
    tensor.strides = strides.emplace_back(owners_strides(view.strides, true)).data();
  }
  return tensors;
}

// Scratch memory for one call: all bits set, which is NaN in every format, between guard bands.
class Scratch {
 public:
  explicit Scratch(const Call& call) : gpu_(call.gpu), waits_(call.uses_default_stream) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { open_guards(); }

  void* take(size_t bytes) noexcept {
    try {
      if (bytes > kMaxElements) return nullptr;
      const std::scoped_lock lock(mutex_);
      if (gpu_ != nullptr && gpu_->is_emulated())
        return unguarded_.emplace_back(gpu_->allocate(bytes)).get();
      Block& block = blocks_.emplace_back(std::string(bytes + (3 * kGuard), kGuardByte), 0, bytes);
      block.start = (2 * kGuard) - (reinterpret_cast<uintptr_t>(block.memory.data()) % kGuard);
      void* first = std::memset(&block.memory[block.start], 0xFF, bytes);
      if (gpu_ == nullptr) {
        forbid_access(block.memory.data(), block.memory.size());
        allow_access(first, bytes);
        return first;
      }
      // A copy from the host would wait for the stream, and let the inputs through.
      block.mirror = gpu_->allocate(bytes + (2 * kGuard));
      gpu_->fill(block.mirror.get(), kGuardByte, kGuard);
      gpu_->fill(block.mirror.get() + kGuard + bytes, kGuardByte, kGuard);
      if (waits_) gpu_->wait();
      return block.mirror.get() + kGuard;
    } catch (const cuda::OutOfMemory&) {
      has_run_out_ = true;
      return nullptr;
    } catch (const std::exception&) {
      return nullptr;
    }
  }

  bool has_run_out() const { return has_run_out_; }

  // Empty if the guards are whole.
  std::string damage() {
    open_guards();
    for (Block& block : blocks_) {
      if (block.mirror) {
        if (waits_) gpu_->wait();
        gpu_->copy(&block.memory[block.start - kGuard], block.mirror.get(),
                   block.size + (2 * kGuard));
        gpu_->wait();
      }
      const bool before = block.memory.find_first_not_of(kGuardByte) < block.start;
      const size_t after = block.memory.find_first_not_of(kGuardByte, block.start + block.size);
      if (before || after != std::string::npos) {
        return cat("wrote ", before ? "before the start" : "past the end", " of ", block.size,
                   " bytes of scratch memory");
      }
    }
    return "";
  }

 private:
  void open_guards() {
    for (const Block& block : blocks_) allow_access(block.memory.data(), block.memory.size());
  }

  static constexpr size_t kGuard = 4096;
  static constexpr char kGuardByte = '\x47';  // a large number, but one that adding can change
  struct Block {
    Block(std::string memory, size_t start, size_t size)
        : memory(std::move(memory)), start(start), size(size) {}
    std::string memory;
    size_t start;
    size_t size;
    std::shared_ptr<std::byte> mirror;  // on the GPU
  };

  cuda::Gpu* gpu_;
  bool waits_;  // for the whole device, since the kernel is not on our stream
  std::mutex mutex_;
  std::list<Block> blocks_;
  std::vector<std::shared_ptr<std::byte>> unguarded_;
  std::atomic<bool> has_run_out_ = false;  // of the GPU's memory
};

// Lets the callbacks find their owner, also through a copy of the call: `message` points here.
struct CallState {
  std::array<char, 1024> message{};
  Scratch* scratch = nullptr;
  const std::function<void*(int32_t)>* writable = nullptr;

  static CallState& of(const opcheck_call* call) {
    return *reinterpret_cast<CallState*>(call->message);
  }
};

std::vector<const char*> c_strings(const std::vector<std::string>& names) {
  std::vector<const char*> pointers;
  pointers.reserve(names.size());
  for (const std::string& name : names) pointers.push_back(name.c_str());
  return pointers;
}

using RegionFunction = void (*)(const volatile void*, size_t);

}  // namespace

void forbid_access(const void* first, size_t bytes) {
  static const auto function =
      reinterpret_cast<RegionFunction>(dlsym(RTLD_DEFAULT, "__asan_poison_memory_region"));
  if (function != nullptr) function(first, bytes);
}

void allow_access(const void* first, size_t bytes) {
  static const auto function =
      reinterpret_cast<RegionFunction>(dlsym(RTLD_DEFAULT, "__asan_unpoison_memory_region"));
  if (function != nullptr) function(first, bytes);
}

void* stream_of(const Call& call) {
  return call.gpu != nullptr && !call.uses_default_stream ? call.gpu->stream() : nullptr;
}

Outcome call_kernel(const std::function<int(const opcheck_call*)>& kernel, const std::string& label,
                    const Call& call, const Naming& naming) {
  std::list<Shape> strides;
  const std::vector<opcheck_tensor> inputs = describe(call.inputs, call.gpu, strides);
  const std::vector<opcheck_tensor> outputs = describe(call.outputs, call.gpu, strides);
  const std::vector<opcheck_tensor> saved = describe(call.saved, call.gpu, strides);
  const std::array names{c_strings(naming.inputs), c_strings(naming.outputs),
                         c_strings(naming.saved)};
  const std::vector<opcheck_attr> attributes = collect(naming.attributes, [&](const auto& each) {
    return opcheck_attr{each.name.c_str(), each.text.c_str(), each.number};
  });
  std::vector<opcheck_dimension> dimensions;
  dimensions.reserve(naming.dimensions.size());
  for (const auto& [name, size] : naming.dimensions) dimensions.push_back({name.c_str(), size});

  Scratch scratch(call);
  std::map<int32_t, void*> spares;
  std::mutex spares_mutex;
  const std::function<void*(int32_t)> writable = [&](int32_t slot) -> void* {
    if (slot < 0 || slot >= std::ssize(outputs)) return nullptr;
    const TensorView& output = call.outputs[slot];
    // A gradient has the slot of its input.
    if (output.data != nullptr || (!naming.is_forward && call.inputs[slot].data == nullptr))
      return output.data;
    const std::scoped_lock lock(spares_mutex);
    void*& spare = spares[slot];
    if (spare == nullptr)
      spare = scratch.take(element_count(output.shape) * byte_size(output.dtype));
    return spare;
  };
  CallState state{.scratch = &scratch, .writable = &writable};
  const opcheck_call arguments{
      .size = sizeof(opcheck_call),
      .order = call.order,
      .n_inputs = static_cast<int32_t>(inputs.size()),
      .n_outputs = static_cast<int32_t>(outputs.size()),
      .n_saved = static_cast<int32_t>(saved.size()),
      .n_attrs = static_cast<int32_t>(attributes.size()),
      .inputs = inputs.data(),
      .outputs = outputs.data(),
      .saved = saved.data(),
      .attrs = attributes.data(),
      .stream = stream_of(call),
      .message = state.message.data(),
      .message_size = state.message.size(),
      .scratch = [](const opcheck_call* self,
                    size_t bytes) { return CallState::of(self).scratch->take(bytes); },
      .input_names = names[0].data(),
      .output_names = names[1].data(),
      .saved_names = names[2].data(),
      .n_dims = static_cast<int32_t>(dimensions.size()),
      .dims = dimensions.data(),
      .writable = [](const opcheck_call* self,
                     int32_t output) { return (*CallState::of(self).writable)(output); }};
  const int code = kernel(&arguments);
  if (call.gpu != nullptr) call.gpu->release();
  if (scratch.has_run_out()) return {Outcome::Status::kUnavailable, cuda::OutOfMemory().what()};
  state.message.back() = '\0';
  const std::string said = state.message.data();
  if (std::string damage = scratch.damage(); !damage.empty())
    return {Outcome::Status::kOutOfBounds, damage};
  if (code == OPCHECK_OK) return {};
  if (code == OPCHECK_UNSUPPORTED) {
    return {Outcome::Status::kUnsupported,
            said.empty() ? label + " does not support this case" : said};
  }
  return {Outcome::Status::kError, cat(label, " returned ", code, said.empty() ? "" : ": ", said)};
}

}  // namespace opcheck
