// Which axes of a case's inputs belong together. Named dimensions say so themselves; the rest is
// found by asking the op's definition, or its reference, which changes it accepts.
#pragma once

#include "checker/hunt/roles.h"
#include "specs/references.h"

namespace opcheck {

struct Dimension {
  std::string name;
  bool named = false;  // in the spec
  int64_t written = 0;
  int64_t lowest = 0;
  int64_t highest = kMaxElements;
  int64_t multiple = 1;
  Shape one_of;
  int family = -1;            // the first of those that have one size in the case, if several do
  bool is_quadratic = false;  // in the size of some step

  // The allowed size nearest to `size`.
  int64_t nearest(int64_t size) const;
};

struct Axis {
  int dimension = -1;  // negative: it keeps `size`
  int64_t size = 0;
  int64_t times = 1;  // the dimension's size
};

// An input, with its axes as they are when its transposing flag is off.
struct TensorForm {
  std::string input;
  DType dtype = DType::kF32;
  std::vector<Axis> axes;
  bool present = true;
  bool written = true;  // the case has it
  bool wants_gradient = true;
  Source source;
  Role role;                // of integers
  bool is_complex = false;  // its parts have no place among `axes`
};

struct Reshaping {
  std::string name;
  std::function<void(std::vector<TensorForm>&)> apply;
};

class Geometry {
 public:
  using Forms = std::vector<TensorForm>;

  Geometry(const Case& c, const Support& support);

  // The axes of a tensor as stored under these attributes.
  std::vector<Axis> stored_axes(const TensorForm& tensor, const Attributes& attributes) const;
  // With provisional values for a reference's integers.
  Signature signature(const Forms& forms, const Shape& sizes, const Attributes& attributes) const;
  // Both give nothing if the op does not take it.
  std::optional<Program> program(const Signature& signature) const;
  std::optional<Probe> probe(const Signature& signature) const;
  // Whether a reference's own tensors stay small enough for it to be asked.
  bool is_safe_to_ask(const Shape& sizes) const;
  Shape written_sizes() const;
  bool is_of_library() const { return signature_.op->statements.empty(); }

  std::vector<Dimension> dimensions;
  Forms tensors;
  std::vector<Reshaping> ranks;
  std::vector<Reshaping> broadcasts;

 private:
  using Place = std::pair<size_t, size_t>;  // a tensor, and an axis of it
  using Sizes = std::function<Shape(int64_t written)>;

  void read_names(const Case& c, const Program& program);
  void keep_to_saved(const Case& c);
  void pair_rope_axes();

  // dimensions.cpp
  void find_dimensions();
  std::vector<Place> loose_places() const;
  // Makes a dimension of each set of these axes that takes all the sizes tried.
  void bind(const std::vector<Place>& places, const Sizes& tried, bool largest_first = false);
  bool try_binding(const std::vector<Place>& places, const Sizes& tried);
  void join_batches(size_t first);
  void find_steps(Dimension& dimension);
  void find_families();
  void limit_loops();
  std::optional<Probe> probe_with(size_t dimension, int64_t size) const;

  // reshapings.cpp
  void add_absent_inputs(const std::vector<std::string>& ruled_out);
  void find_ranks();
  void find_broadcasts(bool may_break_names);
  bool is_free_form(const TensorForm& tensor) const;

  bool accepts(const Forms& forms) const;
  // Whether the op works this axis out from other inputs.
  bool is_settled(size_t t, size_t a) const;
  bool is_attention() const { return signature_.op->name == "attention" && is_of_library(); }

  Signature signature_;
  const Reference* reference_ = nullptr;
  Probe written_;
  int64_t most_steps_ = INT64_MAX;  // in the graph of order 0, or in a run of the reference
};

}  // namespace opcheck
