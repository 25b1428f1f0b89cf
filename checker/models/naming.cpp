#include "checker/models/naming.h"

namespace opcheck {
namespace {

// The lengths of the prefixes that a wrapper could have added to a path, from none on.
std::vector<size_t> wrapper_lengths(const std::string& path) {
  constexpr size_t kMostWrappers = 3;
  std::vector<size_t> lengths{0};
  for (size_t dot = path.find('.'); dot != std::string::npos && lengths.size() <= kMostWrappers;
       dot = path.find('.', dot + 1))
    lengths.push_back(dot + 1);
  return lengths;
}

bool have_one_shape(Shape a, Shape b) {
  std::erase(a, 1);
  std::erase(b, 1);
  return a == b;
}

using EntriesByStep = std::map<int, const RecordedEntry*>;

// Either model may lie inside a wrapper. The prefix that pairs the most names is taken.
EntriesByStep entries_by_name(const ModelTrace& trace, const Recording& recording) {
  std::multimap<std::string, std::pair<std::string, int>> steps;  // by the rest of their label
  for (int step = 0; step < trace.size(); ++step) {
    const ModelStep& own = trace[step];
    if (own.is_input() || own.label.empty() || !own.shape) continue;
    for (const size_t length : wrapper_lengths(own.label))
      steps.emplace(own.label.substr(length), std::pair(own.label.substr(0, length), step));
  }
  std::map<std::pair<std::string, std::string>, EntriesByStep> by_prefixes;
  EntriesByStep results;
  for (const RecordedEntry& entry : recording.entries) {
    // In a dump, "3" is more likely a serial number than a layer of a Sequential.
    if (!recording.is_from_hooks && entry.name.find_first_not_of("0123456789") == std::string::npos)
      continue;
    for (const size_t length : wrapper_lengths(entry.name)) {
      for (auto [at, end] = steps.equal_range(entry.name.substr(length)); at != end; ++at) {
        const auto& [prefix, step] = at->second;
        const bool is_result = trace[step].is_result;
        if (!have_one_shape(*trace[step].shape, recording.shape(entry.tensor)) ||
            (length > 0 && (is_result || !prefix.empty())) ||
            (is_result != entry.is_result && (recording.is_from_hooks || entry.is_result)))
          continue;
        (is_result ? results : by_prefixes[{entry.name.substr(0, length), prefix}])[step] = &entry;
      }
    }
  }
  const auto most =
      std::ranges::max_element(by_prefixes, {}, [](const auto& x) { return x.second.size(); });
  if (most != by_prefixes.end()) results.merge(most->second);
  return results;
}

}  // namespace

Points named_points(const ModelTrace& trace, const Recording& recording) {
  Points points;
  for (const auto& [step, entry] : entries_by_name(trace, recording)) {
    points[step] = {trace[step].label, entry->tensor, entry->gradient, {}, true,
                    recording.is_exact};
    // The step that computed it may have other users, such as a residual connection.
    int source = step;
    while (trace[source].is_alias && (source == step || !points.contains(source)))
      source = trace[source].reads[0];
    if (!trace[source].is_input() && trace[source].shape)
      points.try_emplace(source, Point{trace[step].label, entry->tensor, {}, {}, true});
  }
  return points;
}

}  // namespace opcheck
