// The forms of an input, a cotangent or an expected result.
#include <nlohmann/json.hpp>

#include "ops/support/text.h"
#include "specs/reading.h"

namespace opcheck {
namespace {

// JSON has no infinity or NaN, so those are strings.
std::optional<double> special_number(const std::string& text) {
  const std::string word = lower_case(text);
  if (word == "inf" || word == "+inf" || word == "infinity") return kInfinity;
  if (word == "-inf" || word == "-infinity") return -kInfinity;
  return word == "nan" ? std::optional(kNaN) : std::nullopt;
}

double read_element(const Item& item) {
  if (item.is_number() || item.kind == Item::Kind::kBool) return item.value;
  const std::optional<double> special = special_number(item.is_string() ? item.text : "");
  if (!special) item.fail_expecting(R"(a number, "inf", "-inf" or "nan")");
  return *special;
}

// Long lists go straight from their text to their numbers.
Values read_long_values(const Item& item) {
  using Event = nlohmann::json::parse_event_t;
  std::vector<double> elements;
  Shape shape;
  Shape counts;  // of the lists that are open
  const auto refuse = [&](const std::string& message) {
    Shape index = counts;
    for (int64_t& each : index) --each;
    item.fail(cat("at ", shape_text(index), ": ", message));
  };
  const auto take = [&](int /*depth*/, Event event, const nlohmann::json& value) {
    if (event == Event::array_end) {
      const int64_t count = counts.back();
      counts.pop_back();
      int64_t& size = shape[counts.size()];
      if (size >= 0 && size != count)
        refuse(cat("this row has ", count, " elements, but the first has ", size, "."));
      size = count;
      return false;
    }
    if (!counts.empty()) ++counts.back();
    if (event == Event::array_start) {
      if (counts.size() == shape.size() && elements.empty()) shape.push_back(-1);
      if (counts.size() == shape.size() || std::ssize(shape) > kMaxRank)
        refuse("expected a number, but found a list.");
      counts.push_back(0);
      return true;
    }
    if (counts.size() < shape.size()) refuse("expected a list.");
    std::optional<double> number;
    if (value.is_string()) number = special_number(value);
    if (value.is_boolean()) number = value.get<bool>() ? 1 : 0;
    if (value.is_number()) number = value.get<double>();
    if (!number) refuse(R"(expected a number, "inf", "-inf" or "nan".)");
    elements.push_back(number.value_or(0));
    return false;
  };
  try {
    const nlohmann::json nothing = nlohmann::json::parse(item.text, take);
  } catch (const nlohmann::json::exception&) {
    refuse("what follows is not JSON.");
  }
  return {shape, elements};
}

void flatten(const Item& item, std::span<const int64_t> shape, std::vector<double>& elements) {
  if (shape.empty()) return elements.push_back(read_element(item));
  if (std::ssize(item.array()) != shape[0]) {
    item.fail(
        cat("this row has ", item.children.size(), " elements, but the first has ", shape[0], "."));
  }
  for (const Item* child : item.children) flatten(*child, shape.subspan(1), elements);
}

Values read_values(const Item& item) {
  if (item.kind == Item::Kind::kLongValues) return read_long_values(item);
  Shape shape;
  for (const Item* at = &item; at != nullptr && at->is_array();) {
    shape.push_back(std::ssize(at->children));
    at = at->children.empty() ? nullptr : at->children[0];
  }
  std::vector<double> elements;
  flatten(item, shape, elements);
  return {shape, elements};
}

// {"normal": [0, 2]}, or a bare name for the usual parameters.
Fill read_fill(const Item& item) {
  using Kind = Fill::Kind;
  const std::vector<std::string> names{"normal", "uniform", "integers", "constant", "xavier"};
  if (!item.is_string() && (!item.is_object() || item.members(names).size() != 1)) {
    item.fail_expecting(R"(one fill, such as {"uniform": [-1, 1]})");
  }
  const Item* given = item.is_string() ? nullptr : item.children[0];
  const auto kind = static_cast<Kind>(
      given == nullptr ? item.choice(names) : std::ranges::find(names, given->key) - names.begin());
  if (kind == Kind::kXavier) {
    return {kind, given != nullptr && given->is_number() ? given->value : 1};
  }
  if (given == nullptr) {
    if (kind == Kind::kNormal || kind == Kind::kUniform) return {kind, 0, 1};
    item.fail(R"(this fill needs numbers, as in {"constant": 1} or {"integers": [0, 9]}.)");
  }
  const std::vector<const Item*> numbers = given->one_or_many();
  if (kind == Kind::kConstant && numbers.size() == 1) return {kind, read_element(*numbers[0])};
  if (kind == Kind::kConstant) given->fail_expecting("one number");
  if (numbers.size() != 2)
    given->fail_expecting(kind == Kind::kNormal ? "[mean, std]" : "[low, high]");
  if (kind == Kind::kIntegers) {
    for (const Item* number : numbers) number->integer(-(int64_t{1} << 52), int64_t{1} << 52);
  }
  const Fill fill{kind, numbers[0]->number(), numbers[1]->number()};
  if (fill.second < (kind == Kind::kNormal ? 0 : fill.first)) {
    given->fail(kind == Kind::kNormal ? "the deviation cannot be negative." : "low is above high.");
  }
  return fill;
}

std::optional<Strided> read_strided(const Item& item, const std::optional<Shape>& shape) {
  constexpr int64_t kLongestSpan = int64_t{1} << 32;
  const Item* strides = item.find("strides");
  const Item* offset = item.find("storage_offset");
  if (strides == nullptr) {
    if (offset != nullptr) offset->fail_at_key("this goes with \"strides\".");
    return std::nullopt;
  }
  if (item.find("layout") != nullptr) strides->fail_at_key("give only one of layout, strides.");
  if (!shape || strides->array().size() != shape->size())
    strides->fail("this needs a \"shape\", and one stride for each of its axes.");
  Strided strided{*shape, {}, offset != nullptr ? offset->integer(0, kMaxElements) : 0};
  double span = 0;
  for (const Item* each : strides->array()) {
    const auto size = static_cast<double>((*shape)[strided.strides.size()]);
    span +=
        size * static_cast<double>(strided.strides.emplace_back(each->integer(0, kMaxElements)));
  }
  if (span > kLongestSpan)
    strides->fail(cat("this is past the limit of ", kLongestSpan, " elements from first to last."));
  return strided;
}

// Gives a complex tensor's shape its axis for the two parts.
TensorEntry with_parts(TensorEntry entry, bool is_complex) {
  entry.is_complex = is_complex;
  if (!is_complex || !entry.shape) return entry;
  entry.shape = held_shape(*entry.shape, true);
  entry.source.dimensions.emplace_back();
  return entry;
}

}  // namespace

DType read_dtype(const Item& item) {
  const std::optional<DType> dtype = parse_real_dtype(item.string());
  if (!dtype)
    item.fail(cat("unknown dtype \"", item.text, "\". ", suggestion(item.text, dtype_names())));
  return *dtype;
}

bool names_complex_dtype(const Item& item) {
  return parse_complex_dtype(item.string()).has_value();
}

int64_t TensorReader::dimension(const std::string& name, const Item& user) {
  const auto found = draft_.dimensions.find(name);
  if (found == draft_.dimensions.end()) {
    user.fail(
        cat("the dimension \"", name, "\" has no size. Give it one in \"dims\" or \"sweep\"."));
  }
  used_.insert(name);
  return found->second->integer(0, kMaxElements);
}

TensorEntry TensorReader::read_shape(const Item& item) {
  Shape shape;
  std::vector<std::string> names;
  for (const Item* size : item.array()) {
    shape.push_back(size->is_string() ? dimension(size->text, *size)
                                      : size->integer(0, kMaxElements));
    names.push_back(size->is_string() ? size->text : "");
  }
  element_count(shape);
  return {.shape = shape, .source = {.dimensions = names}};
}

const NpyArray& TensorReader::read_from_file(const Item& item, DType dtype) {
  const Item* name = item.find("tensor");
  const Item* bits = item.find("bits");
  const bool as_bits = bits != nullptr && (bits->is_string() || bits->flag());
  const TensorInFile key{draft_.file.parent_path() / path_from_text(item.at("file").string()),
                         name != nullptr ? name->string() : item.key, name != nullptr,
                         as_bits && bits->is_string() ? read_dtype(*bits) : dtype, as_bits};
  files_.push_back(key.file);
  auto& known = draft_.files->tensors;
  if (!known.contains(key)) known.emplace(key, read_tensor_file(key));
  const NpyArray& array = known.at(key);
  // NumPy has no bf16 or fp8, so people save their bits. As bits, smaller integers would all be
  // next to zero.
  const double plain = array.integer_bytes == 2 ? 256 : 4;
  if (bits == nullptr && is_float(dtype) && array.integer_bytes <= 2 &&
      array.integer_bytes == static_cast<size_t>(byte_size(dtype)) &&
      count_if([plain](double x) { return std::abs(x) > plain; }, array.values) > 0) {
    item.at("file").fail(cat("this holds ", 8 * array.integer_bytes,
                             "-bit integers. If they are the bits of ", dtype_name(dtype),
                             R"( values, add "bits": ")", dtype_name(dtype),
                             R"("; if they are numbers, "bits": false.)"));
  }
  return array;
}

TensorEntry TensorReader::read(const Item& item, DType usual, bool is_usually_complex,
                               bool may_copy) try {
  if (item.is_array()) return with_parts(read_shape(item), is_usually_complex);
  if (!item.is_object()) item.fail_expecting("a shape such as [8, 4], or an object");
  std::vector<std::string> origins{"fill", "values", "file"};
  if (may_copy) origins.emplace_back("from");
  std::vector<std::string> keys = origins;
  keys.insert(keys.end(),
              {"shape", "dtype", "layout", "tensor", "bits", "strides", "storage_offset"});
  if (std::ranges::count_if(item.members(keys),
                            [&](const Item* each) { return contains(origins, each->key); }) > 1) {
    item.fail(cat("give only one of ", join(origins), "."));
  }
  TensorEntry entry = item.find("shape") != nullptr ? read_shape(item.at("shape")) : TensorEntry{};
  Source& source = entry.source;
  const Item* dtype = item.find("dtype");
  if (dtype != nullptr) entry.dtype = read_dtype(*dtype);
  bool is_complex = dtype != nullptr ? names_complex_dtype(*dtype) : is_usually_complex;
  if (const Item* layout = item.find("layout")) {
    source.layout = static_cast<Layout>(layout->choice(layout_names()));
  }
  if (const Item* fill = item.find("fill")) source.fill = read_fill(*fill);
  if (const Item* from = item.find("from")) source.from = from->string();
  if (const Item* values = item.find("values")) source.given = read_values(*values);
  for (const char* key : {"tensor", "bits"}) {
    if (item.find(key) != nullptr && item.find("file") == nullptr)
      item.at(key).fail_at_key("this goes with \"file\".");
  }
  if (item.find("file") != nullptr) {
    const NpyArray& array = read_from_file(item, entry.dtype.value_or(usual));
    source.given = array.values;
    // Floats are rounded to the case's dtype, but labels and masks stay what they are.
    const bool is_discrete = array.dtype && !is_float(*array.dtype);
    if (!entry.dtype && is_discrete && !may_copy) entry.dtype = array.dtype;
    if (array.is_complex && dtype != nullptr && !is_complex)
      dtype->fail(R"(the file holds complex numbers, so this must be "c64" or "c128".)");
    is_complex = array.is_complex || (is_complex && (dtype != nullptr || !is_discrete));
    if (is_complex && !array.is_complex) {
      const Shape& shape = array.values.shape();
      source.given = padded(array.values.reshaped(joined(shape, {1})), {std::ssize(shape), 0, 1, 1},
                            held_shape(shape, true));
    }
  }
  entry = with_parts(std::move(entry), is_complex);
  if (source.given) {
    const Shape shape = entry.shape.value_or(source.given.shape());
    const bool is_flat = source.given.shape().size() == 1 || source.given.size() == 0;
    if (shape != source.given.shape() &&
        (!is_flat || element_count(shape) != source.given.size())) {
      item.at("shape").fail(
          cat("the values have the shape ", shape_text(source.given.shape()), "."));
    }
    source.given = source.given.reshaped(shape);
    entry.shape = shape;
  }
  source.strided = read_strided(
      item, entry.shape ? std::optional(owners_shape(*entry.shape, is_complex)) : std::nullopt);
  if (source.strided) source.strided = source.strided->held(is_complex);
  return entry;
} catch (const SpecError&) {
  throw;
} catch (const Error& error) {
  item.fail(cat(error.what(), "."));
}

void check_range(const Item& item, const Source& source, DType dtype) {
  const auto check = [&](double x, bool must_be_whole) {
    bool fits = !std::isfinite(x) || std::isfinite(round_to(format_of(dtype), x));
    if (std::isinf(x) && !format_of(dtype).has_infinity) fits = false;
    if (is_code_float(dtype)) {
      const Format& format = format_of(dtype);
      fits = std::isnan(x) ? format.has_nan
                           : std::abs(x) <= format.largest && (x >= 0 || !is_unsigned(dtype));
    }
    if (!is_float(dtype)) {
      const auto [least, most] = range_of(dtype == DType::kBool ? DType::kI64 : dtype);
      fits = x >= least && x <= most && (!must_be_whole || x == std::trunc(x));
    }
    if (!fits) item.fail(cat(dtype_name(dtype), " cannot hold the value ", number_text(x), "."));
  };
  if (source.given) for_each([&](double x) { check(x, true); }, source.given);
  if (!source.fill) return;
  const Fill& fill = *source.fill;
  const bool is_normal = fill.kind == Fill::Kind::kNormal;
  check(fill.first, fill.kind == Fill::Kind::kConstant);
  if (is_normal || fill.kind == Fill::Kind::kUniform || fill.kind == Fill::Kind::kIntegers) {
    check(fill.second, false);
  }
}

}  // namespace opcheck
