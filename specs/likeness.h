// What an example tensor shows of the values that its kernel was written for.
#pragma once

#include "ops/tensor/array.h"
#include "ops/tensor/dtype.h"

namespace opcheck {

struct Likeness {
  // Of each row. No example has these by chance, and a kernel may rely on them.
  enum class Form : uint8_t {
    kFree,
    kEqualHalves,
    kEqualPairs,
    kUnitSum,
    kUnitLength,
    kSorted,
    kCount
  };
  enum class Distinct : uint8_t { kNo, kInRows, kAll };

  Form form = Form::kFree;
  Distinct distinct = Distinct::kNo;  // of integers

  Values imposed(const Values& values) const;
};

// Whether these floats are one whole number, such as a step count. A weight of ones or a bias of
// zeros is not, unless it is a single number.
bool is_count(const Values& example);

Likeness likeness_of(const Values& example, DType dtype);

}  // namespace opcheck
