// One set of data for a case, and the results that it should give. Both are made on first use.
#pragma once

#include <set>

#include "checker/budget/measurement.h"
#include "checker/budget/precision.h"

namespace opcheck {

// What a spec leaves open: zero-mean values that keep activations near 1 and logarithms defined.
Fill default_fill(const Program& program, const Slot& slot);

// Whether any result of this order depends on the slot.
bool is_read(const Program& program, int order, const Slot& slot);

Source source_of(const Case& c, const Slot& slot);

class Dataset {
 public:
  // The draw in which a reference's examples get both signs, if they are to.
  static constexpr int kSignedDraw = 100;
  // From this draw on, given floats are always examples of their distribution.
  static constexpr int kFurtherDraws = 200;

  // Draw 0 is the case as written; other draws are new data of the same kind. The tensors in
  // `broadcast` are made constant along the axis that that layout repeats.
  Dataset(const Case& c, const Program& program, Device device, int draw = 0,
          std::set<std::string> broadcast = {});

  // The same inputs, and cotangents of order 1 that the broadcast layout can hold.
  Dataset with_broadcast_cotangents() const;

  // By input slot; it may go on with those of higher orders.
  const std::vector<Values>& inputs(int order);
  // What a call on these inputs is compared with, and the same for any other inputs.
  Standard standard(int order);
  Standard standard_for(int order, const Arrays& inputs) const;
  // The whole results, with the first budget that they meet. That of a large case may be rough.
  const std::vector<Expected>& expected(int order);
  Criterion criterion(int order, size_t output);
  // The share of each cotangent that was zeroed next to kinks, by name, where any was.
  const std::map<std::string, double>& zeroed() const { return zeroed_; }

  // Values for a slot as the kernel would hold them: in its dtype and range, and fit for its
  // layout.
  Values fitted(const Slot& slot, const Values& values) const;
  Precision precision(const Slot& result) const {
    return precision_of(case_, program_, result, device_);
  }

 private:
  Values drawn(const Slot& slot, const Fill& otherwise) const;
  Values cotangent(int order, size_t output, const Slot& slot);

  const Case& case_;
  const Program& program_;
  Device device_;
  int draw_;
  std::set<std::string> broadcast_;
  std::vector<Values> inputs_;
  std::map<std::string, double> zeroed_;
  std::map<int, Standard> standards_;
  std::map<int, std::vector<Expected>> expected_;
};

}  // namespace opcheck
