// Data on which a sum of products is exact.
//
// Every element is 1 or -1, and one operand is thinned with zeros until the sizes of all terms of
// any sum add up to a number that the narrowest format holds exactly. Every order of adding then
// gives the same bits, so one lost term shows at any length and in any dtype. Thinning keeps the
// elements whose coordinates add up to `phase`, modulo `period`; all phases together use each term.
// Packed codes stay as they are and scales are 1 or 2, so that one wrong code or scale shows too.
#pragma once

#include "checker/data/dataset.h"

namespace opcheck {

class IntegerData {
 public:
  // Nothing if this order is no sum of products, or cannot be made exact.
  static std::optional<IntegerData> plan(const Case& c, const Program& program, int order,
                                         Dataset& dataset);

  int64_t period() const { return period_; }
  // About the multiplications of one call.
  double work() const { return work_; }
  // With `splits`, the period is that many times as long.
  std::vector<Values> inputs(int64_t phase, int64_t splits = 1) const;
  // Nothing if this phase happens to pass the limit.
  std::optional<std::vector<Expected>> expected(const std::vector<Values>& inputs) const;

 private:
  IntegerData(const Program& program, int order) : program_(&program), order_(order) {}
  // Keeps the sums so small that what this node does to the integers cannot show.
  void fit_to_quantiser(const Case& c, int id);
  double bound(const std::vector<Values>& inputs) const;

  const Program* program_;
  int order_;
  std::vector<Values> inputs_;
  std::map<size_t, Array<float>> thinned_;  // by slot, before thinning
  std::vector<bool> is_code_;  // by node: whole numbers that follow from the integer inputs
  // By node: it quantises a number on the way, which changes 1 by next to nothing.
  std::vector<bool> is_quantiser_;
  int64_t period_ = 1;
  double unit_ = 1;  // the size of the thinned elements
  double limit_ = 0;
  double work_ = 0;
  bool always_exact_ = false;
};

}  // namespace opcheck
