// What a recording left out, and what that means for the verdict.
#pragma once

#include "checker/models/span_check.h"
#include "checker/models/unplaced.h"

namespace opcheck {

struct ModelCoverage {
  std::vector<std::string> not_covered;
  std::vector<std::string> unmatched;
  std::string gap;  // why too little was checked for a pass
  // The recording goes on, but no longer matches. So the fault lies after the last match.
  std::optional<LayerCheck> lost;
};

ModelCoverage coverage_of_model(const Model& model, const Unplaced& unplaced, int order);

// If a long span fails and the tensors inside it match nothing: the layer where matches stop.
std::optional<std::string> where_matches_stop(const Model& model, const Unplaced& unplaced,
                                              const Span& span);

}  // namespace opcheck
