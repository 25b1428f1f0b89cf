#include <opcheck/plugin.h>

#include <cstring>
#include <list>
#include <mutex>

#include "ops/implementations/cuda/gpu.h"
#include "ops/implementations/plugin/plugins.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

using Kernel = int (*)(const opcheck_call*);

std::vector<opcheck_tensor> describe(const std::vector<TensorView>& views, const cuda::Gpu* gpu) {
  // In the order of DType.
  constexpr std::array<uint8_t, 12> kCodes{
      OPCHECK_FLOAT,         OPCHECK_FLOAT,       OPCHECK_FLOAT, OPCHECK_BFLOAT,
      OPCHECK_FLOAT8_E4M3FN, OPCHECK_FLOAT8_E5M2, OPCHECK_INT,   OPCHECK_INT,
      OPCHECK_BOOL,          OPCHECK_INT,         OPCHECK_UINT,  OPCHECK_INT};
  std::vector<opcheck_tensor> tensors;
  tensors.reserve(views.size());
  for (const TensorView& view : views) {
    tensors.push_back(
        {.data = view.data,
         .device = {gpu != nullptr ? OPCHECK_CUDA : OPCHECK_CPU, gpu != nullptr ? gpu->id() : 0},
         .ndim = static_cast<int32_t>(view.shape.size()),
         .dtype = {kCodes.at(static_cast<size_t>(view.dtype)),
                   static_cast<uint8_t>(8 * byte_size(view.dtype)), 1},
         .shape = view.shape.data(),
         .strides = view.strides.data(),
         .byte_offset = 0});
  }
  return tensors;
}

// Scratch memory for one call: all bits set, which is NaN in every format, between guard bands.
class Scratch {
 public:
  explicit Scratch(cuda::Gpu* gpu) : gpu_(gpu) {}

  void* take(size_t bytes) noexcept {
    try {
      if (bytes > kMaxElements) return nullptr;
      const std::scoped_lock lock(mutex_);
      Block& block = blocks_.emplace_back(std::string(bytes + (3 * kGuard), kGuardByte), 0, bytes);
      block.start = (2 * kGuard) - (reinterpret_cast<uintptr_t>(block.memory.data()) % kGuard);
      void* first = std::memset(&block.memory[block.start], 0xFF, bytes);
      if (gpu_ == nullptr) return first;
      block.mirror = gpu_->allocate(bytes + (2 * kGuard));
      gpu_->copy(block.mirror.get(), &block.memory[block.start - kGuard], bytes + (2 * kGuard));
      return block.mirror.get() + kGuard;
    } catch (const std::exception&) {
      return nullptr;
    }
  }

  // Empty if the guards are whole.
  std::string damage() {
    for (Block& block : blocks_) {
      if (block.mirror) {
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
  std::mutex mutex_;
  std::list<Block> blocks_;
};

// Lets the scratch callback find its owner, also through a copy of the call: `message` points here.
struct CallState {
  std::array<char, 1024> message{};
  Scratch* scratch = nullptr;
};

class Plugin : public Implementation {
 public:
  explicit Plugin(SharedLibrary library) : library_(std::move(library)) {}

  Support open(const Program& program, const Settings& /*settings*/) override {
    attributes_.clear();
    for (const AttributeDeclaration& declared : program.op().attributes) {
      const Attribute& value = program.signature().attributes.at(declared.name);
      attributes_.push_back({declared.name, attribute_text(value), attribute_number(value)});
    }
    const std::string& op = program.op().name;
    const bool was_forward = std::exchange(is_forward_, program.signature().is_forward);
    if (op != op_ || is_forward_ != was_forward) find_kernels(op);
    const int count = static_cast<int>(kernels_.size());
    return {count - 1, cat(library_.name(), " has no ", plugin_symbol(op, count))};
  }

  Outcome call(const Call& call) override {
    const std::vector<opcheck_tensor> inputs = describe(call.inputs, call.gpu);
    const std::vector<opcheck_tensor> outputs = describe(call.outputs, call.gpu);
    const std::vector<opcheck_tensor> saved = describe(call.saved, call.gpu);
    std::vector<opcheck_attr> attributes;
    attributes.reserve(attributes_.size());
    for (const auto& each : attributes_) {
      attributes.push_back({each.name.c_str(), each.text.c_str(), each.number});
    }
    Scratch scratch(call.gpu);
    CallState state{.scratch = &scratch};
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
        .stream = call.gpu != nullptr ? call.gpu->stream() : nullptr,
        .message = state.message.data(),
        .message_size = state.message.size(),
        .scratch = [](const opcheck_call* self, size_t bytes) {
          return reinterpret_cast<CallState*>(self->message)->scratch->take(bytes);
        }};
    const int code = kernels_.at(call.order)(&arguments);
    state.message.back() = '\0';
    const std::string said = state.message.data();
    if (std::string damage = scratch.damage(); !damage.empty()) {
      return {Outcome::Status::kOutOfBounds, damage};
    }
    if (code == OPCHECK_OK) return {};
    const std::string symbol = plugin_symbol(op_, call.order);
    if (code == OPCHECK_UNSUPPORTED) {
      return {Outcome::Status::kUnsupported,
              said.empty() ? symbol + " does not support this case" : said};
    }
    return {Outcome::Status::kError,
            cat(symbol, " returned ", code, said.empty() ? "" : ": ", said)};
  }

 private:
  std::string plugin_symbol(const std::string& op, int order) const {
    const char* kind = is_forward_ ? "_jvp" : "_grad";
    return cat("opcheck_", op, order > 0 ? kind : "", order > 1 ? std::to_string(order) : "");
  }

  // An order that could never be reached must not go unchecked in silence.
  void find_kernels(const std::string& op) {
    op_.clear();
    kernels_.clear();
    for (int order = 0; order <= kMaxOrder; ++order) {
      void* address = library_.find(plugin_symbol(op, order));
      if (address == nullptr) continue;
      if (std::ssize(kernels_) < order) {
        throw Error(cat(library_.name(), " exports ", plugin_symbol(op, order), " but not ",
                        plugin_symbol(op, static_cast<int>(kernels_.size())),
                        ". Each order is checked on top of the one before it."));
      }
      kernels_.push_back(reinterpret_cast<Kernel>(address));
    }
    op_ = op;
  }

  struct PassedAttribute {
    std::string name;
    std::string text;
    double number;
  };
  SharedLibrary library_;
  std::string op_;
  bool is_forward_ = false;
  std::vector<Kernel> kernels_;
  std::vector<PassedAttribute> attributes_;
};

}  // namespace

std::unique_ptr<Implementation> make_plugin(SharedLibrary library) {
  return std::make_unique<Plugin>(std::move(library));
}

}  // namespace opcheck
