// A kernel for each primitive.
#include "ops/implementations/cuda/kernels.h"

namespace opcheck::cuda {

std::vector<DeviceArray> execute_graph(Context& context, const Program& program,
                                       std::span<const int> roots,
                                       const std::vector<DeviceArray>& inputs) {
  context.paths.insert("generated kernels");
  const Graph& graph = program.graph();
  const DType working = context.working;
  const auto is_integer = [&](int id) { return id >= 0 && opcheck::is_integer(graph[id].dtype); };
  std::vector<DeviceArray> results =
      traverse<DeviceArray>(graph, roots, [&](int id, const std::vector<DeviceArray>& x) {
        const Node& node = graph[id];
        if (node.is("input")) return inputs.at(static_cast<size_t>(node.number));
        // f32 has too few digits for integers.
        const bool is_wide = is_integer(id) || node.is("bitcast") ||
                             (node.discrete && std::ranges::any_of(node.arguments, is_integer));
        context.working = is_wide ? DType::kF64 : working;
        const DType dtype = node.rounds() ? context.settings.step_dtype(program) : DType::kF64;
        const CudaStep& step = node.primitive->cuda;
        if (step.run == nullptr) return computed({std::string(step.text), node.number}, x, dtype);
        const DeviceArray value = step.run(context, node, x);
        return dtype == DType::kF64 ? value : value.copy(dtype);
      });
  context.working = std::ranges::any_of(roots, is_integer) ? DType::kF64 : working;
  return results;
}

}  // namespace opcheck::cuda
