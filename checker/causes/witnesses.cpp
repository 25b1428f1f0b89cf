#include "checker/causes/witnesses.h"

namespace opcheck {
namespace {

// On data of one size, one fault can mimic another: a variance near 1 turns a factor into an eps.
void scale_down(const Verification& verification, const Dataset& dataset, Invocation& invocation) {
  const std::vector<Slot>& slots = verification.program().at_order(0).inputs;
  for (size_t i = 0; i < slots.size(); ++i) {
    Values& x = invocation.inputs[i];
    if (is_movable(verification, slots[i], x))
      x = dataset.fitted(slots[i], map([](double v) { return v / 4; }, x));
  }
  invocation.standard = dataset.standard_for(invocation.order, invocation.inputs);
}

// Special values let one fault mimic another too: on ones, a lost term is a factor.
std::optional<Case> with_default_fills(const Verification& verification) {
  Case plain = verification.spec();
  bool differs = false;
  for (const Slot& slot : verification.program().at_order(0).inputs) {
    const auto found = plain.sources.find(slot.name);
    if (found == plain.sources.end() || !is_float(slot.dtype) || found->second.is_kept ||
        found->second.likeness.form == Likeness::Form::kCount)
      continue;
    Source& source = found->second;
    differs = differs || source.fill || source.given;
    source = {.layout = source.layout, .strided = source.strided, .range = source.range};
  }
  return differs ? std::optional(plain) : std::nullopt;
}

std::optional<Invocation> on_new_data(const Verification& verification, const Case& c,
                                      const Invocation& failure, int draw) try {
  Dataset dataset = dataset_for(verification, c, failure, draw);
  Invocation invocation = verification.prepare(dataset, failure.order, "", failure.plan);
  if (draw % 2 == 1) scale_down(verification, dataset, invocation);
  invocation.expected = invocation.standard.expectation->whole(Effort::kSampled);
  return call_again(verification, invocation) ? std::optional(invocation) : std::nullopt;
} catch (const UnfitData&) {
  return std::nullopt;
}

}  // namespace

Witnesses witnesses_of(const Verification& verification, const Invocation& failure) {
  Witnesses witnesses;
  if (verification.assumes_data()) return witnesses;
  // A few elements can fit an explanation by chance, so they need more witnesses.
  const bool is_small =
      std::ranges::any_of(failure.seen.outputs, [](const Values& x) { return x && x.size() < 16; });
  for (int draw = 2; draw < (is_small ? 8 : 4); ++draw) {
    if (std::optional<Invocation> call =
            on_new_data(verification, verification.spec(), failure, draw))
      witnesses.calls.push_back(std::move(*call));
  }
  witnesses.own = witnesses.calls.size();
  const auto has_nan = [](const Expected& x) {
    return x.value && count_if([](double v) { return std::isnan(v); }, x.value) > 0;
  };
  const std::optional<Case> plain = with_default_fills(verification);
  for (int draw = 2; plain && draw < (is_small ? 10 : 4); draw += 2) {
    std::optional<Invocation> call = on_new_data(verification, *plain, failure, draw);
    if (call && std::ranges::none_of(call->expected, has_nan))
      witnesses.calls.push_back(std::move(*call));
  }
  return witnesses;
}

Dataset dataset_for(const Verification& verification, const Case& c, const Invocation& call,
                    int draw) {
  std::set<std::string> broadcast;
  for (const auto& [name, layout] : call.plan.layouts) {
    if (layout == Layout::kBroadcast) broadcast.insert(name);
  }
  return {c, verification.program(), verification.target.device, draw, broadcast};
}

bool call_again(const Verification& verification, Invocation& invocation) {
  if (interrupted()) throw Interrupted();
  if (invocation.order > 0) {
    const Observation forward = verification.harness.call(0, invocation.inputs, {});
    if (!forward.done()) return false;
    invocation.saved = forward.saved;
  }
  invocation.seen = verification.harness.call(invocation.order, invocation.inputs, invocation.saved,
                                              invocation.plan);
  return invocation.seen.done();
}

bool is_movable(const Verification& verification, const Slot& slot, const Values& values) {
  const std::map<std::string, Source>& sources = verification.spec().sources;
  const auto is_no_mask = [](double x) { return x != 0 && x != 1; };
  return values && is_float(slot.dtype) && count_if(is_no_mask, values) > 0 &&
         !(sources.contains(slot.name) && sources.at(slot.name).is_kept);
}

}  // namespace opcheck
