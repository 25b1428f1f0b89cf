// What the results of one order should be on one set of inputs, tile by tile.
//
// A result of a small graph is one tile. Tiles are worked out on demand, at the effort that is
// asked for, and are kept unless the results are too large for that. What a tile holds depends on
// its effort alone, never on what was asked before.
#pragma once

#include "checker/budget/expected.h"
#include "checker/budget/sampler.h"

namespace opcheck {

using PrecisionOf = std::function<Precision(const Slot&)>;

class Expectation {
 public:
  struct Tile {
    size_t result = 0;
    size_t group = 0;
    TilePart part;  // with no place if it is the whole result
    Effort first_effort = Effort::kSampled;
    std::map<Effort, Expected> kept;
  };
  // Gets a tile by its number, on any thread. If it returns true, the tile is kept in any case.
  using Visitor = std::function<bool(size_t, const Expected&)>;

  // `inputs` are by input slot, and already rounded to their dtypes. `recorded` holds the values of
  // some nodes as a kernel had them. What follows those nodes is computed from these values.
  Expectation(const Program& program, int order, Arrays inputs, const PrecisionOf& precision_of,
              bool may_be_rough, std::map<int, Values> recorded = {});
  // Results that were worked out in another way. No effort changes them.
  Expectation(const Program& program, int order, std::vector<Expected> known);

  // The same with further recorded values.
  Expectation given(std::map<int, Values> recorded) const;

  const Program& program() const { return *program_; }
  int order() const { return order_; }
  // The outputs of the order, and after them its intermediates that are recorded.
  const std::vector<Slot>& slots() const { return slots_; }
  const std::vector<Tile>& tiles() const { return tiles_; }
  std::vector<Effort> first_efforts() const;
  bool is_known() const { return groups_.empty(); }
  bool is_tiled() const;
  bool keeps_tiles() const { return keeps_tiles_; }
  // A tensor of the shape of this tile's result, arranged as the places of its tiles divide it.
  Values arranged_for(const Tile& tile, const Values& whole) const;

  // Visits the chosen tiles. `efforts` are by tile.
  void visit(const std::vector<size_t>& chosen, const std::vector<Effort>& efforts,
             const Visitor& visitor);
  // Shows every exact value, one tile at a time, with the number of its result.
  void for_each_value(const std::function<void(size_t, const Values&)>& see);
  // The results, put together from their tiles.
  std::vector<Expected> whole(const std::vector<Effort>& efforts);
  std::vector<Expected> whole(Effort effort) { return whole(std::vector(tiles_.size(), effort)); }

 private:
  // Results with the same precision share their samples.
  struct Group {
    Precision precision;
    Tiles tiles;  // its roots are by result
  };

  void add_group(const Precision& precision, const std::vector<int>& roots,
                 const std::map<int, int>& recorded_slots);
  std::vector<size_t> all_tiles() const;
  Expected joined(const std::vector<size_t>& parts, std::vector<Expected>& by_tile) const;
  // sampling.cpp
  void sample(const std::vector<size_t>& chosen, Effort effort,
              const std::function<void(size_t, Expected)>& take) const;

  const Program* program_;
  int order_;
  Arrays inputs_;  // and after them, the recorded values
  std::map<int, Values> recorded_;
  std::map<std::string, Precision> precisions_;  // by output and intermediate
  bool may_be_rough_ = false;
  bool keeps_tiles_ = true;
  std::vector<Slot> slots_;
  std::vector<Group> groups_;
  std::vector<Tile> tiles_;
};

}  // namespace opcheck
