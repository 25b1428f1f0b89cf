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
};

MatrixGeometry matrix_geometry(const Program& program);

}  // namespace opcheck
