// Calls that show whether a row's bits depend on the rows beside it, or on their number.
#include "checker/budget/cost.h"
#include "checker/checks/comparison.h"
#include "checker/checks/resized.h"
#include "checker/checks/variations.h"
#include "ops/graph/evaluate.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

// Some inputs, and some results, whose first axes run over the same rows.
struct Batch {
  int64_t size = 0;
  std::vector<size_t> inputs;
  std::vector<size_t> results;
};

bool has_rows(const Slot& slot, int64_t size) {
  return slot.present() && !slot.shape.empty() && slot.shape[0] == size &&
         element_count(slot.shape) > 0;
}

Arrays with_rows(Arrays inputs, const std::vector<size_t>& chosen, const Shape& rows) {
  for (const size_t i : chosen) inputs[i] = rows_of(inputs[i], rows);
  return inputs;
}

// The results that get the same rows as these inputs, by the op's own maths.
std::vector<size_t> results_that_follow(const Verification& verification, const Batch& batch) {
  const Program& program = verification.program();
  Shape rows(batch.size + 1);
  for (int64_t i = 0; i < std::ssize(rows); ++i) rows[i] = (2 * batch.size - 1 - i) % batch.size;
  const Arrays inputs = with_rows(verification.first[0].inputs, batch.inputs, rows);
  const std::optional<Case> c = resized(verification, inputs);
  if (!c) return {};
  const Program longer(c->signature);
  const Arrays before =
      evaluate(program.graph(), program.at_order(0).roots(), verification.first[0].inputs);
  const Arrays after = evaluate(longer.graph(), longer.at_order(0).roots(), inputs);
  std::vector<size_t> found;
  for (size_t i = 0; i < std::min(before.size(), after.size()); ++i) {
    if (!has_rows(program.at_order(0).outputs[i], batch.size)) continue;
    const Values wanted = finite_or_zero(rows_of(before[i], rows));
    if (wanted.shape() == after[i].shape() &&
        largest_size(std::minus(), wanted, finite_or_zero(after[i])) <=
            1e-9 * largest_size(std::identity(), wanted))
      found.push_back(i);
  }
  return found;
}

// A weight may have as many rows as the batch by chance, so the sets of such inputs are tried.
std::optional<Batch> batch_of(const Verification& unconstrained) {
  constexpr size_t kMostSearched = 6;
  const std::vector<Slot>& slots = unconstrained.program().at_order(0).inputs;
  const Shape& shape = unconstrained.program().at_order(0).outputs[0].shape;
  std::vector<size_t> candidates;
  for (size_t i = 0; i < slots.size() && !shape.empty(); ++i) {
    if (has_rows(slots[i], shape[0]) && !source_of(unconstrained.spec(), slots[i]).is_held)
      candidates.push_back(i);
  }
  const size_t searched = std::min(candidates.size(), kMostSearched);
  for (uint32_t left_out = 0; left_out + 1 < 1U << searched; ++left_out) {
    Batch batch{shape[0]};
    for (size_t i = 0; i < candidates.size(); ++i) {
      if (i >= searched || !has_axis(left_out, i)) batch.inputs.push_back(candidates[i]);
    }
    try {
      batch.results = results_that_follow(unconstrained, batch);
    } catch (const Error&) {
      continue;
    }
    if (!batch.results.empty()) return batch;
  }
  return std::nullopt;
}

// Every other row is one of the case's own, in another place. Those between hold new values.
std::optional<Findings> call_with_rows(const Verification& verification, const Batch& batch,
                                       int64_t count) {
  const Invocation& before = verification.first[0];
  Shape rows(count);
  Shape own;
  for (int64_t i = 0; i < count; ++i) {
    rows[i] = (batch.size - 1 + (i / 2)) % batch.size;
    if (i % 2 == 0) own.push_back(i);
  }
  Invocation call{.run = "in a batch of " + counted(count, "row"),
                  .inputs = with_rows(before.inputs, batch.inputs, rows)};
  for (const size_t i : batch.inputs) {
    if (verification.assumes_data() ||
        !is_float(verification.program().at_order(0).inputs[i].dtype))
      continue;
    const std::array both{call.inputs[i], rows_of(verification.dataset(1).inputs(0)[i], rows)};
    call.inputs[i] = generate(both[0].shape(), [&, width = both[0].size() / count](int64_t at) {
      return both[at / width % 2].data()[at];
    });
  }
  const std::optional<Case> c = resized(verification, call.inputs);
  if (!c) return std::nullopt;
  Problem problem(*c);
  const Verification inner{problem, verification.target, verification.harness};
  inner.harness.open(*c, problem.program(), inner.target);
  Findings found = inner.call(call);
  verification.harness.open(verification.spec(), verification.program(), verification.target);
  if (!call.seen.done() && (!found.failed() || call.seen.is_deliberate)) return std::nullopt;
  const Shape origins = collect(own, [&](int64_t i) { return rows[i]; });
  for (size_t k = 0; k < batch.results.size() && call.seen.done(); ++k) {
    const size_t i = batch.results[k];
    found.add(
        "same_bits", call, verification.program().at_order(0).outputs[i].name,
        compare_bits(rows_of(call.seen.outputs[i], own), rows_of(before.seen.outputs[i], origins)));
  }
  if (!found.failure) return found;
  // The evidence of a failure is in the shapes of the case.
  found.failure = before;
  found.failure->run = call.run;
  found.failure->causes.emplace();
  if (!found.broke) {
    found.failure->causes = std::vector{
        Cause{"batch_variance",
              "a row's bits depend on its batch. Look for a tile size or a split of a sum that is "
              "chosen by the number of rows."}};
  }
  return found;
}

}  // namespace

Findings check_batches(const Verification& verification) {
  if (!contains(verification.spec().same_bits, SameBits::kBatch)) return {};
  Case open = verification.spec();
  open.contract.sizes.clear();
  Problem problem(open);
  const std::optional<Batch> batch =
      batch_of({problem, verification.target, verification.harness, {verification.first[0]}});
  if (!batch)
    return {
        .gaps = {
            R"("same_bits": "batch" needs a result whose first axis runs over independent rows of the inputs)"}};
  const Program& program = verification.program();
  const double row_work =
      work_of(program.graph(), program.at_order(0).roots()) / static_cast<double>(batch->size);
  Findings found;
  std::set<int64_t> tried;
  for (const int64_t count :
       std::set<int64_t>{1, 2, batch->size, batch->size + 1, 2 * batch->size, 16, 64, 256, 1024}) {
    const bool is_costly =
        count > 2 * batch->size && row_work * static_cast<double>(count) > limits::kBatchWork;
    const std::optional<Findings> own =
        is_costly || found.failed() ? std::nullopt : call_with_rows(verification, *batch, count);
    if (!own) continue;
    found += *own;
    tried.insert(count);
  }
  found.notes.push_back(cat("bits were compared in batches of ", join(tried), " rows"));
  return found;
}

}  // namespace opcheck
