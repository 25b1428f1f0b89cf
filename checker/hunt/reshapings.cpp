// Other ranks, broadcast operands and absent inputs that a case's op accepts.
#include "checker/hunt/geometry.h"
#include "ops/support/text.h"

namespace opcheck {

// Only for the library is it known what shapes an optional input may have: the first that the op
// takes of the usual one, any one axis of another input, and the first input less one axis.
void Geometry::add_absent_inputs(const std::vector<std::string>& ruled_out) {
  const Op& op = *signature_.op;
  if (!op.statements.empty()) return;
  const Forms written = tensors;
  const std::vector<Axis>& first = written[0].axes;
  for (const InputDeclaration& declared : op.inputs) {
    if (declared.extension || contains(ruled_out, declared.name) ||
        std::ranges::count(written, declared.name, &TensorForm::input) > 0)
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
  if (!is_of_library()) return !tensor.source.is_held;
  return (op.find_input(tensor.input)->kind != InputDeclaration::Kind::kOptional &&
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
      if (group.empty() || !std::ranges::all_of(group, is_deep_enough)) continue;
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

void Geometry::find_broadcasts(bool may_break_names) {
  constexpr size_t kMostSharing = 5;
  Forms deepest = tensors;
  if (!ranks.empty()) ranks[0].apply(deepest);
  // An axis counts from the end here, since ranks may change.
  const auto add = [&](const std::vector<Place>& group) {
    const auto apply = [group](Forms& forms) {
      for (const auto& [t, from_end] : group) {
        std::vector<Axis>& axes = forms[t].axes;
        if (axes.size() >= from_end) axes[axes.size() - from_end] = {-1, 1};
      }
    };
    Forms forms = deepest;
    apply(forms);
    std::vector<std::string> names;
    names.reserve(group.size());
    for (const auto& [t, from_end] : group) names.push_back(tensors[t].input);
    if (accepts(forms))
      broadcasts.push_back({cat(join(names, " and "), " along axis -", group[0].second), apply});
  };
  if (is_attention()) {
    const int heads = deepest[1].axes.size() < 3 ? -1 : deepest[1].axes.end()[-3].dimension;
    if (heads < 0 || may_break_names || !dimensions[heads].named) add({{1, 3}, {2, 3}});
    return;
  }
  for (size_t d = 0; d < dimensions.size(); ++d) {
    if (dimensions[d].nearest(1) != 1 || (dimensions[d].named && !may_break_names)) continue;
    std::vector<Place> sharing;
    for (size_t t = 0; t < deepest.size() && sharing.size() < kMostSharing; ++t) {
      const std::vector<Axis>& axes = deepest[t].axes;
      const auto found = std::ranges::find(axes, static_cast<int>(d), &Axis::dimension);
      if (found != axes.end() && is_free_form(tensors[t]))
        sharing.emplace_back(t, axes.end() - found);
    }
    for (uint32_t mask = 1; mask + 1 < 1U << sharing.size(); ++mask) {
      std::vector<Place> group;
      for (size_t i = 0; i < sharing.size(); ++i) {
        if (has_axis(mask, i)) group.push_back(sharing[i]);
      }
      add(group);
    }
  }
}

}  // namespace opcheck
