// Holds a kernel's gradients against finite differences of the order below. These use no derivative
// rule, so they are a witness of opcheck's own derivative too.
#pragma once

#include "checker/data/dataset.h"
#include "reports/result.h"

namespace opcheck {

// The kernel's own results of the order below.
struct OwnResults {
  std::vector<Values> here;
  // At other inputs. Nothing if it gave none.
  std::function<std::optional<std::vector<Values>>(const std::vector<Values>&)> at;
};

// Judges output `slot` of `order`. With `own`, the kernel's own order below is differenced too.
Check check_differences(const Case& c, const Program& program, Dataset& dataset, int order,
                        size_t slot, const Criterion& criterion, const Values& got,
                        const OwnResults& own);

}  // namespace opcheck
