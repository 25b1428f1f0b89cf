#include "checker/hunt/geometry.h"

namespace opcheck {
namespace {

template <class T>
std::vector<T> permuted(const std::vector<T>& items, const Shape& order) {
  return collect(order, [&](int64_t at) { return items[at]; });
}

Dimension named_dimension(const std::string& name, const Case& c) {
  const Range rules = c.contract.sizes.contains(name) ? c.contract.sizes.at(name) : Range{};
  const auto size = [](double x) {
    return static_cast<int64_t>(std::clamp<double>(x, 0, kMaxElements));
  };
  return {name,
          true,
          c.dimensions.at(name),
          size(rules.lowest),
          size(rules.highest),
          std::max<int64_t>(size(rules.multiple), 1),
          {rules.one_of.begin(), rules.one_of.end()}};
}

// Whether it is the library's rope, and turns every element of x.
bool is_whole_rope(const Signature& s) {
  return s.op->name == "rope" && s.op->statements.empty() && !s.inputs[0].shape.empty() &&
         !s.inputs[1].shape.empty() && s.inputs[0].shape.back() == 2 * s.inputs[1].shape.back();
}

// The shape that follows from the inputs before it. Sizes that the format does not take are left
// for the op to refuse.
Shape settled(const Signature& before, const std::string& input, const Shape& shape) try {
  if (!before.op->settle) return shape;
  Shape wanted = before.op->settle(input, before, &shape).shape.value_or(shape);
  if (shape.size() == wanted.size() || std::popcount(long_axes(wanted)) > 1) return wanted;
  return shape.empty() && element_count(wanted) == 1 ? shape : Shape{element_count(wanted)};
} catch (const Error&) {
  return shape;
}

}  // namespace

int64_t Dimension::nearest(int64_t size) const {
  const auto allows = [&](int64_t n) { return n >= lowest && n <= highest && n % multiple == 0; };
  Shape candidates = one_of;
  const int64_t below = std::clamp(size, lowest, std::max(lowest, highest)) / multiple * multiple;
  if (one_of.empty()) candidates = {below, below + multiple};
  std::erase_if(candidates, [&](int64_t n) { return !allows(n); });
  // An empty tensor is a choice of its own, never a stand-in for a small one.
  const auto distance = [size](int64_t n) {
    return n == 0 && size > 0 ? kMaxElements : std::abs(n - size);
  };
  return candidates.empty() ? written : *std::ranges::min_element(candidates, {}, distance);
}

Geometry::Geometry(const Case& c, const Support& support) {
  const Program program(c.signature);
  signature_ = program.signature();
  reference_ = reference_of(program.op());
  read_names(c, program);
  written_ = probe(signature_).value_or(Probe{});
  const Contract& contract = c.contract;
  // The shapes of saved buffers can follow names, and nothing else.
  const bool is_free = contract.saved.empty();
  if (contract.varies(Aspect::kShapes) && is_free) {
    pair_rope_axes();
    find_dimensions();
    find_families();
  }
  keep_to_saved(c);
  limit_loops();
  if (contract.varies(Aspect::kOptional)) add_absent_inputs(support.fixed_inputs);
  if (contract.varies(Aspect::kRanks) && is_free) find_ranks();
  if (contract.varies(Aspect::kBroadcasting)) find_broadcasts(contract.vary_stated);
  for (Dimension& dimension : dimensions) {
    if (!contract.varies(Aspect::kShapes)) dimension.one_of = {dimension.written};
  }
}

// A number among their sizes may stand for any dimension that divides it.
void Geometry::keep_to_saved(const Case& c) {
  for (const int64_t size : c.contract.unnamed_saved_sizes) {
    for (Dimension& dimension : dimensions) {
      if (dimension.written > 0 && size % dimension.written == 0)
        dimension.one_of = {dimension.written};
    }
  }
}

void Geometry::read_names(const Case& c, const Program& program) {
  const Op& op = *signature_.op;
  for (const InputSignature& input : signature_.inputs) {
    const InputDeclaration& declared = *op.find_input(input.input);
    const bool is_turned = !declared.transposed_by.empty() &&
                           attribute_number(signature_.attributes.at(declared.transposed_by)) != 0;
    TensorForm& tensor = tensors.emplace_back(TensorForm{
        .input = input.input, .dtype = input.dtype, .wants_gradient = input.wants_gradient});
    const auto first = std::ranges::find(program.at_order(0).inputs, input.input, &Slot::origin);
    const Slot& slot = first[std::ranges::count(tensors, input.input, &TensorForm::input) - 1];
    tensor.source = c.sources.at(slot.name);
    if (is_integer(slot.dtype)) tensor.role = role_of(c, program, slot);
    tensor.is_complex = input.is_complex;
    for (size_t i = 0; i < owners_shape(input.shape, input.is_complex).size(); ++i) {
      Axis& axis = tensor.axes.emplace_back(Axis{-1, input.shape[i]});
      const std::string name =
          i < tensor.source.dimensions.size() ? tensor.source.dimensions[i] : "";
      if (name.empty()) continue;
      axis.dimension = static_cast<int>(std::ranges::find(dimensions, name, &Dimension::name) -
                                        dimensions.begin());
      if (axis.dimension == std::ssize(dimensions)) dimensions.push_back(named_dimension(name, c));
    }
    if (is_turned)
      tensor.axes = permuted(tensor.axes, turning_order(signature_, declared, tensor.axes.size()));
  }
}

void Geometry::pair_rope_axes() {
  const auto is_named = [](const TensorForm& tensor) { return tensor.axes.back().dimension >= 0; };
  if (!is_whole_rope(signature_) || std::ranges::any_of(tensors, is_named)) return;
  for (TensorForm& tensor : tensors)
    tensor.axes.back().dimension = static_cast<int>(dimensions.size());
  tensors[0].axes.back().times = 2;
  dimensions.push_back({.name = "pairs", .written = tensors[1].axes.back().size, .lowest = 1});
}

bool Geometry::accepts(const Forms& forms) const {
  return probe(signature(forms, written_sizes(), signature_.attributes)).has_value();
}

bool Geometry::is_safe_to_ask(const Shape& sizes) const {
  constexpr double kMostElements = 0x1p24;
  auto largest = static_cast<double>(written_.largest);
  const double limit = std::max(kMostElements, 2.5 * largest);
  for (size_t i = 0; i < sizes.size() && reference_ != nullptr; ++i) {
    const double growth =
        std::max(1.0, static_cast<double>(sizes[i]) /
                          std::max(1.0, static_cast<double>(dimensions[i].written)));
    largest *= dimensions[i].is_quadratic ? growth * growth : growth;
  }
  return largest <= limit;
}

Shape Geometry::written_sizes() const {
  Shape sizes = collect(dimensions, &Dimension::written);
  return sizes;
}

std::vector<Axis> Geometry::stored_axes(const TensorForm& tensor,
                                        const Attributes& attributes) const {
  const InputDeclaration& declared = *signature_.op->find_input(tensor.input);
  if (declared.transposed_by.empty() ||
      attribute_number(attributes.at(declared.transposed_by)) == 0)
    return tensor.axes;
  const Signature plain{signature_.op, {{declared.transposed_by, false}}};
  return permuted(tensor.axes, turning_order(plain, declared, tensor.axes.size()));
}

Signature Geometry::signature(const Forms& forms, const Shape& sizes,
                              const Attributes& attributes) const {
  const auto shape_of = [&](const TensorForm& tensor) {
    Shape shape;
    for (const Axis& axis : stored_axes(tensor, attributes))
      shape.push_back(axis.dimension < 0 ? axis.size : axis.times * sizes[axis.dimension]);
    return shape;
  };
  Signature made = signature_;
  made.attributes = attributes;
  made.inputs.clear();
  for (const TensorForm& tensor : forms) {
    if (!tensor.present) continue;
    InputSignature& input = made.inputs.emplace_back(InputSignature{
        tensor.input, held_shape(settled(made, tensor.input, shape_of(tensor)), tensor.is_complex),
        tensor.dtype, tensor.wants_gradient, Values(), tensor.is_complex});
    if (reference_ == nullptr) continue;
    if (is_integer(tensor.dtype) && !tensor.source.is_kept) {
      const Shape whole = shape_of(forms[tensor.role.whole]);
      const size_t from_end = tensor.role.whole_from_end;
      const bool divides = from_end > 0 && from_end <= whole.size();
      input.example = provisional_integers(tensor.role, input.shape,
                                           divides ? whole[whole.size() - from_end] : 0);
    } else if (tensor.source.given && tensor.source.given.shape() == input.shape) {
      input.example = tensor.source.given;
    }
  }
  return made;
}

std::optional<Probe> Geometry::probe(const Signature& signature) const try {
  if (reference_ != nullptr) return reference_->probe(signature, most_steps_);
  const std::optional<Program> found = program(signature);
  return found ? std::optional(Probe{found->graph().size()}) : std::nullopt;
} catch (const Error&) {
  return std::nullopt;  // past a limit on sizes
}

std::optional<Program> Geometry::program(const Signature& signature) const {
  // The definition of attention would let v differ from k, which few kernels mean to offer.
  const auto keys_match_values = [](const Signature& s) {
    return s.inputs[1].shape == s.inputs[2].shape;
  };
  if (is_attention() && keys_match_values(signature_) && !keys_match_values(signature))
    return std::nullopt;
  if (is_whole_rope(signature_) && !is_whole_rope(signature)) return std::nullopt;
  try {
    Program found(signature);
    if (reference_ == nullptr && found.graph().size() > most_steps_) return std::nullopt;
    return found;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace opcheck
