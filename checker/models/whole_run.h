// What can only be seen by running the whole reference from its inputs.
#pragma once

#include "checker/models/span_check.h"

namespace opcheck {

// The fp64 results, by step. Fills in the total error of each check on the way.
std::map<int, Values> run_reference(const Model& model, std::vector<LayerCheck>& checks);

// Why the trace cannot be what the reference computes; empty if it can.
std::string doubt_about_trace(const Model& model, const std::map<int, Values>& results);

// Hooks can change what runs, as by preventing a fusion. So the run without them is checked too.
struct PlainRun {
  bool differs = false;
  std::vector<LayerCheck> checks;
};
// `checks` are those of the recorded run.
PlainRun check_plain_run(const Model& model, const std::map<int, Values>& results,
                         const std::vector<LayerCheck>& checks);

}  // namespace opcheck
