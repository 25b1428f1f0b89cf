// Ops that run along an axis.
#include "ops/graph/indexing.h"
#include "ops/library/library.h"

namespace opcheck {

std::vector<Op> sequence_ops() {
  return {
      {.name = "cumsum",
       .summary = "the running total along an axis",
       .inputs = {{"x"}},
       .attributes = {{"axis", -1.0, {}, true}},
       .define =
           [](const Arguments& in) {
             return std::vector{cumsum(in["x"], in.axis("axis", in["x"]))};
           }},
  };
}

}  // namespace opcheck
