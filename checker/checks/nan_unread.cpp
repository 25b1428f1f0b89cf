// Calls with NaN in the elements that the op does not read: freed pages of a cache, masked keys,
// padding. In real use those hold anything.
#include "checker/checks/odd_values.h"
#include "checker/checks/variations.h"
#include "ops/graph/derivative.h"
#include "ops/graph/evaluate.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

bool are_equal(const Arrays& a, const Arrays& b) {
  return std::ranges::equal(
      a, b, [](const Values& x, const Values& y) { return count_if(differs, x, y) == 0; });
}

class Unread {
 public:
  Unread(const Verification& verification, size_t input)
      : program_(verification.program()),
        input_(input),
        inputs_(verification.dataset().inputs(0)),
        graph_(program_.graph()) {
    inputs_.resize(program_.at_order(0).inputs.size());
    std::vector<std::pair<Expr, Expr>> seeds;
    for (const Slot& result : program_.at_order(0).outputs) {
      if (!is_float(result.dtype) || graph_[result.node].discrete) continue;
      const auto slot = static_cast<int>(inputs_.size());
      seeds.emplace_back(Expr{&graph_, result.node},
                         opcheck::input(graph_, slot, result.shape, DType::kF64));
      inputs_.push_back(draw({}, result.shape, verification.spec().seed, result.name));
    }
    gradient_ = pull_back(seeds, {{&graph_, program_.at_order(0).inputs[input].node}})[0].id;
  }

  // The inputs with NaN in those places. Nothing if there are none.
  std::optional<Arrays> with_nan() const {
    // A gradient is also zero behind a ReLU or a maximum, but not on values of both signs.
    const double large = 4 * (largest_size(std::identity(), inputs_[input_]) + 1);
    Values unread = Values::constant(inputs_[input_].shape(), 1);
    for (const double sign : {0, 1, -1}) {
      const Arrays inputs = sign == 0 ? inputs_ : filled(unread, sign * large);
      unread = map([](double is_unread, double slope) { return is_unread != 0 && slope == 0; },
                   unread, evaluate(graph_, std::array{gradient_}, inputs)[0]);
      if (largest_size(std::identity(), unread) == 0) return std::nullopt;
    }
    const std::vector<int> roots = program_.at_order(0).roots();
    const Arrays usual = evaluate(graph_, roots, inputs_);
    for (const double value : {large, -large, kNaN}) {
      if (!are_equal(evaluate(graph_, roots, filled(unread, value)), usual)) return std::nullopt;
    }
    return filled(unread, kNaN);
  }

 private:
  Arrays filled(const Values& places, double value) const {
    Arrays inputs = inputs_;
    inputs[input_] = map([value](double x, double is_in) { return is_in != 0 ? value : x; },
                         inputs[input_], places);
    return inputs;
  }

  const Program& program_;
  size_t input_;
  Arrays inputs_;  // and after them, a cotangent for each result
  Graph graph_;
  int gradient_ = -1;
};

Findings check_unread_part(const Verification& verification, size_t input) {
  const Program& program = verification.program();
  const std::string& name = program.at_order(0).inputs[input].name;
  const std::optional<Arrays> inputs = Unread(verification, input).with_nan();
  if (!inputs) return {};
  Invocation call =
      verification.prepare(verification.dataset(), 0, cat("with NaN where ", name, " is not read"));
  // A reference may add a mask where its trace selects.
  if (const auto& origin = program.op().origin;
      origin && !are_equal(origin->results(program, *inputs, false),
                           origin->results(program, call.inputs, false)))
    return {};
  call.inputs[input] = (*inputs)[input];
  call.causes = std::vector{unread_cause(name)};
  call.seen = verification.harness.call(0, call.inputs, {});
  // It may refuse a NaN.
  return call.seen.outcome.status == Outcome::Status::kError ? Findings()
                                                             : verification.examine(call);
}

}  // namespace

Cause unread_cause(const std::string& input) {
  return {"nan_unread",
          cat("the kernel loads elements of ", input,
              " that the reference does not read. A weight of zero does not hide a NaN there, so "
              "mask the load.")};
}

Findings check_nan_unread(const Verification& verification) {
  if (!verification.spec().nan_unread.value_or(false)) return {};
  Findings found;
  for (const size_t input : free_float_inputs(verification)) {
    const Slot& slot = verification.program().at_order(0).inputs[input];
    try {
      if (!found.failed() && source_of(verification.spec(), slot).range.is_open())
        found += check_unread_part(verification, input);
    } catch (const UnfitData&) {
      continue;  // The op checks all its values.
    }
  }
  return found;
}

}  // namespace opcheck
