// From numbers to codes and scales, and back.
#pragma once

#include "ops/library/formats.h"

namespace opcheck {

// Unpacked, with one scale and one zero point for each block.
struct Quantised {
  Expr codes;
  Expr scale;
  std::optional<Expr> zeros;  // less `zero_offset`, as they are stored
  std::optional<Expr> tensor_scale;
};

// What is added to a stored zero point. It wraps in 4 bits.
double zero_offset_of(const Scheme& scheme, const Attributes& attributes);

// By the conventions among the attributes. With a `scale`, none is worked out.
Quantised quantise(const Blocks& blocks, Expr x, const Arguments& in, std::optional<Expr> scale,
                   std::optional<Expr> tensor_scale);

Expr dequantise(const Blocks& blocks, const Quantised& tensor, const Attributes& attributes);

}  // namespace opcheck
