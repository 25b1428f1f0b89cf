#include "checker/budget/precision.h"

#include "ops/graph/quantisation.h"

namespace opcheck {
namespace {

// The narrower of the two. Kernels do not compute in fp8 or round to integers.
Format narrowed(const Format& format, DType dtype) {
  const Format& other = is_minifloat(dtype) ? kF32 : format_of(dtype);
  return other.fraction_bits < format.fraction_bits ? other : format;
}

}  // namespace

Precision precision_of(const Case& c, const Program& program, const Slot& result, Device device) {
  const DType dtype = c.signature.dtype;
  Allowances allowed;
  for (const std::string& key : {std::string(), result.name}) {
    if (c.precision.contains(key)) allowed = c.precision.at(key);
  }
  const DerivativeOrder& forward = program.at_order(0);
  Format stored = narrowed(kF64, is_float(result.dtype) ? result.dtype : dtype);
  for (size_t i = 0; i < forward.outputs.size(); ++i) {
    if (!program.op().outputs[i].aux) stored = narrowed(stored, forward.outputs[i].dtype);
  }
  if (c.mode == Mode::kEager) stored = narrowed(stored, dtype);

  Precision precision;
  precision.compute = dtype == DType::kF64 && stored == kF64 ? kF64 : kF32;
  precision.accumulate = allowed.accumulate.value_or(precision.compute);
  precision.intermediate =
      allowed.intermediate.value_or(stored == kF64 ? precision.compute : stored);
  precision.operand = allowed.multiply.value_or(narrowed(kF64, dtype));
  precision.operands_truncated = allowed.multiply == kTF32;
  const bool has_fp8 = is_fp8(dtype) || precision.operand.fraction_bits < kBF16.fraction_bits ||
                       Quantisation(program.graph(), forward.roots()).multiplies_fp8();
  const bool tensor_cores =
      allowed.promote_every ||
      (device != Device::kCpu && (precision.operand.fraction_bits < kF32.fraction_bits || has_fp8));
  precision.rounding =
      allowed.rounding.value_or(tensor_cores ? Rounding::kTruncateSums : Rounding::kNearest);
  precision.has_fp8 = has_fp8;
  precision.promote_every = allowed.promote_every.value_or(0);
  if (program.graph().has_step_dtypes) {
    precision.compute = dtype == DType::kF64 ? kF64 : kF32;
    precision.typed_accumulate = !allowed.accumulate;
    precision.typed_intermediate = !allowed.intermediate;
    precision.typed_operand = !allowed.multiply;
  }
  precision.wide_scaling =
      !program.graph().has_step_dtypes && !allowed.intermediate && c.mode != Mode::kEager;
  precision.flush = allowed.flush.value_or(false);
  precision.fast_functions = allowed.fast_functions.value_or(false);
  precision.absolute_sigmoids = allowed.absolute_sigmoids;
  precision.logsumexp = allowed.logsumexp.value_or(false);
  const std::vector<std::string>& steps = program.graph().step_names();
  for (const auto& [name, own] : c.step_precision) {
    precision.steps[static_cast<int>(std::ranges::find(steps, name) - steps.begin())] = {
        own.accumulate, own.intermediate, own.multiply, own.fast_functions};
  }
  return precision;
}

std::optional<Tolerance> tolerance_of(const Case& c, const Slot& result) {
  for (const std::string& key :
       {result.name, dtype_name(c.signature.dtype), dtype_name(result.dtype), std::string()}) {
    if (c.tolerance.contains(key)) return c.tolerance.at(key);
  }
  return std::nullopt;
}

}  // namespace opcheck
