// The distinct faults that a hunt has met.
#pragma once

#include "checker/hunt/trials.h"

namespace opcheck {

class Faults {
 public:
  // `seconds` is for shrinking one.
  Faults(const Trials& trials, const VerifyOptions& verifying, double seconds)
      : trials_(trials), verifying_(verifying), seconds_(seconds) {}

  // Shrinks and explains the failure. False if it is a fault that is known.
  bool add(Failure failure);
  const std::vector<Failure>& found() const { return found_; }

 private:
  // Failures that differ in this are not taken for one fault.
  struct Symptom {
    int order = 0;
    bool is_about_values = false;
    bool has_empty_axis = false;
    bool operator==(const Symptom&) const = default;
  };
  struct Known {
    Symptom symptom;
    std::vector<size_t> triggers;  // factors
  };

  static Symptom symptom_of(const Failure& failure);
  std::vector<size_t> triggers_of(const Variant& variant) const;
  bool is_of_form(const Variant& variant) const;
  bool is_cured_as_known(Failure& failure) const;
  Failure explained(const Failure& failing, const Failure& small) const;

  const Trials& trials_;
  VerifyOptions verifying_;
  double seconds_;
  std::vector<Known> known_;
  std::vector<Failure> found_;
};

}  // namespace opcheck
