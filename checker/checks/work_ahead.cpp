// The two threads share the program and the case, and no dataset.
#include "checker/checks/variations.h"

namespace opcheck {

void work_ahead_during(Verification& verification, int highest_order,
                       const std::function<void()>& first_calls) {
  // Below this a thread costs more than it saves. Above it, each step is shared among the cores.
  constexpr double kLeastElements = 0x1p13;
  constexpr double kMostElements = 0x1p19;
  const Program& program = verification.program();
  const int highest =
      std::min(highest_order, verification.spec().order.value_or(program.highest_order()));
  if (!verification.harness.has_spare_core() || highest < 0 || verification.is_pinned() ||
      verification.spec().signature.is_forward || is_large(program))
    return first_calls();
  // This also builds every level, after which the program is only read.
  const double elements = program.graph().peak_elements(program.level(highest).roots());
  if (elements < kLeastElements || elements > kMostElements) return first_calls();
  const Arrays inputs = verification.dataset().inputs(0);
  Dataset& new_data = verification.dataset(1);
  with_extra(first_calls, [&] {
    try {
      std::vector<Dataset*> datasets{&new_data};
      for (const auto& tails : data_in_tails(verification, inputs).cases)
        datasets.push_back(&tails->dataset);
      for (Dataset* dataset : datasets) {
        for (int order = 0; order <= highest; ++order) dataset->roughly_expected(order);
      }
    } catch (const Error&) {
      return;  // It comes again if the results are needed.
    }
  });
}

}  // namespace opcheck
