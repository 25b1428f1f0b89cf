// What a right kernel may do to the numbers.
#pragma once

#include <map>

#include "ops/tensor/dtype.h"

namespace opcheck {

// Truncating sums are what tensor cores do; kTruncate extends that to every rounding.
enum class Rounding : uint8_t { kNearest, kTruncateSums, kTruncate };

// What one named step may do, in place of what the others may.
struct StepPrecision {
  std::optional<Format> accumulate;
  std::optional<Format> intermediate;
  std::optional<Format> operand;
  std::optional<bool> fast_functions;
  bool operator==(const StepPrecision&) const = default;
};

struct Precision {
  Format compute = kF32;       // what functions are evaluated in
  Format accumulate = kF32;    // what partial sums are rounded to
  Format intermediate = kF32;  // what each step's result may be rounded to
  Format operand = kF32;       // what the operands of a matrix product may be rounded to
  bool operands_truncated = false;
  Rounding rounding = Rounding::kNearest;
  bool has_fp8 = false;       // as the operands of its products
  int64_t promote_every = 0;  // terms after which that total joins one in f32; 0: never
  bool wide_scaling = false;  // a quantiser scales in `compute`, whatever `intermediate` is
  bool flush = false;
  bool fast_functions = false;
  bool absolute_sigmoids =
      false;  // sigmoid and tanh may err by roundings of 1, however small they are
  bool logsumexp = false;

  // In a graph with step dtypes, these follow each step's dtype, unless the case states them.
  bool typed_accumulate = false;
  bool typed_intermediate = false;
  bool typed_operand = false;
  std::map<int, StepPrecision> steps;  // by Node::step

  // fp8 tensor cores keep 14 bits of a total.
  bool has_short_sums() const { return has_fp8 && rounding != Rounding::kNearest; }
  Precision of_named_step(int number) const {
    Precision step = *this;
    if (!steps.contains(number)) return step;
    const StepPrecision& own = steps.at(number);
    step.accumulate = own.accumulate.value_or(accumulate);
    step.intermediate = own.intermediate.value_or(intermediate);
    step.operand = own.operand.value_or(operand);
    step.operands_truncated = own.operand ? own.operand == kTF32 : operands_truncated;
    step.fast_functions = own.fast_functions.value_or(fast_functions);
    return step;
  }
  // For a step of a graph with step dtypes. f64 asks for no more than the case computes in.
  Precision of_step(DType dtype) const {
    const Format& own = is_minifloat(dtype) ? kF32 : format_of(dtype);
    Precision step = *this;
    if (own != kF64) step.compute = kF32;
    if (typed_accumulate) step.accumulate = step.compute;
    if (typed_intermediate) step.intermediate = own == kF64 ? compute : own;
    if (typed_operand) step.operand = own == kF64 ? compute : own;
    return step;
  }
  // The smallest number that survives in a format.
  double smallest(const Format& format) const {
    return flush ? format.smallest_normal() : format.smallest();
  }
  bool operator==(const Precision&) const = default;
};

}  // namespace opcheck
