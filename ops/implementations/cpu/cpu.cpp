#include "ops/implementations/cpu/cpu.h"

#include "ops/graph/choices.h"
#include "ops/graph/evaluate.h"
#include "ops/implementations/cpu/matrix_kernels.h"

namespace opcheck {
namespace {

class Cpu : public Implementation {
 public:
  Support open(const Program* program, const Settings& settings) override {
    program_ = program;
    step_format_ = format_of(settings.step_dtype(*program));
    if (is_random(program->graph(), program->at_order(0).roots()))
      return {-1, "cpu has no random number generator"};
    return {kMaxOrder, ""};
  }

  Outcome call(const Call& call) override {
    if (!program_->has_matrix_kernels()) {
      run<double>(call, [&](const Arrays& inputs) { return execute_graph(call, inputs); });
      return {};
    }
    const auto multiply = [&](const auto& inputs) {
      return matrix_kernel(*program_, call, inputs, step_format_);
    };
    if (call.working_dtype() == DType::kF64) {
      run<double>(call, multiply);
    } else {
      run<float>(call, multiply);
    }
    return {};
  }

 private:
  template <class T, class Kernel>
  void run(const Call& call, const Kernel& kernel) const {
    std::vector<Array<T>> inputs;
    inputs.reserve(call.inputs.size());
    const bool overwrites = program_->at_order(call.order).has_in_place();
    for (const TensorView& tensor : call.inputs)
      inputs.push_back(overwrites ? load<T>(tensor) : borrow<T>(tensor));
    const std::vector<Array<T>> results = kernel(inputs);
    for (size_t i = 0; i < results.size(); ++i) {
      if (call.outputs[i].data != nullptr) store(results[i], call.outputs[i]);
    }
  }

  // One kernel for each primitive. Each result is rounded to the working precision.
  Arrays execute_graph(const Call& call, const Arrays& inputs) const {
    const Format& working = format_of(call.working_dtype());
    const Format& stored = working.holds(step_format_) ? step_format_ : working;
    return compute(
        program_->graph(), call.roots(*program_), [&](const Node& node, const Arrays& x) {
          const Values value =
              working == kF64 ? value_of(node, x, inputs) : single_value_of(node, x, inputs);
          if (node.is("cast")) return rounded(value, format_of(node.dtype));
          if (node.rounds()) return rounded(value, stored);
          return !node.discrete && (node.fused || node.is("constant")) ? rounded(value, working)
                                                                       : value;
        });
  }

  const Program* program_ = nullptr;
  Format step_format_ = kF64;  // what each step's result is stored in
};

}  // namespace

std::unique_ptr<Implementation> make_cpu() { return std::make_unique<Cpu>(); }

}  // namespace opcheck
