// Factorisations are not unique: an eigenvector may have either sign, an elimination may pivot in
// several ways, and any basis may complete the columns of Q. Where that shows in the results,
// opcheck reads what the kernel chose, and builds the graph again with those choices. All the usual
// checks then apply, also to the derivatives.
#pragma once

#include "ops/library/program.h"

namespace opcheck {

class FreeFactors {
 public:
  // `program` has no choices yet.
  FreeFactors(const Program& program, Arrays inputs);

  // Whether any result shows a choice.
  bool show() const { return !shown_.empty(); }
  // Whether a result depends on signs in a way from which they cannot be read, as their sum does.
  bool are_entangled() const { return are_entangled_; }
  // The valid choices that bring the graph nearest to these results.
  Choices behind(const Arrays& results) const;

 private:
  // How a result shows a choice.
  struct Showing {
    size_t result = 0;
    Values mask;      // of signs and rotations: not zero at the elements that turn with it
    size_t form = 0;  // of pivots
  };

  using Known = std::map<int, Values>;  // by node

  Arrays results_given(const Known& known) const;
  bool has_entangled_signs(int id) const;
  void find_turning_elements(int id);
  void find_pivots(int id);
  Values turn_behind(int id, const Arrays& results, const Known& earlier) const;
  Values swaps_behind(int id, const Arrays& results) const;

  const Program& program_;
  Arrays inputs_;
  Arrays usual_;                               // the results with the placeholders
  std::map<int, std::vector<Showing>> shown_;  // by node
  bool are_entangled_ = false;
};

}  // namespace opcheck
