// Everything that a hunt may vary about a case, as factors with a few choices each.
#pragma once

#include "checker/hunt/geometry.h"
#include "checker/hunt/values.h"

namespace opcheck {

// One choice for each factor, and the sizes that were drawn for them.
struct Variant {
  std::vector<size_t> choices;  // 0 is the case as written
  Shape sizes;                  // by dimension
  uint64_t seed = 0;
  int64_t window = 0;  // where a sweep over values starts
};

// The choices of a dimension, in their order.
enum class SizeKind : uint8_t {
  kAsWritten,
  kZero,
  kOne,
  kTwo,
  kSmall,
  kTile,
  kTileLessOne,
  kTileAndOne,
  kTileAndAHalf,
  kEqualToAnother,
  kVeryLong
};

struct Factor {
  enum class Kind : uint8_t {
    kSize,
    kRank,
    kBroadcast,
    kAttribute,
    kPresence,
    kGradients,
    kValues,
    kCotangents,
    kLayout,
    kForwardMode,
    kFurtherCheck,
  };
  Kind kind = Kind::kSize;
  std::string name;
  std::vector<std::string> choices{"as written"};  // their names in reports
  size_t subject = 0;  // the dimension, the tensor, or one of kFurtherChecks
  // What each choice stands for, in a factor of that kind.
  std::vector<Attribute> values;
  std::vector<ValueChoice> patterns{{}};
  std::vector<std::pair<std::string, Layout>> layouts{{}};  // with the slot that gets it
};

// A case made from a variant.
struct Trial {
  Case spec;
  Distance distance = Distance::kNear;
  bool may_raise = false;  // it asks what the kernel has never claimed
};

class Space {
 public:
  // `has_own_jvp` if the kernel has a rule for forward mode.
  explicit Space(const Case& c, const Support& support = {}, bool has_own_jvp = false);

  const std::vector<Factor>& factors() const { return factors_; }
  const Geometry& geometry() const { return geometry_; }
  Variant as_written() const;

  // Nothing if the op does not take this combination.
  std::optional<Trial> build(const Variant& variant) const;
  // "K = 0, trans_x true"
  std::string describe(const Variant& variant) const;
  // The signature alone, which is cheaper to make. Null if the op does not take it.
  std::shared_ptr<const Program> program(const Variant& variant) const;

 private:
  friend class TrialBuilder;

  void add(Factor::Kind kind, const std::string& name, const std::vector<std::string>& choices,
           size_t subject = 0);
  void add_attribute_factors(const Program& program, const std::vector<std::string>& ruled_out);
  void add_scalar_factors(const Program& program);
  void add_tensor_factors(const Program& program, const std::vector<std::string>& ruled_out);
  void add_layout_factor(const Program& program);
  std::vector<TensorForm> forms(const Variant& variant, Attributes& attributes) const;
  Range range_of(const std::string& name, const Variant& variant) const;
  bool keeps_to_constraints(const Variant& variant, Attributes& attributes) const;

  const Case& case_;
  Geometry geometry_;
  std::vector<Factor> factors_;
  mutable std::pair<std::string, std::shared_ptr<const Program>> latest_;
};

// The slot of each form, or null for an absent one.
std::vector<const Slot*> present_slots(const Program& program,
                                       const std::vector<TensorForm>& tensors);

}  // namespace opcheck
