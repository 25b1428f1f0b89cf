#include "ops/implementations/cpu/cpu.h"

#include "ops/graph/evaluate.h"
#include "ops/implementations/cpu/matrix_kernels.h"

namespace opcheck {
namespace {

class Cpu : public Implementation {
 public:
  Support open(const Program& program, const Settings& settings) override {
    program_ = &program;
    step_format_ = format_of(settings.step_dtype(program));
    return {kMaxOrder, ""};
  }

  Outcome call(const Call& call) override {
    if (call.working_dtype() == DType::kF64) {
      run<double>(call);
    } else {
      run<float>(call);
    }
    return {};
  }

 private:
  template <class T>
  void run(const Call& call) const {
    std::vector<Array<T>> inputs;
    inputs.reserve(call.inputs.size());
    const bool overwrites = program_->level(call.order).has_in_place();
    for (const TensorView& tensor : call.inputs)
      inputs.push_back(overwrites ? load<T>(tensor) : borrow<T>(tensor));
    const std::vector<Array<T>> results =
        program_->op().matrix_axes.empty() ? execute_graph(call, inputs)
                                           : matrix_kernel(*program_, call, inputs, step_format_);
    for (size_t i = 0; i < results.size(); ++i) {
      if (call.outputs[i].data != nullptr) store(results[i], call.outputs[i]);
    }
  }

  // One kernel for each primitive.
  template <class T>
  std::vector<Array<T>> execute_graph(const Call& call, const std::vector<Array<T>>& inputs) const {
    const std::vector<int> roots = call.roots(*program_);
    const Graph& graph = program_->graph();
    return traverse<Array<T>>(graph, roots, [&](int id, const std::vector<Array<T>>& arguments) {
      const Node& node = graph[id];
      const Array<T> value = value_of(node, arguments, inputs);
      if (node.primitive == Primitive::kCast) return rounded(value, format_of(node.dtype));
      return rounds(node) ? rounded(value, step_format_) : value;
    });
  }

  const Program* program_ = nullptr;
  Format step_format_ = kF64;  // what each step's result is stored in
};

}  // namespace

std::unique_ptr<Implementation> make_cpu() { return std::make_unique<Cpu>(); }

}  // namespace opcheck
