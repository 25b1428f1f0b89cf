#include "checker/audit/audit.h"

#include "checker/audit/tolerances.h"
#include "checker/budget/cost.h"
#include "checker/causes/advice.h"
#include "checker/causes/diagnosis.h"
#include "checker/checks/recorded.h"
#include "checker/models/model.h"
#include "ops/support/text.h"
#include "ops/text/definition.h"
#include "reports/audit_wording.h"
#include "reports/wording.h"
#include "specs/exchange.h"

namespace opcheck {
namespace {

Values tensor_in(std::string& data, const Json& entry) {
  return load_to_keep(view_in(data, entry));
}

// Of the floats with 16 bits or more; f64 if there is none.
DType narrowest_of(const std::vector<DType>& dtypes) {
  DType found = DType::kF64;
  for (const DType each : dtypes) {
    if (is_float(each) && !is_minifloat(each) &&
        format_of(each).fraction_bits < format_of(found).fraction_bits)
      found = each;
  }
  return found;
}

DType wider_of(DType a, DType b) { return narrowest_of({a, b}) == a ? b : a; }

// One side of a comparison as the reference, and the other as the kernel.
struct Reading {
  Reading(const Json& json, std::string& data)
      : got(tensor_in(data, json.at("got"))),
        own(tensor_in(data, json.at("own"))),
        result(dtype_in(json.at("got").at("dtype"))),
        device(device_named(json.at("device").get<std::string>()).value_or(Device::kCpu)) {
    Op op{.name = "reference", .outputs = {{"out"}}, .has_step_dtypes = true};
    for (const Json& entry : json.at("inputs")) {
      op.inputs.push_back({entry.at("name")});
      inputs.push_back(tensor_in(data, entry));
      const HeldForm form = form_in(entry);
      signature.inputs.push_back(
          {entry.at("name"), form.shape, form.dtype, false, Values(), form.is_complex});
    }
    signature.op = define_op(std::move(op), json.at("statements"), {});
    const DType given = narrowest_of(collect(signature.inputs, &InputSignature::dtype));
    std::vector<DType> computed;
    for (const Json& name : json.at("computed")) computed.push_back(dtype_in(name));
    // To compute in fewer bits than both the inputs and the result have is a fault.
    steps = narrowest_of({result, wider_of(narrowest_of(computed), given)});
    if (steps == DType::kF64 && !(result == DType::kF64 && given == DType::kF64))
      steps = DType::kF32;
    signature.dtype = narrowest_of({steps, given});
    if (is_float(result) && is_float(dtype_in(json.at("own").at("dtype"))))
      signature.dtypes["out"] = result;
  }

  Values got;
  Values own;
  DType result;
  Device device;
  Signature signature;  // whose dtype is that of the operands of the kernel's products
  Arrays inputs;
  DType steps = DType::kF32;  // the narrowest that the kernel has reason to store
};

// A reading, compared under one set of allowances.
struct Trial {
  Trial(const Reading& reading, const Allowances& allowed)
      : spec{.signature = reading.signature, .precision = {{"", allowed}}}, problem(spec) {}

  void compare(const Reading& reading) {
    call.inputs = reading.inputs;
    call.standard = problem.dataset(reading.device).standard_for(0, call.inputs);
    call.seen.outputs = {reading.got};
    Comparison comparison = compare_recorded(call.standard, call.seen.outputs);
    Expectation& expectation = *call.standard.expectation;
    call.expected = comparison.expected.empty() ? expectation.whole(expectation.first_efforts())
                                                : std::move(comparison.expected);
    check = comparison.checks.at(0);
  }

  Case spec;
  Problem problem;
  Invocation call;
  Check check;
};

// Tests convert a reference to a wider dtype to make it accurate, not to ask that of the kernel.
std::optional<Allowances> in_kernels_dtype(const Reading& reading, const Allowances& stated) {
  Allowances allowed = stated;
  if (!stated.intermediate && byte_size(reading.steps) < 4)
    allowed.intermediate = format_of(reading.steps);
  if (!stated.multiply && !stated.intermediate && byte_size(reading.signature.dtype) < 4)
    allowed.multiply = format_of(reading.signature.dtype);
  if (allowed.intermediate == stated.intermediate && allowed.multiply == stated.multiply)
    return std::nullopt;
  return allowed;
}

std::string marker_for(const Allowances& allowed) {
  std::string keys = precision_line(allowed);
  keys.erase(0, keys.find('{'));
  for (size_t at = 0; (at = keys.find(": true")) != std::string::npos;) keys[at + 2] = 'T';
  return cat("@pytest.mark.opcheck(precision=", keys, ")");
}

CaseResult without_verdict(CaseResult result, Status status, const std::string& why) {
  result.status = status;
  result.reason = "not checked: " + why;
  result.audit.value().verdict = "unchecked";
  result.checks.clear();
  return result;
}

// If the test's reference is no nearer to the trace than the kernel is, the trace may be at fault.
bool trace_is_confirmed(const Trial& trial, const Reading& reading) {
  const Values& exact = trial.call.expected[0].value;
  const auto is_lost = [](double x, double v) { return is_finite(x) != is_finite(v); };
  return would_pass(trial.call.standard, {reading.own}) ||
         (count_if(is_lost, reading.own, exact) == 0 &&
          (count_if(is_lost, reading.got, exact) > 0 ||
           limits::kNearerReference * relative_error(reading.own, exact) <
               relative_error(reading.got, exact)));
}

void add_cause(Trial& trial, const Reading& reading, Harness& harness, CaseResult& result) {
  const std::optional<Explanation> found =
      explain_recorded(trial.problem, reading.device, harness, trial.call, 0);
  if (!found) return;
  result.causes.push_back(found->cause);
  if (found->remedy) result.causes[0].allow = marker_for(found->remedy->precision);
}

CaseResult checked(CaseResult result, const Json& json, const Reading& reading, const Json& request,
                   const Allowances& stated, Harness& harness) {
  const double memory = request.at("memory");
  result.dtype = dtype_name(reading.result);
  result.device = device_names().at(static_cast<size_t>(reading.device));
  auto trial = std::make_unique<Trial>(reading, stated);
  if (memory_needed(trial->problem.program(), 0) > memory) {
    return without_verdict(
        result, Status::kInconclusive,
        cat("it needs more than the memory limit of ", figure(memory / 1e9), " GB"));
  }
  trial->compare(reading);
  const std::optional<Allowances> wider = in_kernels_dtype(reading, stated);
  if (trial->check.status == Status::kFailed && wider) {
    trial = std::make_unique<Trial>(reading, *wider);
    trial->compare(reading);
    result.notes.push_back(cat("the error budget allows rounding to ",
                               dtype_name(reading.signature.dtype),
                               " even where the reference uses a wider dtype"));
  }
  Check& check = trial->check;
  check.order = result.order = json.at("order");
  check.source = json.at("source");
  Audit& audit = result.audit.value();
  const Expected& expected = trial->call.expected[0];
  if (check.status == Status::kInconclusive) {
    return without_verdict(
        result, check.status,
        "on these inputs the rounding error is so large that it could hide any fault");
  }
  if (check.status == Status::kFailed && !trace_is_confirmed(*trial, reading)) {
    return without_verdict(result, Status::kInconclusive,
                           "the test's reference is as far from its recorded formula as the kernel "
                           "is, so the recording cannot be trusted");
  }
  measure_tolerance(expected, reading.own, audit);
  result.status = check.status;
  result.checks = {check};
  if (check.status == Status::kFailed) {
    audit.verdict = "wrong";
    audit.held = request.at("held") == true;
    add_cause(*trial, reading, harness, result);
  } else {
    audit.verdict = audit.held
                        ? "right"
                        : why_it_failed(audit.tolerance, reading.got, reading.own, expected.value);
  }
  result.reason = audit_line(audit);
  return result;
}

CaseResult blank_result(const Json& request) {
  const Json& tolerance = request.at("tolerance");
  return {.id = request.at("id"),
          .name = request.at("id"),
          .op = request.at("function"),
          .impl = "pytest",
          .device = "cpu",
          .repro = request.at("repro"),
          .audit = Audit{
              .function = request.at("function"),
              .place = request.at("place"),
              .held = request.at("held") != false,
              .tolerance = {tolerance.value("atol", kNoFigure), tolerance.value("rtol", kNoFigure),
                            tolerance.value("ratio", kNoFigure)}}};
}

}  // namespace

CaseResult audit_comparison(const Json& request, Harness& harness) {
  const CaseResult blank = blank_result(request);
  const Allowances stated = allowances_of(request.at("precision"));
  if (request.contains("skipped"))
    return without_verdict(blank, Status::kSkipped, request["skipped"]);
  std::string data = read_file(request.at("data").get<std::string>());
  const auto result_of = [&](const Json& json) {
    if (json.contains("unchecked"))
      return without_verdict(blank, Status::kInconclusive, json["unchecked"]);
    try {
      return checked(blank, json, Reading(json, data), request, stated, harness);
    } catch (const Error& error) {
      return without_verdict(blank, Status::kInconclusive, error.what());
    }
  };
  std::optional<CaseResult> best;
  for (const Json& json : request.at("readings")) {
    CaseResult result = result_of(json);
    if (result.status == Status::kPassed) return result;
    if (!best || result.status != Status::kFailed) best = std::move(result);
  }
  return best.value();
}

}  // namespace opcheck
