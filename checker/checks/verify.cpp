#include "checker/checks/verify.h"

#include <chrono>

#include "checker/budget/estimate.h"
#include "checker/causes/diagnosis.h"
#include "checker/checks/comparison.h"
#include "checker/checks/differences.h"
#include "ops/support/text.h"
#include "ops/tensor/npy.h"

namespace opcheck {
namespace {

// A given result may itself come from a correct kernel, so the two errors add.
void check_given(Examination& exam, const Attempt& attempt, size_t output) {
  const Slot& slot = exam.program().level(attempt.order).outputs[output];
  const Source& source = exam.spec().expect.at(slot.name);
  Expected given = attempt.expected[output];
  given.value = source.given ? source.given : draw(source.fill.value_or(Fill{}), slot.shape, 0, "");
  given.spread = map([](double s) { return std::sqrt(2.0) * s; }, given.spread);
  Check check =
      compare(attempt.seen.outputs[output], {&given, tolerance_of(exam.spec(), slot), true});
  if (check.status == Status::kFailed &&
      score(attempt.seen.outputs[output], exam.yardstick(attempt, output)).passed()) {
    check.message += ", though the kernel agrees with the reference. Is the given result right?";
  }
  exam.record("expect", attempt, slot.name, std::move(check));
}

// Only in f64 are a kernel's own results precise enough to be differenced.
OwnResults own_results(Examination& exam, int order, size_t slot) {
  const Level& below = exam.program().level(order - 1);
  const auto is_narrow = [](const Slot& each) {
    return each.present() && is_float(each.dtype) && each.dtype != DType::kF64;
  };
  const std::string& name = below.inputs[slot].name;
  const bool is_repeated = exam.spec().sources.contains(name) &&
                           exam.spec().sources.at(name).layout == Layout::kBroadcast;
  if (is_narrow(below.inputs[slot]) || std::ranges::any_of(below.outputs, is_narrow) ||
      is_repeated || exam.failed())
    return {};
  const auto at = [&exam, order,
                   slot](const std::vector<Values>& inputs) -> std::optional<std::vector<Values>> {
    Attempt attempt{.run = "at a finite-difference step", .inputs = inputs};
    if (order > 1) {
      const bool moves_forward = slot < exam.program().level(0).inputs.size();
      if (moves_forward && !exam.make(attempt)) return std::nullopt;
      attempt.saved = (moves_forward ? attempt : exam.first[0]).seen.outputs;
      attempt.order = order - 1;
    }
    return exam.make(attempt) ? std::optional(attempt.seen.outputs) : std::nullopt;
  };
  return {exam.first[order - 1].seen.outputs, at};
}

void check_first_call(Examination& exam, const Attempt& attempt) {
  const Case& c = exam.spec();
  const std::vector<Slot>& slots = exam.program().level(attempt.order).outputs;
  for (size_t i = 0; i < slots.size(); ++i) {
    if (!slots[i].present()) continue;
    if (c.expect.contains(slots[i].name)) check_given(exam, attempt, i);
    if (attempt.order == 0 || !is_float(slots[i].dtype)) continue;
    exam.record("finite_difference", attempt, slots[i].name,
                check_differences(c, exam.program(), exam.sample(), attempt.order, i,
                                  attempt.seen.outputs[i], own_results(exam, attempt.order, i)));
  }
}

// The first call of each order. Gives the reason why there was none of the next.
std::string climb(Examination& exam, const Support& support) {
  const int wanted = exam.spec().order.value_or(exam.program().highest_order());
  for (int order = 0; order <= wanted; ++order) {
    if (order > support.highest_order) return support.reason;
    Attempt attempt = exam.prepare(exam.sample(), order);
    if (!exam.make(attempt)) return attempt.seen.outcome.message;
    exam.first.push_back(attempt);
    exam.result.order = order;
    check_first_call(exam, attempt);
  }
  return "";
}

void note_lack(Examination& exam, const std::string& reason) {
  const int next = exam.result.order + 1;
  const std::string text = cat("order ", next, " is lacking: ", reason);
  const auto is_judged = [&](const auto& given) {
    return std::ranges::any_of(exam.result.checks,
                               [&](const Check& check) { return check.tensor == given.first; });
  };
  const bool is_demanded = exam.spec().order || !std::ranges::all_of(exam.spec().expect, is_judged);
  if (is_demanded && !exam.failed()) return exam.doubt(text);
  exam.result.notes.push_back(text);
}

void dump(const Examination& exam, const Attempt& attempt, const std::filesystem::path& root) {
  const std::filesystem::path folder = root / file_name_for(exam.result.id);
  std::error_code ignored;  // write_file says what is wrong
  std::filesystem::create_directories(folder, ignored);
  const auto save = [&](const std::string& file, const Values& values, DType dtype) {
    if (values) write_file(folder / (file + ".npy"), npy_bytes(values, dtype));
  };
  const Level& level = exam.program().level(attempt.order);
  for (size_t i = 0; i < level.inputs.size(); ++i)
    save(level.inputs[i].name, attempt.inputs[i], level.inputs[i].dtype);
  for (size_t i = 0; i < level.outputs.size(); ++i) {
    const Slot& slot = level.outputs[i];
    if (attempt.seen.done()) save(slot.name, attempt.seen.outputs[i], slot.dtype);
    if (!slot.present() || attempt.expected.empty()) continue;
    save(slot.name + ".expected", attempt.expected[i].value, DType::kF64);
    save(slot.name + ".allowed", exam.yardstick(attempt, i).allowed(), DType::kF64);
  }
  write_file(folder / "spec.json", exam.result.spec + "\n");
  exam.result.notes.push_back("tensors saved in " + folder.string());
}

Status verdict(const Examination& exam) {
  const std::optional<std::string>& known = exam.spec().known_failure;
  if (exam.failed()) {
    if (!known || exam.broke) return Status::kFailed;
    exam.result.reason = *known;
    return Status::kKnownFailure;
  }
  if (exam.is_inconclusive()) return Status::kInconclusive;
  if (!known) return Status::kPassed;
  exam.result.reason =
      cat("it passes, but is marked as a known failure (", *known, "). Remove \"known_failure\".");
  return Status::kFailed;
}

}  // namespace

std::string file_name_for(const std::string& id) {
  std::string name = id.substr(0, 80);
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return cat(name, "-", sha256(id).substr(0, 8));
}

CaseResult verify(Study& study, const Target& target, Harness& harness,
                  const VerifyOptions& options) {
  const auto start = std::chrono::steady_clock::now();
  const Case& c = study.spec();
  CaseResult result{.id = cat(c.id, "@", target.name.text),
                    .name = c.name,
                    .op = c.signature.op->name,
                    .impl = target.name.text,
                    .dtype = dtype_name(c.signature.dtype),
                    .device = device_names().at(static_cast<size_t>(target.device)),
                    .spec = standalone_spec(c, target.name)};
  Examination exam(study, target, harness, result);
  const std::string lack = climb(exam, harness.open(c, study.program(), target));
  if (exam.first.empty() && !exam.failed()) {
    result.status = Status::kSkipped;
    result.reason = lack;
    return result;
  }
  if (!exam.failed()) run_variations(exam);
  if (!exam.broke && result.order < c.order.value_or(study.program().highest_order()))
    note_lack(exam, lack);
  result.status = verdict(exam);
  if (exam.failure && !options.dump.empty()) dump(exam, *exam.failure, options.dump);
  if (exam.failure && options.diagnose) result.causes = diagnose(exam, *exam.failure);
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return result;
}

}  // namespace opcheck
