// Flipped bytes seldom leave JSON valid, so most mutations of JSON change one value or key instead.
#include <cstring>
#include <nlohmann/json.hpp>
#include <random>

extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t room);

namespace {

using Json = nlohmann::json;

Json parsed(const char* data, size_t size) {
  constexpr int kDeepest = 200;  // The library copies and prints by recursion.
  const std::string_view text(data, size);
  return std::ranges::count(text, '[') + std::ranges::count(text, '{') > kDeepest
             ? Json()
             : Json::parse(text, nullptr, false, true);
}

void collect(Json& value, std::vector<Json*>& all) {
  all.push_back(&value);
  if (!value.is_structured()) return;
  for (Json& child : value) collect(child, all);
}

Json& any_value(Json& root, std::mt19937& random) {
  std::vector<Json*> all;
  collect(root, all);
  return *all[random() % all.size()];
}

std::string mutated(std::string text) {
  const size_t size = text.size();
  text.resize(size + 32);
  text.resize(LLVMFuzzerMutate(text.data(), size, text.size()));
  return text;
}

void mutate(Json& root, std::mt19937& random) {
  static const Json extremes = Json::parse(
      R"([null, true, "", "nan", "-inf", [], {}, [[]], [0], 0, 1, 2, 3, -1, -2, 0.5, 25, 1e-320, 1e308,
          -1e308, 2147483648, 1099511627776, 9223372036854775807, -9223372036854775808, 18446744073709551615])");
  Json& value = any_value(root, random);
  const size_t way = random() % 4;
  if (way == 0) {
    value = Json(any_value(root, random));
  } else if (way == 1 && value.is_string()) {
    value = mutated(value);
  } else if (way == 1 && value.is_array()) {
    value.push_back(Json(value.empty() ? any_value(root, random) : value[0]));
  } else if (way == 2 && value.is_structured() && !value.empty()) {
    value.erase(std::next(value.begin(), static_cast<int>(random() % value.size())));
  } else {
    value = extremes[random() % extremes.size()];
  }
}

size_t written(const Json& json, char* data, size_t room) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace).copy(data, room);
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t room, unsigned seed) {
  std::mt19937 random(seed);
  Json json = parsed(data, size);
  if (!json.is_object() || random() % 4 == 0) return LLVMFuzzerMutate(data, size, room);
  mutate(json, random);
  return written(json, data, room);
}

// Gives an object of one document a member of the other's, or else splices their bytes.
extern "C" size_t LLVMFuzzerCustomCrossOver(const char* first, size_t first_size,
                                            const char* second, size_t second_size, char* data,
                                            size_t room, unsigned seed) {
  std::mt19937 random(seed);
  Json json = parsed(first, first_size);
  Json donor = parsed(second, second_size);
  for (int attempt = 0; attempt < 32 && json.is_object() && donor.is_object(); ++attempt) {
    Json& to = any_value(json, random);
    const Json& from = any_value(donor, random);
    if (!to.is_object() || !from.is_object() || from.empty()) continue;
    const auto member = std::next(from.begin(), static_cast<int>(random() % from.size()));
    to[member.key()] = member.value();
    return written(json, data, room);
  }
  const std::string head(first, random() % (first_size + 1));
  return (head + std::string(second, second_size).substr(random() % (second_size + 1)))
      .copy(data, room);
}
