// An op applied to tensors of known shapes and types, with its derivatives.
//
// Order n takes the inputs of order n-1, then one cotangent for each output of order n-1, and gives
// one gradient for each input of order n-1. So each order's inputs begin with those of the last.
//
// In forward mode, order n takes one more tangent for each input of order 0, and gives for each
// output the derivative of order n-1's along them.
#pragma once

#include "ops/library/op.h"

namespace opcheck {

constexpr int kMaxOrder = 3;

struct InputSignature {
  std::string input;  // the op's name for it; each element of a list has an entry
  Shape shape;
  DType dtype = DType::kF32;
  bool wants_gradient = true;
  Values example;           // what a reference is traced on, if it is known
  bool is_complex = false;  // `shape` then ends in an axis for the two parts
};

struct Signature {
  OpPointer op;
  Attributes attributes;
  std::vector<InputSignature> inputs;
  DType dtype = DType::kF32;
  std::optional<DType> out_dtype;       // of every output of order 0
  std::map<std::string, DType> dtypes;  // of single results, by name
  bool is_forward = false;              // derivatives are Jacobian-vector products
  bool is_complex = false;              // so are the inputs that state no dtype
  Choices choices;                      // that the kernel is known to make
  int draws_seed = 0;                   // that a reference draws its random numbers from
};

// In forward mode: jvp_out, jvp2_out, jvp3_out.
std::string product_name(const std::string& output, int order);

// The order of axes that stores an input the other way, as flipping its flag would have it.
Shape turning_order(const Signature& signature, const InputDeclaration& input, size_t rank);

// One place in a call's inputs or outputs.
struct Slot {
  std::string name;
  Shape shape;
  DType dtype = DType::kF32;
  int node = -1;  // negative if the tensor is absent
  bool differentiable = false;
  std::string origin;  // the op's input or output whose shape it has
  int in_place = -1;   // the input slot whose memory it takes
  bool is_complex = false;

  bool present() const { return node >= 0; }
};

struct DerivativeOrder {
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  // What a definition marks with recorded(), and at order 1 the gradients of those values.
  std::vector<Slot> intermediates;

  std::vector<int> roots() const;
  bool has_in_place() const {
    return std::ranges::any_of(outputs, [](const Slot& slot) { return slot.in_place >= 0; });
  }
};

// Derivatives are built on first use, so one Program serves one thread.
class Program {
 public:
  // Throws ArgumentError, or Error, if the op cannot take these inputs.
  explicit Program(Signature signature);

  // With every attribute resolved.
  const Signature& signature() const { return signature_; }
  const Op& op() const { return *signature_.op; }
  const Arguments& arguments() const { return arguments_; }
  const Graph& graph() const { return *graph_; }
  const DerivativeOrder& at_order(int order) const;
  // Whether it is one of the matrix ops, whose kernels are written by hand.
  bool has_matrix_kernels() const { return !op().matrix_axes.empty() && !signature_.is_forward; }
  // 0 if there is nothing to differentiate.
  int highest_order() const;

 private:
  void add_inputs(DerivativeOrder& tensors);
  void add_outputs(DerivativeOrder& tensors);
  DerivativeOrder differentiate(const DerivativeOrder& last, int order) const;
  DerivativeOrder differentiate_forward(const DerivativeOrder& last, int order) const;
  DType result_dtype(const std::string& name, DType otherwise) const;

  Signature signature_;
  Arguments arguments_;
  std::unique_ptr<Graph> graph_ = std::make_unique<Graph>();
  mutable std::deque<DerivativeOrder> orders_;
};

}  // namespace opcheck
