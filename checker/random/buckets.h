// Whole numbers, such as tokens, as features whose means are frequencies.
//
// Each element's values are put in order of how often the reference gives them, and are cut into
// buckets of about equal probability. One more bucket holds the values that it never gave.
#pragma once

#include <map>

#include "ops/tensor/array.h"

namespace opcheck {

class Buckets {
 public:
  static constexpr int64_t kCount = 8;

  void learn(const Values& sample);
  void finish_learning();
  // [elements, kCount + 1]: a 1 in the place of the element's bucket, and last the number itself.
  Values encoded(const Values& sample) const;

 private:
  // By element and value: its count, and after learning its bucket.
  std::vector<std::map<double, int64_t>> seen_;
  int64_t samples_ = 0;
};

}  // namespace opcheck
