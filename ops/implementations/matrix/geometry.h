// The five matrix ops as one: out = activation(alpha x y + beta c), on batches of matrices.
#pragma once

#include "ops/library/program.h"

namespace opcheck {

// A stored tensor becomes a batch of matrices by permuting its axes and then reshaping.
struct MatrixOperand {
  Shape stored;
  Shape order;
  Shape matrices;  // [..., rows, columns]; the batch broadcasts to the product's
};

struct MatrixGeometry {
  MatrixOperand x;
  MatrixOperand y;
  Shape batch;
  Shape product;  // [batch..., M, N]
  Shape out;      // the same elements, as the op gives them; c broadcasts to this
  double alpha = 1;
  double beta = 1;
  std::string activation = "none";

  // An operand whose axes are already in order, as one matrix for each of the batch.
  template <class A>
  A batched(const A& turned, const MatrixOperand& operand) const {
    const Shape& shape = operand.matrices;
    return turned.reshaped(shape).expanded(joined(batch, {shape.end()[-2], shape.back()}));
  }
};

MatrixGeometry matrix_geometry(const Program& program);

}  // namespace opcheck
