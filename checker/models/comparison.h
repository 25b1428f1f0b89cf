// Compares a model with its reference, layer by layer.
#pragma once

#include "checker/checks/verify.h"
#include "checker/models/model.h"

namespace opcheck {

struct ModelComparison {
  std::vector<CaseResult> layers;  // by depth, each with only its name, checks and verdict
  ModelSummary summary;
  std::optional<std::string> first_wrong_layer;
};

// `dtype` is the one that the model computes in. Throws Error if the reference cannot be traced.
ModelComparison compare_model(Recording& recording, DType dtype, int order,
                              const ModelSettings& settings, Harness& harness);

// The same for the kernel of a case, on the inputs of one of its calls. Only a failure counts.
Findings check_layers(const Verification& verification, const Invocation& call, double memory);

}  // namespace opcheck
