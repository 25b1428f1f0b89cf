// How the checker sees every implementation: open a problem, then call its orders on tensors.
#pragma once

#include "emulator/report.h"
#include "ops/library/program.h"
#include "ops/tensor/storage.h"

namespace opcheck {

enum class Mode : uint8_t { kFused, kEager };

// What a case lets an implementation choose. Plug-ins are not told.
struct Settings {
  Mode mode = Mode::kFused;
  bool tf32 = false;  // f32 products may round their operands
  bool fast_functions = false;
  bool same_bits = false;  // the bits must not depend on how an operand is stored

  // What each step of a definition is stored as; f64 stands for the working precision.
  DType step_dtype(const Program& program) const {
    const DType dtype = program.signature().dtype;
    return mode == Mode::kEager && !is_minifloat(dtype) ? dtype : DType::kF64;
  }
};

namespace cuda {
class Gpu;
}

struct Call {
  int order = 0;
  // In the order of `Program::at_order`. An absent tensor has no data.
  std::vector<TensorView> inputs;
  std::vector<TensorView> outputs;
  std::vector<TensorView> saved;  // from order 1: the implementation's own results of order 0
  // The memory that holds them all, and how much of it this call uses.
  std::span<std::byte> arena;
  size_t used = 0;
  cuda::Gpu* gpu = nullptr;  // if they lie on one
  bool uses_default_stream =
      false;  // The kernel takes no stream, so the whole device is waited for.
  emulator::Settings emulation;
  std::vector<std::string> names;  // of the inputs, the outputs and the saved ones, on the emulator

  // The project's own kernels compute in f32, or in f64 if a tensor is f64.
  DType working_dtype() const {
    const bool is_wide = std::ranges::count(inputs, DType::kF64, &TensorView::dtype) +
                             std::ranges::count(outputs, DType::kF64, &TensorView::dtype) >
                         0;
    return is_wide ? DType::kF64 : DType::kF32;
  }

  // The nodes of the results that are wanted, and -1 for the others.
  std::vector<int> roots(const Program& program) const {
    std::vector<int> nodes = program.at_order(order).roots();
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (outputs[i].data == nullptr) nodes[i] = -1;
    }
    return nodes;
  }
};

// What the emulator has seen a kernel do wrong.
struct DeviceFault {
  std::string cause;
  std::string text;
};

struct Outcome {
  enum class Status : uint8_t {
    kDone,
    kUnsupported,
    kError,        // the kernel said so
    kOutOfBounds,  // of its scratch memory
    kCrashed,
    kUnavailable,  // the device failed us, through no fault of the kernel's
    kTimedOut,
    kFaulted,  // on the emulator
  };
  Status status = Status::kDone;
  std::string message;
  std::vector<DeviceFault> faults;
  std::vector<DeviceFault> suspicions;  // as in emulator::Report

  bool has_read_garbage() const {
    return std::ranges::count(suspicions, "uninitialised", &DeviceFault::cause) > 0;
  }
};

// What an implementation can do for a problem.
struct Support {
  int highest_order = -1;  // negative: nothing
  std::string reason;      // why it goes no further

  // Of a Python function, what its signature rules out.
  std::vector<std::string> fixed_attributes;  // it is not told them
  std::vector<std::string> fixed_inputs;      // optional ones that it needs, or has no place for
  bool sees_strides = false;                  // its framework hands it tensors with any
  bool has_training_mode = false;  // its forward pass can tell whether gradients are wanted
  bool has_no_grad_mode = false;   // and whether autodiff is switched off
  bool is_trained = false;         // one of its caller's example tensors requires a gradient

  // Of a Python function, how the tensors that it holds relate to those of the reference.
  std::vector<std::string> baked_inputs;     // it has its own values for these, which must stay
  std::vector<std::string> replaced_inputs;  // it gets the reference's in place of its own
  std::vector<std::string> differences;      // a sentence on each of its own that differs
  bool was_loaded_wrongly = false;           // some of those should have been equal
  bool has_layers = false;                   // both are made of PyTorch modules

  bool is_unavailable = false;  // it has nothing since its device is there, but fails to open
  bool has_guards = true;       // it works on the arena's memory, or on a copy of all of it
  std::string unguarded;        // which of its tensors have no guard bands, if some
};

class Implementation {
 public:
  Implementation() = default;
  Implementation(const Implementation&) = delete;
  Implementation& operator=(const Implementation&) = delete;
  virtual ~Implementation() = default;

  // `program` outlives the calls that follow. Kernels in shared libraries get none. Throws
  // Error if the kernel cannot be loaded.
  virtual Support open(const Program* program, const Settings& settings) = 0;
  virtual Outcome call(const Call& call) = 0;
};

}  // namespace opcheck
