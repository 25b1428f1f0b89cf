// What a kernel says of itself: what it may destroy, what it adds to, what it saves for its
// backward pass, and which arguments are valid.
#pragma once

#include <set>

#include "ops/library/program.h"

namespace opcheck {

// The numbers that an input's elements, or an attribute, may be.
struct Range {
  double lowest = -kInfinity;
  double highest = kInfinity;
  double multiple = 0;  // 0 if any will do
  std::vector<double> one_of;

  bool is_open() const { return *this == Range{}; }
  bool allows(double x) const;
  // Each value outside is mirrored at the bounds, so that none pile up there.
  Values folded(const Values& values, DType dtype) const;
  bool operator==(const Range&) const = default;
};

// A range whose bounds may be the sizes of dimensions.
struct Constraint {
  Range numbers;
  std::string at_least;
  std::string at_most;
  std::string below;
  std::vector<Attribute> one_of;  // of an attribute

  Range at(const std::function<int64_t(const std::string&)>& size_of) const;
};

// What a hunt may change.
enum class Aspect : uint8_t {
  kShapes,
  kValues,
  kLayouts,
  kAttributes,
  kRanks,
  kBroadcasting,
  kOptional
};

struct Contract {
  std::set<std::string> overwritten;  // names of tensors, "inputs" or "cotangents"
  std::set<std::string> accumulated;  // names of results, or "gradients"
  std::vector<Slot> saved;            // written by order 0, read by the others, and never judged
  std::map<std::string, Constraint> constraints;  // by attribute or input
  std::map<std::string, Range> sizes;             // by dimension
  Shape unnamed_saved_sizes;                      // the numbers in the shapes of `saved`
  int64_t reads_past = 0;                         // bytes after each input
  std::vector<Aspect> vary;
  bool vary_stated = false;

  // `group` is "inputs", "cotangents", or empty for what order 0 gave.
  bool may_overwrite(const Slot& slot, const std::string& group) const;
  bool adds_to(const Slot& result, int order) const;
  bool varies(Aspect aspect) const { return std::ranges::count(vary, aspect) > 0; }
};

// "xs" for "xs[2]".
inline std::string without_index(const std::string& slot) { return slot.substr(0, slot.find('[')); }

}  // namespace opcheck
