// Says which layer of the reference a check belongs to, and which of its lines.
#pragma once

#include "checker/models/span_check.h"

namespace opcheck {

// A path as far as its first number: "layers.7" for "layers.7.mlp". Nothing if it has none.
std::optional<std::string> block_of(const std::string& path);

// The steps of a span that work on the model's activations. Masks and tables are made far away, and
// are left out unless there is nothing else.
std::vector<int> suspects_in(const Model& model, const Span& span);

// Fills in each check's layer and source. The layer is the innermost module that holds the step
// which a cause names, or else all the suspects that no passing check has gone through.
void assign_layers(const Model& model, std::vector<LayerCheck>& checks);

// Names the weights that differ from the reference's, in the checks that read them. Gives the names
// of those that do no harm.
std::vector<std::string> blame_weights(const Model& model, std::vector<LayerCheck>& checks);

}  // namespace opcheck
