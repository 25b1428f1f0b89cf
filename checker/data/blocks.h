// Data for quantised ops. What an input is to them is read off the graph, so it serves any op.
#pragma once

#include "checker/data/patterns.h"
#include "ops/library/program.h"

namespace opcheck {

// An input that scales codes, or one that is quantised block by block; or neither.
class BlockRole {
 public:
  BlockRole() = default;
  BlockRole(const Program& program, int input);

  bool is_scale() const { return scale_.has_value(); }
  // Of a scale: such that the numbers come out near 1.
  Fill fill() const;
  // The values that a hunt tries.
  std::vector<ValueChoice> choices() const;
  Values drawn(Pattern choice, uint64_t seed, const std::string& stream) const;
  // The default data, from values of a plain fill: blocks differ widely, and some hold an outlier,
  // ties, or only zeros.
  Values varied(const Values& plain, uint64_t seed, const std::string& stream) const;

 private:
  // 2^n for each block, with n from -reach to reach.
  Values powers(double reach, uint64_t seed, const std::string& stream) const;

  Shape shape_;
  DType dtype_ = DType::kF32;
  std::optional<double> scale_;
  Values blocks_;  // the number of each element's block
  bool takes_zeros_ = false;
};

// For the integer inputs of the library's quantised ops.
std::vector<ValueChoice> code_choices();
Values code_values(Pattern choice, const Program& program, const Slot& slot, uint64_t seed);

}  // namespace opcheck
