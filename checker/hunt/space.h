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
    kFurtherCheck,  // `name` is the key of a case that turns it on
  };
  Kind kind = Kind::kSize;
  std::string name;
  std::vector<std::string> choices{"as written"};
  size_t subject = 0;             // the dimension or the tensor
  std::vector<Attribute> values;  // of an attribute, by choice
};

// A case made from a variant, with the values that no fill can give.
struct Trial {
  Case spec;
  std::vector<std::string> valued;  // the slots whose values the spec's text lacks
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
  // The trial as a spec that holds its values.
  std::string spec_text(const Trial& trial, const ImplementationName& implementation) const;
  // "K = 0, trans_x true"
  std::string describe(const Variant& variant) const;
  // The signature alone, which is cheaper to make. Null if the op does not take it.
  std::shared_ptr<const Program> program(const Variant& variant) const;

 private:
  friend class TrialBuilder;

  void add(Factor::Kind kind, const std::string& name, const std::vector<std::string>& choices,
           size_t subject = 0);
  void add_attribute_factors(const Program& program, const std::vector<std::string>& ruled_out);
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

// The kinds of size that a dimension is tried at, after "as written".
const std::vector<std::string>& size_choices();

}  // namespace opcheck
