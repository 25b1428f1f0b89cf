#include "ops/implementations/matrix/geometry.h"

namespace opcheck {
namespace {

// Input `which`, turned by its flag. Its `matrices` are not yet flattened.
MatrixOperand turned_operand(const Program& program, size_t which) {
  const Shape& stored = program.at_order(0).inputs[which].shape;
  const std::string& flag = program.op().inputs[which].transposed_by;
  MatrixOperand operand{stored, identity_order(stored.size()), {}};
  if (!flag.empty() && program.arguments().flag(flag)) {
    operand.order = program.op().transposes_by_rotation ? rotated_order(stored.size())
                                                        : matrix_transposition(stored.size());
  }
  operand.matrices = reordered(stored, operand.order);
  return operand;
}

// A matrix whose rows run over the first `row_axes` axes.
Shape flattened(const Shape& shape, double row_axes) {
  const Axes rows = axis_bit(static_cast<size_t>(row_axes)) - 1;
  return {extent(shape, rows), extent(shape, ~rows)};
}

}  // namespace

MatrixGeometry matrix_geometry(const Program& program) {
  const Arguments& in = program.arguments();
  const std::string& name = program.op().name;
  MatrixGeometry geometry{.x = turned_operand(program, 0),
                          .y = turned_operand(program, 1),
                          .out = program.at_order(0).outputs[0].shape};
  Shape& x = geometry.x.matrices;
  Shape& y = geometry.y.matrices;
  if (name == "mul") {
    x = flattened(x, in.number("x_num_col_dims"));
    y = flattened(y, in.number("y_num_col_dims"));
  } else if (name != "matmul" || x.size() == 1) {
    x = flattened(x, static_cast<double>(x.size() - 1));
  }
  if (y.size() == 1) y.push_back(1);
  geometry.batch =
      broadcast_shapes({x.begin(), x.end() - 2}, {y.begin(), y.end() - 2}).value_or(Shape{});
  geometry.product = joined(geometry.batch, {x.end()[-2], y.back()});
  if (name == "gemm") {
    geometry.alpha = in.number("alpha");
    geometry.beta = in.number("beta");
  }
  if (name == "fused_gemm_epilogue") geometry.activation = in.word("activation");
  return geometry;
}

}  // namespace opcheck
