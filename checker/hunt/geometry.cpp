#include "checker/hunt/geometry.h"

#include <bit>
#include <nlohmann/json.hpp>

#include "ops/support/text.h"

namespace opcheck {
namespace {

using Json = nlohmann::ordered_json;
using Forms = std::vector<TensorForm>;

template <class T>
std::vector<T> permuted(const std::vector<T>& items, const Shape& order) {
  std::vector<T> result;
  result.reserve(order.size());
  for (const int64_t at : order) result.push_back(items[at]);
  return result;
}

Dimension named_dimension(const std::string& name, const Json& c) {
  const Json rules = c.value("constraints", Json::object()).value(name, Json::object());
  return {name,
          true,
          c["dims"][name],
          rules.value("min", int64_t{0}),
          rules.value("max", kMaxElements),
          rules.value("multiple_of", int64_t{1}),
          rules.value("one_of", Shape{})};
}

// The masks of all subsets of `count` things but the empty one, the smallest first.
std::vector<uint32_t> subsets(size_t count) {
  constexpr size_t kMostSearched = 8;
  if (count > kMostSearched) return {count < 32 ? (1U << count) - 1 : ~0U};
  std::vector<uint32_t> masks;
  for (uint32_t mask = 1; mask < 1U << count; ++mask) masks.push_back(mask);
  std::ranges::stable_sort(masks, {}, [](uint32_t mask) { return std::popcount(mask); });
  return masks;
}

// Whether it is the library's rope, and turns every element of x.
bool is_whole_rope(const Signature& s) {
  return s.op->name == "rope" && s.op->statements.empty() && !s.inputs[0].shape.empty() &&
         !s.inputs[1].shape.empty() && s.inputs[0].shape.back() == 2 * s.inputs[1].shape.back();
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

Geometry::Geometry(const Case& c) : signature_(Program(c.signature).signature()) {
  read_names(c);
  pair_rope_axes();
  find_dimensions();
  limit_loops();
  add_absent_inputs();
  find_ranks();
  find_broadcasts();
}

void Geometry::read_names(const Case& c) {
  const Json written = Json::parse(c.json)["cases"][0];
  const Op& op = *signature_.op;
  for (const InputSignature& input : signature_.inputs) {
    const InputDeclaration& declared = *op.find_input(input.input);
    Json entry = written.value("inputs", Json::object()).value(input.input, Json());
    if (declared.kind == InputDeclaration::Kind::kList)
      entry = Json(entry[std::ranges::count(tensors, input.input, &TensorForm::input)]);
    const bool has_values = entry.contains("values") || entry.contains("file") || op.origin;
    Json shape = entry.is_object() ? entry.value("shape", Json()) : entry;
    const bool is_turned = !declared.transposed_by.empty() &&
                           attribute_number(signature_.attributes.at(declared.transposed_by)) != 0;
    if (shape.is_null() && !has_values) {
      for (const char letter : op.matrix_axes.at(&declared - op.inputs.data()))
        shape.push_back(std::string(1, letter));
      if (is_turned) std::reverse(shape.begin(), shape.end());
    }
    TensorForm& tensor = tensors.emplace_back(TensorForm{
        .input = input.input, .dtype = input.dtype, .wants_gradient = input.wants_gradient});
    for (size_t i = 0; i < input.shape.size(); ++i) {
      Axis& axis = tensor.axes.emplace_back(Axis{-1, input.shape[i]});
      if (i >= shape.size() || !shape[i].is_string()) continue;
      const std::string name = shape[i];
      axis.dimension = static_cast<int>(std::ranges::find(dimensions, name, &Dimension::name) -
                                        dimensions.begin());
      if (axis.dimension == std::ssize(dimensions))
        dimensions.push_back(named_dimension(name, written));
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

// The smallest sets of axes of one size that can take another size together.
void Geometry::find_dimensions() {
  using Place = std::pair<size_t, size_t>;
  for (const int64_t odd : {1, 0}) {  // heads that are grouped may only double
    std::map<int64_t, std::vector<Place>> by_size;
    for (size_t t = 0; t < tensors.size(); ++t) {
      for (size_t a = 0; a < tensors[t].axes.size(); ++a) {
        if (tensors[t].axes[a].dimension < 0) by_size[tensors[t].axes[a].size].emplace_back(t, a);
      }
    }
    for (const auto& [size, places] : by_size) {
      uint32_t taken = 0;
      for (const uint32_t mask : subsets(places.size())) {
        if ((mask & taken) != 0) continue;
        Forms forms = tensors;
        for (size_t i = 0; i < places.size(); ++i) {
          if (i >= 32 || has_axis(mask, i))
            forms[places[i].first].axes[places[i].second].dimension =
                static_cast<int>(dimensions.size());
        }
        const auto [t, a] = places[std::countr_zero(mask)];
        dimensions.push_back({.name = cat(tensors[t].input, ".shape[", a, "]"),
                              .written = odd != 0 ? (2 * size) + 1001 : 2 * size});
        if (size + odd == 0 || !accepts(forms)) {
          dimensions.pop_back();
          continue;
        }
        dimensions.back().written = size;
        tensors = forms;
        taken |= mask;
      }
    }
  }
}

// The graph of a loop grows with its count, so such a dimension stays short.
void Geometry::limit_loops() {
  constexpr int64_t kLongestLoop = 257;
  const auto steps = [&](const Shape& sizes) {
    const std::optional<Program> found = program(tensors, sizes, signature_.attributes);
    return found ? found->graph().size() : 0;
  };
  const int written = steps(written_sizes());
  for (size_t i = 0; i < dimensions.size(); ++i) {
    Shape sizes = written_sizes();
    sizes[i] += kLongestLoop;
    if (steps(sizes) < written + kLongestLoop) continue;
    Dimension& dimension = dimensions[i];
    dimension.highest = std::min(dimension.highest, std::max(dimension.written, kLongestLoop));
  }
  // Another rank or attribute may turn a loop onto a dimension that is long.
  constexpr int64_t kStepsPerTurn = 16;
  most_steps_ = written + (kStepsPerTurn * kLongestLoop);
}

// Only for the library is it known what shapes an optional input may have: the first that the op
// takes of the usual one, any one axis of another input, and the first input less one axis.
void Geometry::add_absent_inputs() {
  const Op& op = *signature_.op;
  if (!op.statements.empty()) return;
  const Forms written = tensors;
  const std::vector<Axis>& first = written[0].axes;
  for (const InputDeclaration& declared : op.inputs) {
    if (declared.extension || std::ranges::count(written, declared.name, &TensorForm::input) > 0)
      continue;
    std::vector<std::vector<Axis>> shapes{
        {op.matrix_axes.empty() ? first.back() : written[1].axes.back()}};
    if (declared.name == "c") shapes[0].insert(shapes[0].begin(), first.front());
    if (declared.name == "mask") shapes[0] = {first.end()[-2], written[1].axes.end()[-2]};
    for (const TensorForm& other : written) {
      for (const Axis& axis : other.axes) shapes.push_back({axis});
    }
    for (int64_t i = 0; i < std::ssize(first); ++i) {
      std::vector<Axis>& axes = shapes.emplace_back(first);
      axes.erase(axes.begin() + i);
    }
    for (const std::vector<Axis>& axes : shapes) {
      Forms forms = written;
      forms.push_back({declared.name, declared.dtype.value_or(signature_.dtype), axes});
      if (!accepts(forms)) continue;
      tensors.push_back({declared.name, forms.back().dtype, axes, false, false});
      break;
    }
  }
}

// A bias or a weight of the library keeps its form, though the definition would broadcast it.
bool Geometry::is_free_form(const TensorForm& tensor) const {
  const Op& op = *signature_.op;
  return !op.statements.empty() ||
         (op.find_input(tensor.input)->kind != InputDeclaration::Kind::kOptional &&
          tensor.input != "bias");
}

void Geometry::find_ranks() {
  const int first_new = static_cast<int>(dimensions.size());
  dimensions.insert(dimensions.end(),
                    {{.name = "batch", .written = 3}, {.name = "outer batch", .written = 2}});
  std::vector<size_t> free;
  for (size_t t = 0; t < tensors.size(); ++t) {
    if (is_free_form(tensors[t])) free.push_back(t);
  }
  std::vector<std::vector<size_t>> groups{free};
  for (size_t i = 0; i < free.size() && free.size() > 1; ++i) groups.push_back({free[i]});
  const size_t least_rank = is_attention() ? 3 : 1;
  for (const std::vector<size_t>& group : groups) {
    for (const int change : {1, 2, -1, -2}) {
      const auto apply = [=](Forms& forms) {
        for (const size_t t : group) {
          std::vector<Axis>& axes = forms[t].axes;
          for (int i = 0; i < change; ++i) axes.insert(axes.begin(), {first_new + i});
          if (change < 0) axes.erase(axes.begin(), axes.begin() - change);
        }
      };
      const auto is_deep_enough = [&](size_t t) {
        return std::ssize(tensors[t].axes) + change >= static_cast<int64_t>(least_rank);
      };
      if (!std::ranges::all_of(group, is_deep_enough)) continue;
      Forms forms = tensors;
      apply(forms);
      if (accepts(forms))
        ranks.push_back({cat(group.size() > 1 ? "all" : tensors[group[0]].input,
                             change > 0 ? " +" : " ", change),
                         apply});
    }
  }
  if (ranks.empty()) dimensions.resize(first_new);
}

void Geometry::find_broadcasts() {
  Forms deepest = tensors;
  if (!ranks.empty()) ranks[0].apply(deepest);
  const auto add = [&](const std::vector<size_t>& group, int64_t from_end) {
    const auto apply = [=](Forms& forms) {
      for (const size_t t : group) {
        if (std::ssize(forms[t].axes) >= from_end) forms[t].axes.end()[-from_end] = {-1, 1};
      }
    };
    Forms forms = deepest;
    apply(forms);
    if (accepts(forms))
      broadcasts.push_back({cat(tensors[group[0]].input, " along axis -", from_end), apply});
  };
  if (is_attention()) return add({1, 2}, 3);
  for (size_t t = 0; t < deepest.size(); ++t) {
    for (int64_t from_end = 1; from_end <= std::ssize(deepest[t].axes) && is_free_form(tensors[t]);
         ++from_end) {
      const int dimension = deepest[t].axes.end()[-from_end].dimension;
      const auto shares = [&](const TensorForm& other) {
        return &other != &deepest[t] && is_free_form(other) &&
               std::ranges::count(other.axes, dimension, &Axis::dimension) > 0;
      };
      if (dimension >= 0 && dimensions[dimension].nearest(1) == 1 &&
          std::ranges::any_of(deepest, shares))
        add({t}, from_end);
    }
  }
}

bool Geometry::accepts(const Forms& forms) const {
  return program(forms, written_sizes(), signature_.attributes).has_value();
}

Shape Geometry::written_sizes() const {
  Shape sizes;
  for (const Dimension& dimension : dimensions) sizes.push_back(dimension.written);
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

std::optional<Program> Geometry::program(const Forms& forms, const Shape& sizes,
                                         const Attributes& attributes) const {
  Signature signature = signature_;
  signature.attributes = attributes;
  signature.inputs.clear();
  for (const TensorForm& tensor : forms) {
    if (!tensor.present) continue;
    Shape shape;
    for (const Axis& axis : stored_axes(tensor, attributes))
      shape.push_back(axis.dimension < 0 ? axis.size : axis.times * sizes[axis.dimension]);
    signature.inputs.push_back({tensor.input, shape, tensor.dtype, tensor.wants_gradient});
  }
  // The definition of attention would let v differ from k, which few kernels mean to offer.
  const auto keys_match_values = [](const Signature& s) {
    return s.inputs[1].shape == s.inputs[2].shape;
  };
  if (is_attention() && keys_match_values(signature_) && !keys_match_values(signature))
    return std::nullopt;
  if (is_whole_rope(signature_) && !is_whole_rope(signature)) return std::nullopt;
  try {
    Program found(signature);
    if (found.graph().size() > most_steps_) return std::nullopt;
    return found;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace opcheck
