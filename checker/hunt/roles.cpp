#include "checker/hunt/roles.h"

#include <numeric>
#include <random>

#include "checker/data/dataset.h"
#include "checker/data/examples.h"
#include "ops/graph/evaluate.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

using RoleKind = Role::Kind;
using Numbers = std::vector<double>;

Numbers numbers_in(const Values& x) {
  Numbers all;
  for_each([&](double v) { all.push_back(v); }, x);
  return all;
}

bool is_made_from(const Graph& graph, const std::vector<int>& roots, std::optional<int> input) {
  return std::ranges::any_of(graph.needed_by(roots),
                             [&](int id) { return input ? id == *input : graph[id].is("input"); });
}

// Notes what a comparison of the input, which is argument `side`, with this constant says.
void note_comparison(const Values& constant, const Node& node, size_t side, IntegerUse& use) {
  const bool is_equality = node.is("equal");
  if (constant.size() == 0) return;
  const Numbers all = numbers_in(constant.front(constant.repeated_axes()));
  const auto [least, most] = std::ranges::minmax(all);
  if (least == most) {
    if (is_equality && most == std::trunc(most)) use.blanks.push_back(most);
    // A test for the sign, in any spelling, says that -1 stands for no place.
    const bool is_strict = node.is("less") == (side == 0);
    if (!is_equality && most == (is_strict ? 0 : -1)) use.blanks.push_back(-1);
    return;
  }
  if (least != 0 || !(most < static_cast<double>(all.size()))) return;
  std::optional<int64_t>& bound = is_equality ? use.places : use.room;
  // A length lies above every position, but a last position does not.
  const bool is_above = is_equality || node.is("less") == (side == 1);
  bound = std::min(bound.value_or(kMaxElements), static_cast<int64_t>(most) + (is_above ? 1 : 0));
}

// Looks for an axis of another input that is `total` long, the outermost first.
bool find_whole(const Signature& signature, double total, Role& role) {
  for (size_t axis = 0; axis < kMaxRank; ++axis) {
    for (size_t t = 0; t < signature.inputs.size(); ++t) {
      const InputSignature& input = signature.inputs[t];
      if (!is_float(input.dtype) || axis >= input.shape.size() ||
          static_cast<double>(input.shape[axis]) != total)
        continue;
      role.whole = t;
      role.whole_from_end = input.shape.size() - axis;
      return true;
    }
  }
  return false;
}

class Dice {
 public:
  explicit Dice(uint64_t seed) : random_(seed) {}
  // From `low` to `high`, both included.
  int64_t between(int64_t low, int64_t high) {
    return high <= low ? high : low + static_cast<int64_t>(random_() % (high - low + 1));
  }
  double one_of(const Numbers& numbers) { return numbers[random_() % numbers.size()]; }

 private:
  std::mt19937_64 random_;
};

// Groups of `width` places each, none twice in a group.
Numbers distinct_places(int64_t count, int64_t width, int64_t reach, Dice& dice) {
  Numbers pool(reach);
  std::iota(pool.begin(), pool.end(), 0);
  Numbers places;
  for (int64_t i = 0; i < count; ++i) {
    std::swap(pool[i % width], pool[dice.between(i % width, reach - 1)]);
    places.push_back(pool[i % width]);
  }
  return places;
}

// As many blanks as the choice asks for, or as the example has.
void add_blanks(Numbers& places, const Role& role, Pattern choice, Numbers blanks, Dice& dice) {
  const Numbers example = role.example ? numbers_in(role.example) : Numbers{};
  const bool is_asked = choice == Pattern::kSomeIgnored || choice == Pattern::kAllButOneIgnored;
  if (!is_asked) blanks.clear();
  std::ranges::copy_if(example, std::back_inserter(blanks), [](double x) { return x < 0; });
  if (blanks.empty()) return;
  const int64_t kept = dice.between(0, std::ssize(places) - 1);
  for (int64_t i = 0; i < std::ssize(places); ++i) {
    const bool is_blank = is_asked ? choice != Pattern::kSomeIgnored || dice.between(0, 1) == 0
                                   : dice.one_of(example) < 0;
    if (is_blank && i != kept) places[i] = dice.one_of(blanks);
  }
}

Numbers places_for(const Role& role, Pattern choice, const Shape& shape, int64_t reach,
                   Dice& dice) {
  const int64_t count = element_count(shape);
  const int64_t width = shape.empty() ? 1 : shape.back();
  if (!role.may_repeat ||
      (role.likeness.distinct == Likeness::Distinct::kAll && (count <= reach || shape.size() < 2)))
    return count <= reach ? distinct_places(count, count, reach, dice) : Numbers{};
  if (role.likeness.distinct != Likeness::Distinct::kNo) {
    // Every row may still name the same few.
    const int64_t used = choice == Pattern::kDuplicates ? std::min(width, reach) : reach;
    return width <= reach ? distinct_places(count, width, used, dice) : Numbers{};
  }
  const auto any = [&] { return static_cast<double>(dice.between(0, reach - 1)); };
  const Numbers few = choice == Pattern::kDuplicates ? Numbers{any(), any()}
                                                     : Numbers{0, static_cast<double>(reach - 1)};
  const bool takes_few = choice == Pattern::kDuplicates || choice == Pattern::kExtremes;
  Numbers places(count);
  for (double& place : places) place = takes_few ? dice.one_of(few) : any();
  return places;
}

Numbers lengths_for(const Role& role, Pattern choice, int64_t count, int64_t room, Dice& dice) {
  const bool has_zero = role.example && contains(numbers_in(role.example), 0);
  const int64_t least = has_zero ? 0 : 1;
  if (room < least) return {};
  int64_t tile = int64_t{8} << dice.between(0, 4);
  while (tile > std::max<int64_t>(room, 1)) tile /= 2;
  const int64_t longest = tile * std::max<int64_t>(1, (room / tile) - dice.between(0, 1));
  const int64_t chosen = dice.between(0, count - 1);
  const auto length = [&](int64_t i) {
    if (choice == Pattern::kAllFull) return room;
    if (choice == Pattern::kVeryShort) return dice.between(least, 3);
    if (choice == Pattern::kAtTileEdges)
      return (tile * dice.between(1, room / tile)) + dice.between(-1, 1);
    if (choice == Pattern::kLongestFillsItsTile)
      return i == chosen ? longest : dice.between(longest / 2, longest - 1);
    return dice.between(least, room);
  };
  Numbers lengths;
  for (int64_t i = 0; i < count; ++i)
    lengths.push_back(static_cast<double>(std::clamp(length(i), least, room)));
  return lengths;
}

// The lengths of `count` segments that make up `total`.
Numbers segments_for(Pattern choice, int64_t count, int64_t total, Dice& dice) {
  const int64_t least = choice == Pattern::kSomeEmpty ? 0 : 1;
  if (count == 0 || total < least * count) return {};
  const int64_t spare = total - (least * count);
  Shape cuts{0, spare};
  for (int64_t i = 1; i < count; ++i) {
    const bool repeats =
        choice == Pattern::kOneLong || (least == 0 && (i == count - 1 || i % 3 == 2));
    cuts.push_back(repeats ? cuts[least == 0 && i > 1 ? dice.between(2, i) : dice.between(0, i)]
                           : dice.between(0, spare));
  }
  std::ranges::sort(cuts);
  Numbers lengths;
  for (int64_t i = 0; i < count; ++i)
    lengths.push_back(static_cast<double>(least + cuts[i + 1] - cuts[i]));
  return lengths;
}

Numbers offsets_for(const Role& role, Pattern choice, int64_t count, int64_t total, Dice& dice) {
  const int64_t leading = role.example[0] == 0 ? 1 : 0;
  Numbers ends = segments_for(choice, count - leading, total, dice);
  if (!ends.empty()) ends.insert(ends.begin(), leading, 0);
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  return ends;
}

Numbers codes_for(const Role& role, Pattern choice, int64_t count, Dice& dice) {
  Numbers known = numbers_in(role.example);
  if (known.empty()) return {};
  if (choice == Pattern::kExtremes) known = {std::ranges::min(known), std::ranges::max(known)};
  Numbers codes(count);
  for (double& code : codes) code = dice.one_of(known);
  return codes;
}

}  // namespace

std::vector<ValueChoice> Role::choices() const {
  if (kind == Kind::kLengths)
    return {{"random", Pattern::kRandom},
            {"the longest fills its tile", Pattern::kLongestFillsItsTile},
            {"at the edges of tiles", Pattern::kAtTileEdges},
            {"all full", Pattern::kAllFull},
            {"very short", Pattern::kVeryShort}};
  if (kind == Kind::kOffsets || kind == Kind::kCounts)
    return {{"random", Pattern::kRandom},
            {"one long", Pattern::kOneLong},
            {"some empty", Pattern::kSomeEmpty}};
  if (kind == Kind::kCodes)
    return example ? std::vector<ValueChoice>{{"random", Pattern::kRandom},
                                              {"the least and the largest", Pattern::kExtremes}}
                   : std::vector<ValueChoice>{};
  std::vector<ValueChoice> names{{"random", Pattern::kRandom}};
  if (has_blanks)
    names.insert(names.end(), {{"some ignored", Pattern::kSomeIgnored},
                               {"all but one ignored", Pattern::kAllButOneIgnored}});
  if (may_repeat)
    names.insert(names.end(), {{"duplicates", Pattern::kDuplicates},
                               {"the first and the last", Pattern::kExtremes}});
  return names;
}

IntegerUse integer_use(const Program& program, const Slot& slot) {
  const Graph& graph = program.graph();
  IntegerUse use;
  if (const std::optional<IndexUse> index = index_use(program, slot))
    use = {.places = index->size, .overwrites = index->overwrites};
  const std::vector<bool> holds = holders_of(graph, slot.node);
  std::vector<int> roots = program.at_order(0).roots();
  // An assumption compares the input with what it was, and JAX tests an index for its sign in order
  // to count it from the end. Neither says anything of its role.
  std::set<int> ignored;
  for (const int id : graph.assumptions) ignored.insert(roots.emplace_back(graph.behind_views(id)));
  for (const int id : graph.needed_by(roots)) {
    const Node& node = graph[id];
    if (node.is("where") && graph[node.arguments[1]].is("integer_add"))
      ignored.insert(graph.behind_views(node.arguments[0]));
  }
  for (const int id : graph.needed_by(roots)) {
    const Node& node = graph[id];
    if (!node.is_any({"equal", "less", "less_equal"}) || ignored.contains(id)) continue;
    for (size_t side = 0; side < 2; ++side) {
      const std::vector<int> other{node.arguments[1 - side]};
      if (holds[node.arguments[side]] && !is_made_from(graph, other, std::nullopt))
        note_comparison(evaluate(graph, other, {})[0], node, side, use);
    }
  }
  // A loop over experts tests for each place in turn.
  int64_t tested = 0;
  while (contains(use.blanks, tested)) ++tested;
  if (tested > 1 && !use.places) {
    use.places = tested;
    std::erase_if(use.blanks, [&](double x) { return x >= 0 && x < static_cast<double>(tested); });
  }
  return use;
}

Role role_of(const Case& c, const Program& program, const Slot& slot) {
  const Source source = source_of(c, slot);
  Role role{.example =
                source.fill ? draw(*source.fill, slot.shape, c.seed, slot.name) : source.given};
  const Numbers all = role.example ? numbers_in(role.example) : Numbers{};
  const bool has_negative = std::ranges::any_of(all, [](double x) { return x < 0; });
  if (source.given) role.likeness = likeness_of(source.given, slot.dtype);
  const IntegerUse use = integer_use(program, slot);
  if (source.given && slot.shape.size() == 1 && all.size() > 1 && !has_negative) {
    if (std::ranges::is_sorted(all) && (all[0] == 0 || all.size() > 2) &&
        all.back() >= static_cast<double>(use.places.value_or(1) - 1) &&
        all.back() != static_cast<double>(all.size() - 1) &&
        find_whole(program.signature(), all.back(), role)) {
      role.kind = RoleKind::kOffsets;
    } else if (!use.places && !use.room &&
               find_whole(program.signature(), std::reduce(all.begin(), all.end()), role)) {
      role.kind = RoleKind::kCounts;
    }
    if (role.kind != RoleKind::kCodes) return role;
  }
  if (use.places) {
    role.kind = RoleKind::kIndex;
    role.may_repeat = !use.overwrites;
    role.has_blanks = has_negative || !use.blanks.empty();
  } else if (!has_negative &&
             (use.room || is_made_from(program.graph(), program.graph().assumptions, slot.node))) {
    role.kind = RoleKind::kLengths;
    role.meets_positions = use.room.has_value();
  }
  return role;
}

Values integers_for(const Role& role, Pattern choice, const Shape& shape, int64_t reach,
                    const std::vector<double>& blanks, uint64_t seed) {
  const int64_t count = element_count(shape);
  Dice dice(seed);
  Numbers numbers;
  if (count == 0) return Values::constant(shape, 0);
  switch (role.kind) {
    case RoleKind::kCodes: numbers = codes_for(role, choice, count, dice); break;
    case RoleKind::kLengths: numbers = lengths_for(role, choice, count, reach, dice); break;
    case RoleKind::kOffsets: numbers = offsets_for(role, choice, count, reach, dice); break;
    case RoleKind::kCounts: numbers = segments_for(choice, count, reach, dice); break;
    case RoleKind::kIndex:
      if (reach > 0) numbers = places_for(role, choice, shape, reach, dice);
      if (!numbers.empty()) add_blanks(numbers, role, choice, blanks, dice);
  }
  if (numbers.empty()) return {};
  const Values values(shape, numbers);
  return role.kind == RoleKind::kCounts ? values : role.likeness.imposed(values);
}

Values provisional_integers(const Role& role, const Shape& shape, int64_t reach) {
  if (role.kind == RoleKind::kOffsets || role.kind == RoleKind::kCounts)
    return integers_for(role,
                        reach > element_count(shape) ? Pattern::kAsWritten : Pattern::kSomeEmpty,
                        shape, reach, {}, 0);
  return role.kind == RoleKind::kIndex || !role.example ? Values::constant(shape, 0)
                                                        : stretched(role.example, shape);
}

}  // namespace opcheck
