#include "checker/checks/random_wording.h"

#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

using Tested = Feature::Kind;

Cause other_distribution() {
  return {"distribution",
          "the kernel's distribution differs from the reference's. "
          "Compare its rate, its scale and its noise."};
}

Cause backward_draws() {
  return {"backward_draws",
          "the backward pass does not use the random numbers of the forward pass."};
}

Cause shared_draws() {
  return {"shared_draws",
          "the kernel and the reference differ in which elements share a random "
          "number. Check each element's offset into the generator."};
}

Cause repeated_draws() {
  return {
      "repeated_draws",
      R"(each call reuses the random numbers of the one before. Advance the generator, or name the kernel's seed "seed", and each call gets a new one.)"};
}

std::string element_text(const Slot& slot, int64_t position) {
  return cat("element ", shape_text(coordinates(position, slot.shape)));
}

std::string percent(double share) { return figure(100 * share, 4) + "%"; }

std::pair<std::string, Cause> in_words(const TestResult& test, const std::vector<Slot>& slots,
                                       bool is_gradient) {
  const auto [own, wanted] = distinct_figures(test.kernel_mean, test.reference_mean);
  const Feature& feature = test.feature;
  if (test.element) {
    const std::string element = element_text(slots[feature.result], *test.element);
    return {feature.kind == Tested::kMean
                ? cat(element, " has a mean of ", own, ", where the reference's is about ", wanted)
                : cat(element, " has a different distribution from the reference's"),
            other_distribution()};
  }
  const std::string correlation =
      cat("have a correlation of ", figure(test.kernel_mean, 2), ", where the reference's is ",
          figure(std::round(100 * test.reference_mean) / 100, 2));
  switch (feature.kind) {
    case Tested::kNextCall:
      if (is_gradient)
        return {"it hardly changes from call to call, but the reference's does", backward_draws()};
      return {"consecutive calls " + correlation, repeated_draws()};
    case Tested::kRate:
      return {cat("the draws fall below their threshold ", percent(test.kernel_mean),
                  " of the time, and the reference's ", percent(test.reference_mean)),
              other_distribution()};
    case Tested::kBucket:
      return {cat(feature.detail + 1 == Buckets::kCount
                      ? "values that the reference hardly ever gives"
                      : (feature.detail == 0 ? "the likeliest values"
                                             : "some of the less likely values"),
                  " make up ", percent(test.kernel_mean), " of the results, and ",
                  percent(test.reference_mean), " of the reference's"),
              other_distribution()};
    case Tested::kScale:
      return {cat("on average its elements are too ",
                  test.kernel_mean > test.reference_mean ? "large" : "small", " in size"),
              other_distribution()};
    case Tested::kVariance:
      return {cat("its mean square distance from the reference's mean is ",
                  figure(test.kernel_mean / test.reference_mean, 4), " times the reference's"),
              other_distribution()};
    case Tested::kMean:
      return {"the means of its elements differ from the reference's", other_distribution()};
    case Tested::kNeighbours:
      return {cat("elements that lie ", grouped(feature.detail), " apart ", correlation),
              shared_draws()};
    case Tested::kJoint:
      return {cat("it does not vary together with ", slots[feature.detail].name,
                  " as the reference's does"),
              is_gradient ? backward_draws() : shared_draws()};
    case Tested::kDependence:
      return {"its elements do not vary together as the reference's do", shared_draws()};
    case Tested::kShape: break;
  }
  return {"the shape of its distribution differs from the reference's", other_distribution()};
}

}  // namespace

RandomFault described(const Impossible& outcome, const std::vector<Slot>& slots,
                      size_t first_gradient) {
  const std::string start =
      cat(element_text(slots[outcome.result], outcome.position), " is ", figure(outcome.got, 7));
  const auto texts = collect(outcome.possible, [](double x) { return figure(x, 7); });
  if (outcome.contradicts_another) {
    return {.result = outcome.result,
            .message = cat(start, ", but the draw that another element shows makes it ", texts[0]),
            .cause = outcome.result >= first_gradient ? backward_draws() : shared_draws()};
  }
  const std::string rest = texts.empty()       ? ", which the reference never gives"
                           : texts.size() <= 2 ? ", but it can only be " + join(texts, " or ")
                                               : cat(", which is not among the ", texts.size(),
                                                     " values that it can take");
  if (outcome.result >= first_gradient)
    return {.result = outcome.result, .message = start + rest, .cause = backward_draws()};
  return {.result = outcome.result,
          .message = start + rest,
          .cause = {"impossible_outcome",
                    "no random number can give this value, so the fault lies in what the kernel "
                    "does with its "
                    "random numbers."}};
}

std::optional<RandomFault> described(const std::vector<TestResult>& tests,
                                     const std::vector<Slot>& slots, size_t first_gradient) {
  // A wrong mean makes consecutive calls alike too, but only reused draws make them equal.
  const auto repeats = [&](const TestResult& test) {
    return std::ranges::any_of(tests, [&](const TestResult& other) {
      return other.feature.kind == Tested::kVariance &&
             other.feature.result == test.feature.result &&
             2 * (other.kernel_mean - test.kernel_mean) <
                 other.reference_mean - test.reference_mean;
    });
  };
  const auto rank = [&](const TestResult& test) {
    const bool is_late = test.element || (test.feature.kind == Tested::kNextCall && !repeats(test));
    return std::tuple(!(test.score > 1), is_late, test.feature.kind, -test.score);
  };
  const auto first = std::ranges::min_element(tests, {}, rank);
  if (first == tests.end() || !(first->score > 1)) return std::nullopt;
  auto [message, cause] = in_words(*first, slots, first->feature.result >= first_gradient);
  return RandomFault{first->feature.result, first->score, std::move(message), std::move(cause)};
}

}  // namespace opcheck
