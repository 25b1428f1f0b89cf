// What C++23 adds to ranges.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

namespace opcheck {

template <class Range, class Item>
bool contains(const Range& items, const Item& item) {
  return std::find(std::begin(items), std::end(items), item) != std::end(items);
}

// The result of a function, or a member, for each of the items in turn.
template <class Range, class Function>
auto collect(const Range& items, const Function& function) {
  std::vector<std::decay_t<decltype(std::invoke(function, *std::begin(items)))>> results;
  results.reserve(std::size(items));
  for (const auto& item : items) results.push_back(std::invoke(function, item));
  return results;
}

}  // namespace opcheck
