// Tells quickly whether two tensors hold the same values, also in another shape or order of axes.
//
// A sketch is a few hundred elements, from positions that depend only on the tensor's size. Which
// of them lie above their median is one bit each, so most pairs are told apart by counting bits.
// The distance of the rest is a mean of bounded terms, so that neither a few huge activations nor a
// mask's infinities decide it: 0 for equal tensors, about e / 2 for a relative error of e, and 0.6
// for unrelated ones.
#pragma once

#include <bitset>

#include "ops/tensor/array.h"

namespace opcheck {

// How to bring a recorded tensor into the shape of a step. Axes of size 1 do not count.
struct Arrangement {
  Shape of_recorded;  // the order of its axes that gives the step's order of elements; or
  Shape of_step;      // the order of the step's axes that gives the recorded one

  Values applied(const Values& recorded, const Shape& shape) const;
};

// From all elements. `exact` gives the scale.
double distance(const Values& recorded, const Values& exact);

// Whether both numbers are there to mask, each with its own program's constant.
bool both_mask(double a, double b);

// Equal for tensors that hold the same values in any order.
uint64_t hash_of_values(const Values& values);

struct Resemblance {
  double signs = 1;  // the share of the bits that differ
  double distance = 1;
  Arrangement arrangement;
};

class Sketch {
 public:
  // In each order of its axes.
  explicit Sketch(const Values& values);

  // Whether it has too few different values to be recognised by them.
  bool is_featureless() const { return is_featureless_; }
  // In the best arrangement. This is the sketch of the step.
  Resemblance resemblance_of(const Sketch& recorded) const;

 private:
  static constexpr size_t kElements = 512;

  struct View {
    Shape order;
    std::vector<float> elements;
    std::bitset<kElements> signs;
  };

  std::vector<View> views_;  // the first is the tensor as it is
  double median_ = 0;
  double scale_ = 0;
  bool is_featureless_ = false;
};

}  // namespace opcheck
