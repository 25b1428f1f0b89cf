// What a remedy's allowances would do: to one result's budget, and to a kernel's arithmetic.
#pragma once

#include "checker/causes/hypothesis.h"

namespace opcheck {

// A kernel's errors, in the RMS errors of a wider budget.
struct Coverage {
  bool passes = true;
  double count = 0;           // of the elements that count
  double sizes = 0;           // the sum of |z|
  double squares = 0;         // of z^2
  double log_rms_errors = 0;  // of log(RMS error)

  double root_mean_square() const { return std::sqrt(squares / count); }
  // The mean |z| is 0.8 of that for noise, and less if a few elements hold all the errors.
  bool is_even() const { return sizes / count >= 0.4 * root_mean_square(); }
  Coverage& operator+=(const Coverage& other);
};

Coverage coverage_of(const Symptom& symptom, const Remedy& remedy);

// The steps behind the result that a spec can name, and on which the allowances have an effect.
std::vector<std::string> steps_for(const Symptom& symptom, const Allowances& allowed);
// Whether the allowances loosen so many steps of the forward pass that they would cover nearly any
// fault in one of them.
bool is_deep(const Symptom& symptom, const Allowances& allowed);
// The name of a node's step, if a spec can give it.
std::string step_of(const Symptom& symptom, int id);

// A kernel that makes every rounding that the remedy allows, and adds its terms one by one.
Override model_of(const Symptom& symptom, const Remedy& remedy);

// Adds along the last summed axis in blocks, rounding each block and, if `running`, each total.
// No array if the node is no such sum.
Values narrow_sum(const Node& node, const Arrays& x, const Format& format, int64_t block,
                  bool running);
int64_t longest_sum(const Symptom& symptom);

// Of f32, f16 and bf16, those with fewer bits than this one.
std::vector<Format> formats_below(const Format& format);

}  // namespace opcheck
