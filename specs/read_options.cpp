// The keys that say how a case is judged and run.
#include "ops/support/text.h"
#include "specs/reading.h"

namespace opcheck {
namespace {

using ResultNames = std::function<std::vector<std::string>()>;

// Refuses a key that is neither one of `keys` nor a result's name.
void require_result(const Item& item, std::vector<std::string> keys, const ResultNames& results) {
  const std::vector<std::string> names = results();
  if (contains(names, item.key)) return;
  std::erase_if(keys, [&](const std::string& key) { return contains(names, key); });
  keys.insert(keys.end(), names.begin(), names.end());
  item.fail_at_key(cat("unknown key \"", item.key, "\". ", suggestion(item.key, keys)));
}

void read_tolerance(const Item& item, const ResultNames& results, Case& c) {
  const std::vector<std::string> keys{"atol", "rtol", "ulp"};
  const auto set = [](Tolerance& tolerance, const Item& bound) {
    if (bound.number() < 0) bound.fail("a tolerance cannot be negative.");
    if (bound.key == "atol") tolerance.absolute = bound.value;
    if (bound.key == "rtol") tolerance.relative = bound.value;
    if (bound.key == "ulp") tolerance.ulps = bound.value;
  };
  for (const Item* each : item.members()) {
    if (contains(keys, each->key)) {
      set(c.tolerance[""], *each);
      continue;
    }
    const std::optional<DType> dtype = parse_real_dtype(each->key);
    if (!dtype) require_result(*each, keys, results);
    Tolerance& tolerance = c.tolerance[dtype ? dtype_name(*dtype) : each->key];
    for (const Item* bound : each->members(keys)) set(tolerance, *bound);
  }
}

Format read_format(const Item& item) {
  const std::optional<Format> format = parse_format(item.string());
  if (!format) {
    item.fail(
        cat("unknown format \"", item.text, "\". ",
            suggestion(item.text, {"f64", "f32", "tf32", "f16", "bf16", "f8e4m3fn", "f8e5m2"})));
  }
  return *format;
}

void read_allowance(const Item& item, Allowances& allowed) {
  if (item.key == "accumulate") allowed.accumulate = read_format(item);
  if (item.key == "multiply") allowed.multiply = read_format(item);
  if (item.key == "intermediate") allowed.intermediate = read_format(item);
  if (item.key == "flush") allowed.flush = item.flag();
  if (item.key == "logsumexp") allowed.logsumexp = item.flag();
  if (item.key == "absolute_sigmoids") allowed.absolute_sigmoids = item.flag();
  if (item.key == "promote_every") allowed.promote_every = item.integer(1, kMaxElements);
  if (item.key == "functions") allowed.fast_functions = item.choice({"accurate", "fast"}) == 1;
  if (item.key == "rounding") {
    allowed.rounding = static_cast<Rounding>(item.choice({"nearest", "truncate_sums", "truncate"}));
  }
}

void read_precision(const Item& item, const ResultNames& results, const Graph& graph, Case& c) {
  const std::vector<std::string> keys{"accumulate", "multiply",      "intermediate",
                                      "rounding",   "flush",         "functions",
                                      "logsumexp",  "promote_every", "absolute_sigmoids"};
  Allowances& all = c.precision[""];
  for (const Item* each : item.members()) read_allowance(*each, all);
  for (const Item* each : item.members()) {
    if (contains(keys, each->key)) continue;
    if (contains(graph.step_names(), each->key) && !contains(results(), each->key)) {
      for (const Item* allowance :
           each->members({"accumulate", "multiply", "intermediate", "functions"}))
        read_allowance(*allowance, c.step_precision[each->key]);
      continue;
    }
    std::vector<std::string> known = keys;
    if (!graph.has_step_dtypes)
      known.insert(known.end(), graph.step_names().begin(), graph.step_names().end());
    require_result(*each, known, results);
    Allowances& own = c.precision[each->key] = all;
    for (const Item* allowance : each->members(keys)) read_allowance(*allowance, own);
  }
}

DifferenceOptions read_differences(const Item& item) {
  item.members({"eps", "mode"});
  DifferenceOptions options{.stated = true};
  if (const Item* step = item.find("eps")) {
    if (step->number() <= 0) step->fail("the step must be positive.");
    options.step = step->value;
  }
  if (const Item* mode = item.find("mode"))
    options.full = mode->choice({"directional", "full"}) == 1;
  return options;
}

template <class Enum>
std::vector<Enum> read_set(const Item* item, const std::vector<std::string>& names) {
  std::vector<Enum> chosen;
  for (const Item* each : item != nullptr ? item->one_or_many() : std::vector<const Item*>{}) {
    const auto value = static_cast<Enum>(each->choice(names));
    if (!contains(chosen, value)) chosen.push_back(value);
  }
  return chosen;
}

void read_same_bits(const Draft& draft, Case& c) {
  c.same_bits = read_set<SameBits>(draft["same_bits"], {"repeat", "layout", "transpose", "batch"});
  const auto turns = [](const InputDeclaration& input) { return !input.transposed_by.empty(); };
  if (contains(c.same_bits, SameBits::kTranspose) &&
      std::ranges::none_of(draft.op->inputs, turns)) {
    draft["same_bits"]->fail(cat(draft.op->name, " has no flag that transposes an input."));
  }
}

void read_exhaustive(const Item& item, Case& c) {
  c.exhaustive = item.flag();
  const std::vector<InputSignature>& inputs = c.signature.inputs;
  if (c.exhaustive &&
      (inputs.size() != 1 || bit_size(inputs[0].dtype) > 32 || inputs[0].is_complex))
    item.fail("this is for an op with one input of up to 32 bits.");
}

void read_implementations(const Item& item, const Draft& draft, Case& c) {
  if (item.one_or_many().empty()) item.fail("an empty list leaves nothing to run.");
  for (const Item* each : item.one_or_many()) {
    const std::string& text = each->string();
    try {
      auto& known = draft.files->implementations;
      if (!known.contains(text)) known[text] = parse_implementation(text, draft.file.parent_path());
      c.implementations.push_back(known.at(text));
    } catch (const Error& error) {
      each->fail(error.what());
    }
  }
}

// A list of flags, or one string of them.
std::vector<std::string> read_flags(const Item& item) {
  if (item.is_string()) return split(item.text);
  return collect(item.array(), [](const Item* each) { return path_from_text(each->string()); });
}

uint64_t read_seed(const Item& item) {
  // A double would lose the low digits of a large seed.
  if (item.is_number() && !item.text.empty() && item.value >= 0) return std::stoull(item.text);
  return item.integer(0, int64_t{1} << 53);
}

}  // namespace

void read_options(const Draft& draft, const ResultNames& results, const Graph& graph, Case& c) {
  if (const Item* item = draft["forward_mode"]) c.forward_mode = item->flag();
  for (const auto& [key, flag] : kFurtherChecks) {
    if (const Item* item = draft[key]) c.*flag = item->flag();
  }
  if (const Item* item = draft["exhaustive"]) read_exhaustive(*item, c);
  if (const Item* item = draft["order"]) c.order = item->integer(0, kMaxOrder);
  if (const Item* item = draft["tolerance"]) read_tolerance(*item, results, c);
  if (const Item* item = draft["precision"]) read_precision(*item, results, graph, c);
  if (const Item* item = draft["finite_difference"]) c.finite_difference = read_differences(*item);
  c.layouts = read_set<Layout>(draft["layouts"], layout_names());
  read_same_bits(draft, c);
  if (const Item* item = draft["mode"])
    c.mode = static_cast<Mode>(item->choice({"fused", "eager"}));
  c.mode_stated = draft["mode"] != nullptr;
  if (const Item* item = draft["impl"]) read_implementations(*item, draft, c);
  if (const Item* item = draft["flags"]) c.flags = read_flags(*item);
  if (const Item* item = draft["device"])
    c.device = static_cast<Device>(item->choice(device_names()));
  if (const Item* item = draft["stream"])
    c.stream = static_cast<Stream>(item->choice({"given", "default"}));
  if (const Item* item = draft["seed"]) c.seed = read_seed(*item);
  if (const Item* item = draft["known_failure"]) {
    if (item->string().empty()) item->fail("say why this case is known to fail.");
    c.known_failure = item->text;
  }
}

}  // namespace opcheck
