// The recorded tensors whose steps are not known yet, and the search for those by value.
#pragma once

#include "checker/models/model.h"

namespace opcheck {

struct Match {
  Point point;
  double distance = 1;
};

// Each by step. A tensor stands at one step, and both are each other's best.
struct Matches {
  std::map<int, Match> near;
  std::map<int, Match> related;  // further away, as after a gross fault
};

class Unplaced {
 public:
  explicit Unplaced(const Model& model);

  // Unless no step has its size, or its values could not be recognised.
  void add(const RecordedEntry& entry);
  // Takes out this tensor, and its copies under other names or in other orders.
  void remove(int tensor);
  // It will not be matched with this step again.
  void reject(int step, int tensor) { rejected_.emplace(step, tensor); }

  bool empty() const { return by_size_.empty(); }
  // Whether a tensor could be matched with this step at all.
  bool suits(int step) const;
  // Whether it was added, and is a copy of none that was removed.
  bool holds(int tensor) const;
  bool was_added(int tensor) const { return hashes_.contains(tensor); }
  // Whether it could not be added, since NaN or infinity has taken its values.
  bool is_not_finite(int tensor) const { return not_finite_.contains(tensor); }

  // For steps that it `suits`, which are computed from the nearest of `from`.
  Matches matches(const std::vector<int>& steps, const Points& from) const;

 private:
  struct Candidate {
    Point point;
    Sketch sketch;
  };

  std::vector<std::pair<Resemblance, Point>> nearest_to(int step, const Values& value) const;

  const Model& model_;
  std::set<int64_t> sizes_;                                   // of the steps
  std::map<int64_t, std::map<uint64_t, Candidate>> by_size_;  // and then by hash
  std::map<int, uint64_t> hashes_;                            // by tensor
  std::set<std::pair<int, int>> rejected_;
  std::set<int> not_finite_;
};

}  // namespace opcheck
