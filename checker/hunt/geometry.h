// Which axes of a case's inputs belong together. Named dimensions say so themselves; the rest is
// found by asking the op's definition which changes it accepts.
#pragma once

#include "specs/case.h"

namespace opcheck {

struct Dimension {
  std::string name;
  bool named = false;  // in the spec
  int64_t written = 0;
  int64_t lowest = 0;
  int64_t highest = kMaxElements;
  int64_t multiple = 1;
  Shape one_of;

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
};

struct Reshaping {
  std::string name;
  std::function<void(std::vector<TensorForm>&)> apply;
};

class Geometry {
 public:
  explicit Geometry(const Case& c);

  // The axes of a tensor as stored under these attributes.
  std::vector<Axis> stored_axes(const TensorForm& tensor, const Attributes& attributes) const;
  // Nothing if the op does not take it.
  std::optional<Program> program(const std::vector<TensorForm>& forms, const Shape& sizes,
                                 const Attributes& attributes) const;
  Shape written_sizes() const;

  std::vector<Dimension> dimensions;
  std::vector<TensorForm> tensors;
  std::vector<Reshaping> ranks;
  std::vector<Reshaping> broadcasts;

 private:
  void read_names(const Case& c);
  void pair_rope_axes();
  void find_dimensions();
  void limit_loops();
  void add_absent_inputs();
  void find_ranks();
  void find_broadcasts();
  bool accepts(const std::vector<TensorForm>& forms) const;
  bool is_free_form(const TensorForm& tensor) const;

  bool is_attention() const {
    return signature_.op->name == "attention" && signature_.op->statements.empty();
  }

  Signature signature_;
  int64_t most_steps_ = INT64_MAX;  // in the graph of order 0
};

}  // namespace opcheck
