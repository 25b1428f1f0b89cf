// Everything that a hunt may vary about a case, as factors with a few choices each.
#pragma once

#include "checker/hunt/geometry.h"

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
    kCotangents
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
  std::map<std::string, Values> values;  // by slot
};

class Space {
 public:
  explicit Space(const Case& c);

  const std::vector<Factor>& factors() const { return factors_; }
  const Geometry& geometry() const { return geometry_; }
  Variant as_written() const;

  // Nothing if the op does not take this combination.
  std::optional<Trial> build(const Variant& variant) const;
  // The trial as a spec that holds its values.
  std::string spec_text(const Trial& trial, const ImplementationName& implementation) const;
  // "K = 0, trans_x true"
  std::string describe(const Variant& variant) const;
  // The signature alone, which is cheap to make.
  std::optional<Program> program(const Variant& variant) const;

 private:
  void add_attribute_factors();
  void add_tensor_factors();
  std::vector<TensorForm> forms(const Variant& variant, Attributes& attributes) const;

  const Case& case_;
  Geometry geometry_;
  std::vector<Factor> factors_;
};

// The kinds of size that a dimension is tried at, after "as written".
const std::vector<std::string>& size_choices();

// The kinds of values that suit an input, and those values. `window` moves a sweep along.
std::vector<std::string> value_choices(const Program& program, const std::string& input,
                                       DType dtype);
std::optional<Fill> plain_fill(const std::string& choice);
Values special_values(const std::string& choice, const Program& program, const Slot& slot,
                      uint64_t seed, int64_t window);

}  // namespace opcheck
