// Walks through the reference, finds the recorded tensor of each step that has one, and checks it.
//
// Each tensor is compared with the reference as computed from the nearest recorded tensors before
// it. So errors do not pile up, and every wrong layer is found on its own inputs.
//
// A tensor is proposed for a step by its name, or since it lies nearest to the step's value. If it
// then fails, either the model is wrong there, or the tensor means something else. Later tensors
// decide which: a model goes on from a wrong value, so they are nearer to what follows from that
// tensor. If they are nearer to what follows without it, it is dropped, and the span gets longer.
#pragma once

#include "checker/models/span_check.h"
#include "checker/models/unplaced.h"

namespace opcheck {

// Fills in the model's points. `unplaced` starts empty, and keeps the tensors that match no step.
std::vector<LayerCheck> check_forward_pass(Model& model, Unplaced& unplaced);

}  // namespace opcheck
