// Finds the quantised parts of any graph: codes, the scales that multiply them, and the steps with
// which a quantiser scales a number before it rounds it.
#pragma once

#include <set>

#include "ops/graph/graph.h"

namespace opcheck {

struct ScaledCodes {
  int product = -1;
  int codes = -1;  // its argument, with any zero point taken off
  int scale = -1;  // behind views and casts
};

class Quantisation {
 public:
  Quantisation(const Graph& graph, const std::vector<int>& roots);

  // The dtype of the codes that a node holds, or has scaled or added up.
  std::optional<DType> in(int id) const { return dtypes_[id]; }
  bool multiplies_fp8() const;
  const std::vector<ScaledCodes>& scaled() const { return scaled_; }
  bool is_scale(int id) const { return std::ranges::count(scaled_, id, &ScaledCodes::scale) > 0; }

  // The roundings to codes or scales: round_to, round and floor.
  const std::vector<int>& roundings() const { return roundings_; }
  // Whether the node scales for one of them, or works out the scale.
  bool is_scaling(int id) const { return scaling_.contains(id); }
  // The same, but not for floor, which has other uses too.
  bool is_quantisers(int id) const { return quantisers_.contains(id); }
  // The maxima that those scales come from.
  const std::set<int>& maxima() const { return maxima_; }

 private:
  std::optional<DType> codes_of(const Node& node) const;
  void find_scale(int id);
  void add_scaling(int id, bool may_add, bool may_scale, std::set<int>& steps);
  // Gives whether the scale is worked out from a maximum or by a division.
  bool add_scale(int id, std::set<int>& steps);

  const Graph& graph_;
  std::vector<int> order_;
  std::vector<std::optional<DType>> dtypes_;
  std::vector<ScaledCodes> scaled_;
  std::vector<int> roundings_;
  std::set<int> scaling_;
  std::set<int> quantisers_;
  std::set<int> maxima_;
};

// The node whose numbers this one only moves, picks or converts.
int behind_conversions(const Graph& graph, int id);

}  // namespace opcheck
