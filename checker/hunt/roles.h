// What the integers of an input stand for, and new ones that keep to that.
#pragma once

#include "checker/data/patterns.h"
#include "specs/case.h"

namespace opcheck {

struct Role {
  enum class Kind : uint8_t {
    kCodes,    // nothing is known of them
    kIndex,    // places along an axis
    kLengths,  // from the least up to what the op has room for
    kOffsets,  // where the segments of an axis end
    kCounts,   // how long those are
  };
  Kind kind = Kind::kCodes;
  Values example;  // as stated, or drawn from a stated fill; no array otherwise
  Likeness likeness;
  bool may_repeat = true;  // of an index
  bool has_blanks = false;
  bool meets_positions = false;  // of lengths: the graph shows their room
  // Of offsets and counts: the axis that they divide, by input and from the end.
  size_t whole = 0;
  size_t whole_from_end = 0;

  // The kinds of values that a hunt tries, after "as written".
  std::vector<ValueChoice> choices() const;
};

// Of one of the signature's inputs, which is `slot` of `program`.
Role role_of(const Case& c, const Program& program, const Slot& slot);

// What a graph says of an integer input.
struct IntegerUse {
  std::optional<int64_t> places;  // along the axis that it indexes
  std::optional<int64_t> room;    // the positions that it is compared with
  std::vector<double> blanks;     // values that it is tested for, such as an ignored label
  bool overwrites = false;
};
IntegerUse integer_use(const Program& program, const Slot& slot);

// `reach` is the size of the axis, or the room. No array if no
// values can keep to the role.
Values integers_for(const Role& role, Pattern choice, const Shape& shape, int64_t reach,
                    const std::vector<double>& blanks, uint64_t seed);

// Values for asking whether the op takes some shapes at all. `reach` counts for segments only.
Values provisional_integers(const Role& role, const Shape& shape, int64_t reach);

}  // namespace opcheck
