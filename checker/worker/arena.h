// The shared memory in which kernels find their tensors. Each tensor lies between guard bands, and
// everything in it that is not an input's element is poisoned.
#pragma once

#include "checker/worker/mapping.h"
#include "specs/case.h"

namespace opcheck {

// What unused memory holds. NaN stands for all bits set, which is NaN in every format.
struct Poison {
  double outputs = kNaN;
  double guards = kNaN;
};

// Large against default data, yet finite in every format and changed by adding to it.
constexpr double kFinitePoison = 112;

// A finite poison, as a tensor of this dtype holds it.
double poison_in(DType dtype, double poison);

struct MemoryFault {
  std::string cause;  // out_of_bounds or input_changed
  std::string tensor;
  std::string text;
};

Shape strides_for(const Shape& shape, Layout layout);
// The parts of a complex number stay side by side.
Shape strides_for(const Slot& slot, Layout layout);
// The axis that the broadcast layout repeats: the first with more than one element.
Axes broadcast_axis(const Shape& shape);

class Arena {
 public:
  explicit Arena(Descriptor file) : file_(std::move(file)) {}

  int descriptor() const { return file_.get(); }
  std::byte* data() const { return mapping_.data(); }
  int64_t size() const { return mapping_.size(); }
  int64_t used() const { return used_; }

  // Makes room for any call of a case, so that no address changes between its calls. In one call,
  // up to `huge` tensors have a huge stride.
  void reserve(const std::vector<Slot>& slots, int64_t huge);

  // Starts a call. The same tensors in the same order get the same addresses.
  void begin(const Poison& poison);
  // `own` replaces the layout.
  TensorView add_input(const Slot& slot, Layout layout, const Values& values, bool may_change,
                       const Strided* own = nullptr);
  TensorView add_output(const Slot& slot, Layout layout);
  // What the kernel changed that it must not. Read the outputs first: this overwrites them.
  std::vector<MemoryFault> inspect();
  // Gives back the pages that the call used past this offset, if they are many.
  void release_after(int64_t offset);

 private:
  using Pattern = std::array<std::byte, 8>;
  struct Region {
    std::string name;
    TensorView view;
    int64_t begin = 0;  // of the guard before it
    int64_t first = 0;  // of its elements
    int64_t last = 0;   // past its elements
    int64_t end = 0;    // past the guard after it
    bool has_gaps = false;
    bool is_sparse = false;  // its gaps are too large to poison, and take no memory
    Pattern guard{};
    Values values;  // that it must keep
  };
  Region& place(const Slot& slot, Layout layout, const Strided* own = nullptr);

  Descriptor file_;
  Mapping mapping_;
  Poison poison_;
  int64_t used_ = 0;
  bool was_sparse_ = false;
  std::vector<Region> regions_;
};

}  // namespace opcheck
