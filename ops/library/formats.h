// How a quantised tensor is stored: its codes, the blocks that share a scale, and the packing.
#pragma once

#include "ops/library/op.h"

namespace opcheck {

struct Scheme {
  // How the scale follows from a block.
  enum class Rule : uint8_t { kLargest, kMx, kNvfp4, kRange, kQ8, kQ4 };
  enum class Packing : uint8_t { kNone, kHalves, kGptq, kAwq };

  std::string name;
  DType codes = DType::kI8;
  std::optional<DType> scale;  // none: that of the numbers, if they have 16 bits, or else f32
  int64_t block = -1;          // along a row; -1 for all of it
  Rule rule = Rule::kLargest;
  Packing packing = Packing::kNone;

  bool has_zeros() const { return rule == Rule::kRange; }
  // Whether the rows are stored as columns.
  bool is_turned() const { return packing == Packing::kGptq || packing == Packing::kAwq; }
  DType stored_dtype() const;
  DType scale_dtype(DType numbers) const;
};

const std::vector<Scheme>& schemes();
const Scheme& scheme_named(const std::string& name);

// A tensor of `shape`, as rows along its last axis that are cut into blocks. The last block of a
// row, or of a column, may be short.
class Blocks {
 public:
  // `block` is the attribute `key`: null, a number, or rows and columns. Throws ArgumentError.
  Blocks(const Scheme& scheme, Shape shape, const Attribute& block, const std::string& key);
  // The same from the shape of the stored codes.
  static Blocks of_stored(const Scheme& scheme, const Shape& stored, const Attribute& block,
                          const std::string& key);

  const Scheme& scheme() const { return scheme_; }
  const Shape& shape() const { return shape_; }
  // As the attribute would state it in full.
  const std::vector<double>& block() const { return block_; }
  Shape codes_shape() const;
  Shape scale_shape() const;
  Shape zeros_shape() const;

  // [blocks down, rows of one, blocks across, columns of one], filled up with zeros.
  Expr tiled(Expr x) const;
  // From one number for each block to one for each element.
  Expr per_element(Expr grid) const;

  // Between the tensors as they are stored, and codes of `shape` or a grid of [down, across].
  Expr stored_codes(Expr codes) const;
  Expr stored_scale(Expr grid) const;
  Expr stored_zeros(Expr grid) const;
  Expr read_codes(Expr stored) const;
  Expr read_scale(Expr stored) const;
  Expr read_zeros(Expr stored) const;

 private:
  const Scheme& scheme_;
  Shape shape_;
  std::vector<double> block_;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t height_ = 1;  // of a block
  int64_t width_ = 1;
  int64_t down_ = 0;  // blocks
  int64_t across_ = 0;
};

}  // namespace opcheck
