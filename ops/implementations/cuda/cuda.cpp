#include "ops/implementations/cuda/cuda.h"

#include <cstdlib>

#include "ops/implementations/cuda/emulation.h"
#include "ops/implementations/cuda/kernels.h"
#include "ops/implementations/cuda/lt_model.h"
#include "ops/implementations/cuda/mirror.h"
#include "ops/support/text.h"

namespace opcheck::cuda {
namespace {

// These would change cuBLASLt's arithmetic behind the case's back. Gives those that were set.
std::set<std::string> clear_overrides() {
  std::set<std::string> cleared;
  for (const char* name :
       {"NVIDIA_TF32_OVERRIDE", "CUBLAS_EMULATE_DOUBLE_PRECISION",
        "CUBLAS_EMULATE_SINGLE_PRECISION", "CUBLAS_EMULATION_STRATEGY",
        "CUBLAS_FIXEDPOINT_EMULATION_MANTISSA_BIT_COUNT", "CUBLASLT_HEURISTICS_LUT_FILE"}) {
    if (const char* value = std::getenv(name)) cleared.insert(cat("ignoring ", name, "=", value));
    unsetenv(name);
  }
  return cleared;
}

DeviceArray bytes_in(Context& context, const TensorView& tensor) {
  const int64_t count = bytes_for(tensor.dtype, element_count(tensor.shape));
  return {context, {tensor.data, DType::kU8, {count}, {1}}};
}

class Cuda : public Implementation {
 public:
  Support open(const Program* program, const Settings& settings) override {
    program_ = program;
    settings_ = settings;
    for (const int id : program->graph().needed_by(program->at_order(0).roots())) {
      const Node& node = program->graph()[id];
      if (!node.is("input") && !node.primitive->cuda->exists())
        return {-1, cat("cuda has no kernel for the step \"", node.primitive->name.text(), "\"")};
    }
    return {kMaxOrder, ""};
  }

  Outcome call(const Call& call) override {
    Context context{.gpu = *call.gpu,
                    .settings = settings_,
                    .working = call.working_dtype(),
                    .paths = cleared_};
    std::vector<DeviceArray> inputs;
    inputs.reserve(call.inputs.size());
    for (const TensorView& tensor : call.inputs) {
      const bool unpacks = tensor.data != nullptr && is_packed(tensor.dtype);
      inputs.push_back(unpacks ? from_bytes(bytes_in(context, tensor), tensor.dtype, tensor.shape)
                               : DeviceArray(context, tensor));
    }
    std::vector<DeviceArray> results = results_of(context, call, inputs);
    // A result may be a view of an input whose place another output takes.
    if (program_->at_order(call.order).has_in_place()) {
      for (DeviceArray& result : results) result = result.copy(result.dtype());
    }
    for (size_t i = 0; i < results.size(); ++i) {
      const TensorView& output = call.outputs[i];
      if (output.data == nullptr) continue;
      if (is_packed(output.dtype)) {
        compute_into(bytes_in(context, output), {"a"}, {bytes_of(results[i], output.dtype)});
      } else {
        compute_into({context, output}, {"a"}, {results[i]});
      }
    }
    const std::string paths = context.paths.empty() ? "generated kernels" : join(context.paths);
    const bool is_modelled = call.gpu->is_emulated() && paths.find("cuBLASLt") != std::string::npos;
    return {Outcome::Status::kDone,
            cat(paths, " on ", call.gpu->name(),
                is_modelled ? ", with a model of cuBLASLt in the library's place" : "")};
  }

 private:
  std::vector<DeviceArray> results_of(Context& context, const Call& call,
                                      const std::vector<DeviceArray>& inputs) const {
    if (program_->has_matrix_kernels()) return matrix_kernel(*program_, call, inputs);
    if (const DeviceArray out = call.order == 0 ? scaled_product(*program_, inputs) : DeviceArray())
      return {out};
    return execute_graph(context, *program_, call.roots(*program_), inputs);
  }

  std::set<std::string> cleared_ = clear_overrides();
  const Program* program_ = nullptr;
  Settings settings_;
};

class OnDevice : public Implementation {
 public:
  OnDevice(std::unique_ptr<Implementation> kernels, std::unique_ptr<Runner> runner)
      : runner_(std::move(runner)), kernels_(std::move(kernels)) {}

  // The kernels come first: one that is not exported is missing on any machine.
  Support open(const Program* program, const Settings& settings) override {
    const Support support = kernels_->open(program, settings);
    return support.highest_order < 0 ? support : runner_->open().value_or(support);
  }

  Outcome call(const Call& call) override {
    return runner_->call(call, [this](const Call& moved) { return kernels_->call(moved); });
  }

 private:
  std::unique_ptr<Runner> runner_;
  std::unique_ptr<Implementation> kernels_;
};

// Our own kernels need NVRTC, also on the emulator.
class OwnEmulation : public Emulation {
 public:
  explicit OwnEmulation(const Site& site)
      : Emulation(site, {[site](const std::string& text) {
                           return load_module(site.module).to_ptx(text);
                         },
                         [](emulator::Emulator& emulator, const LtCall& call) {
                           interpret_on(emulator, call, kA100);
                           return true;
                         }}),
        module_(site.module) {}

  std::optional<Support> open() override try {
    load_module(module_);
    return std::nullopt;
  } catch (const NoGpu& error) {
    return Support{-1, error.what()};
  }

 private:
  std::filesystem::path module_;
};

}  // namespace

std::unique_ptr<Implementation> on_device(std::unique_ptr<Implementation> kernels,
                                          std::unique_ptr<Runner> runner) {
  return std::make_unique<OnDevice>(std::move(kernels), std::move(runner));
}

std::unique_ptr<Implementation> make_cuda(const Site& site, bool is_emulated) {
  if (is_emulated) return on_device(std::make_unique<Cuda>(), std::make_unique<OwnEmulation>(site));
  return on_device(std::make_unique<Cuda>(), std::make_unique<Mirror>(site, false));
}

}  // namespace opcheck::cuda
