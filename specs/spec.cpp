// A spec's outer structure: files, defaults, sweeps and ids.
#include "specs/spec.h"

#include <set>

#include "ops/library/library.h"
#include "ops/support/text.h"
#include "specs/front_ends.h"
#include "specs/reading.h"

namespace opcheck {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kMaxFileBytes = uintmax_t{64} << 20;
constexpr size_t kMaxCases = 1'000'000;

// The keys whose members are merged, not replaced.
Members* merged_members(Draft& draft, const std::string& key) {
  if (key == "attrs") return &draft.attributes;
  if (key == "dims") return &draft.dimensions;
  return key == "constraints" ? &draft.constraints : nullptr;
}

void set_key(Draft& draft, const std::string& key, const Item& value) {
  if (Members* members = merged_members(draft, key)) {
    for (const Item* member : value.members()) (*members)[member->key] = member;
  } else {
    draft.keys[key] = &value;
  }
}

// The case's own sweeps, after those of the defaults that it does not settle itself.
std::vector<const Item*> sweeps_of(const Item& item, const Item* defaults, const Item& forced) {
  const auto settles = [&](const std::string& name) {
    return item.find(name) != nullptr ||
           std::ranges::any_of(std::array{"sweep", "attrs", "dims"}, [&](const char* group) {
             return item.find(group) != nullptr && item.at(group).find(name) != nullptr;
           });
  };
  std::vector<const Item*> sweeps;
  for (const Item* owner : {defaults, &item}) {
    if (owner == nullptr || owner->find("sweep") == nullptr) continue;
    for (const Item* sweep : owner->at("sweep").members()) {
      if (sweep->array().empty()) sweep->fail("an empty list leaves no case to run.");
      if (forced.find(sweep->key) != nullptr) continue;
      if (owner == &item || !settles(sweep->key)) sweeps.push_back(sweep);
    }
  }
  return sweeps;
}

size_t combination_count(const std::vector<const Item*>& sweeps) {
  size_t count = 1;
  for (const Item* sweep : sweeps) {
    count *= sweep->children.size();
    if (count > kMaxCases) {
      sweep->parent->fail(cat("this is past the sweep limit of ", kMaxCases, " cases."));
    }
  }
  return count;
}

void choose_op(Draft& draft, const OpDefinitions& definitions) {
  if (!draft.keys.contains("op")) draft.item->fail("\"op\" is missing.");
  const Item& name = *draft.keys["op"];
  draft.op = find_op(name.string(), definitions.ops);
  for (size_t i = 0; i < definitions.ops.size(); ++i) {
    if (definitions.item->children[i]->key == name.text) draft.op = definitions.ops[i];
  }
  if (!draft.op) draft.op = find_op(lower_case(name.text));
  if (!draft.op) {
    name.fail(
        cat("unknown op \"", name.text, "\". ", suggestion(name.text, op_names(definitions.ops))));
  }
}

// A swept name is an attribute, else a key of the case, else a dimension.
Draft swept(Draft draft, const std::vector<const Item*>& sweeps, size_t combination,
            const OpDefinitions& definitions) {
  std::vector<const Item*> values(sweeps.size());
  for (size_t i = sweeps.size(); i-- > 0; combination /= sweeps[i]->children.size()) {
    values[i] = sweeps[i]->children[combination % sweeps[i]->children.size()];
    if (sweeps[i]->key == "op") draft.keys["op"] = values[i];
  }
  choose_op(draft, definitions);
  for (const Item* value : values) {
    const std::string& name = value->parent->key;
    if (draft.op->find_attribute(name) != nullptr) {
      draft.attributes[name] = value;
    } else if (name == "sweep") {
      value->parent->fail_at_key("a sweep cannot hold sweeps.");
    } else if (contains(case_keys(), name)) {
      set_key(draft, name, *value);
    } else {
      draft.dimensions[name] = value;
    }
    draft.swept.push_back(cat(name, "=", value->is_string() ? value->text : json_text(*value)));
  }
  return draft;
}

void check_version(const Item& root) {
  const Item* version = root.find("version");
  if (version != nullptr && version->number() != 1) {
    version->fail(
        cat("this opcheck reads specs of version 1, not ", number_text(version->value), "."));
  }
}

// Cases with no name are told apart by a count: matmul, matmul#2, ...
class Labels {
 public:
  explicit Labels(const std::vector<const Item*>& cases) {
    for (const Item* item : cases) {
      if (const Item* name = item->find("name")) names_.insert(name->string());
    }
  }

  // The label holds the swept values already.
  void assign(Case& c, const Item& item) {
    std::string& name = chosen_[{&item, c.name}];
    const bool named = item.find("name") != nullptr;
    if (named) name = c.name;
    while (name.empty()) {
      const int count = ++counts_[c.name];
      const std::string candidate = count == 1 ? c.name : cat(c.name, "#", count);
      if (names_.insert(candidate).second) name = candidate;
    }
    c.id = c.label = name + c.label;
    if (!labels_.insert(c.label).second) {
      (named ? item.at("name") : item)
          .fail(cat("two cases have the id \"", c.label,
                    "\". Give each a name of its own, and sweep each value once."));
    }
  }

 private:
  std::set<std::string> names_;
  std::set<std::string> labels_;
  std::map<std::string, int> counts_;
  std::map<std::pair<const Item*, std::string>, std::string> chosen_;
};

std::vector<fs::path> spec_files(const fs::path& path, const SpecSink& sink) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return {path};
  std::vector<fs::path> files;
  std::set<fs::path> visited;
  const std::function<void(const fs::path&)> visit = [&](const fs::path& folder) {
    if (!visited.insert(fs::canonical(folder)).second) return;
    for (const fs::path& entry : std::set<fs::path>(fs::directory_iterator(folder), {})) {
      const std::string name = lower_case(entry.filename().string());
      if (name.starts_with('.') || name.ends_with(".schema.json")) continue;
      if (fs::is_directory(entry, ignored)) {
        visit(entry);
      } else if (name.ends_with(".json")) {
        files.push_back(entry);
      } else if (!fs::exists(entry, ignored)) {
        sink.take_gap(cat("the link ", entry.string(), " leads nowhere"));
      }
    }
  };
  visit(path);
  return files;
}

std::string forced_keys(const ReadOptions& options, bool is_complex) {
  std::vector<std::string> keys;
  if (options.order) keys.push_back(cat("\"order\": ", *options.order));
  if (options.dtype) {
    const DType dtype = is_complex ? complex_parts(*options.dtype) : *options.dtype;
    keys.push_back(cat(R"("dtype": ")", dtype_name(dtype, is_complex), "\""));
  }
  return cat("{", join(keys), "}");
}

void parse_cases(std::string text, const fs::path& file, const ReadOptions& options,
                 const std::function<void(Case)>& take,
                 Document::Places places = Document::Places::kLines) {
  const Document document(std::move(text), file.string(), places);
  const Item& root = document.root();
  if (root.is_object() && root.find("summary") != nullptr) {
    root.fail("this is a report, not a spec. Keep reports outside the folders that you run.");
  }
  check_version(root);
  root.members({"$schema", "version", "ops", "defaults", "cases"});
  const OpDefinitions definitions =
      read_ops(root.find("ops"), file.parent_path(), options.references.get());
  const Document forced(forced_keys(options, false), "the command line");
  const Document forced_on_complex(forced_keys(options, true), "the command line");
  const Item* defaults = root.find("defaults");
  const std::vector<const Item*>& items = root.at("cases").array();
  size_t total = 0;
  for (const Item* item : items) {
    total += combination_count(sweeps_of(*item, defaults, forced.root()));
    if (total > kMaxCases)
      item->fail(cat("this is past the sweep limit of ", kMaxCases, " cases."));
  }

  Labels labels(items);
  FileCache files{fs::absolute(file).parent_path().lexically_normal()};
  for (const Item* item : items) {
    Draft base{.item = item,
               .file = file,
               .files = &files,
               .sources = &options.sources,
               .order_is_forced = options.order.has_value()};
    const Item* dtype = item->is_object() ? item->find("dtype") : nullptr;
    if (dtype == nullptr && defaults != nullptr && defaults->is_object())
      dtype = defaults->find("dtype");
    const bool is_complex = dtype != nullptr && parse_complex_dtype(dtype->text).has_value();
    for (const Item* owner : {defaults, item, &(is_complex ? forced_on_complex : forced).root()}) {
      if (owner == nullptr) continue;
      for (const Item* member : owner->members(case_keys())) {
        if (member->key != "sweep") set_key(base, member->key, *member);
      }
    }
    const std::vector<const Item*> sweeps = sweeps_of(*item, defaults, forced.root());
    for (size_t i = 0, count = combination_count(sweeps); i < count; ++i) {
      Case c = read_case(swept(base, sweeps, i, definitions), definitions);
      labels.assign(c, *item);
      c.references = options.references;
      take(std::move(c));
    }
  }
}

// A problem as KernelBench writes them.
std::string spec_of_problem(const fs::path& file) {
  const std::string reference = cat("torch:", path_text(file.filename()), ":Model");
  return cat(R"({"ops": {"Model": {"reference": )", attribute_json_text(reference),
             R"(}}, "cases": [{"op": "Model", "order": 0, "name": )",
             attribute_json_text(file.stem().string()), "}]}");
}

}  // namespace

const std::vector<std::string>& case_keys() {
  static const std::vector<std::string> keys{"name",           "op",
                                             "inputs",         "dims",
                                             "constraints",    "attrs",
                                             "dtype",          "out_dtype",
                                             "sweep",          "order",
                                             "no_grad",        "cotangents",
                                             "expect",         "tolerance",
                                             "precision",      "finite_difference",
                                             "layouts",        "same_bits",
                                             "mode",           "impl",
                                             "flags",          "device",
                                             "stream",         "seed",
                                             "known_failure",  "may_overwrite",
                                             "accumulates",    "saved",
                                             "vary",           "forward_mode",
                                             "nan_rows",       "nan_unread",
                                             "special_values", "thresholds",
                                             "exhaustive",     "reads_past",
                                             "fixed"};
  return keys;
}

std::vector<Case> parse_spec(const std::string& text, const fs::path& file,
                             const ReadOptions& options) {
  std::vector<Case> cases;
  parse_cases(text, file, options, [&](Case c) { cases.push_back(std::move(c)); });
  return cases;
}

void read_specs(const std::vector<fs::path>& paths, const ReadOptions& options,
                const SpecSink& sink) {
  std::set<std::string> ids;
  std::map<fs::path, bool> has_cases;
  const auto read = [&](const fs::path& file, bool& found) {
    std::error_code failed;
    if (const uintmax_t size = fs::file_size(file, failed); !failed && size > kMaxFileBytes) {
      throw Error(cat(file.string(), " is past the file size limit of ", kMaxFileBytes >> 20,
                      " MiB. Keep large tensors in .npy files."));
    }
    const auto take = [&](Case c) {
      while (!ids.insert(c.id).second) c.id = cat(file.string(), ":", c.id);
      found = true;
      sink.take_case(std::move(c));
    };
    std::string text = read_file(file);
    sink.take_file(file, text);
    using enum Document::Places;
    if (options.is_from_front_end)
      return parse_cases(with_inferred_op(text), file, options, take, kKeywords);
    if (!options.changes.empty())
      return parse_cases(changed_spec(std::move(text), file.string(), options.changes), file,
                         options, take, kKeys);
    if (file.extension() == ".py")
      return parse_cases(spec_of_problem(file), file, options, take, kKeys);
    parse_cases(std::move(text), file, options, take);
  };
  for (const fs::path& path : paths) {
    bool found = false;
    for (const fs::path& file : spec_files(path, sink)) {
      std::error_code ignored;
      const fs::path folder = fs::weakly_canonical(fs::absolute(file).parent_path(), ignored);
      const auto [known, is_new] = has_cases.try_emplace(folder / file.filename());
      if (is_new) read(file, known->second);
      found = found || known->second;
    }
    if (!found) sink.take_gap(path.string() + " holds no case");
  }
}

std::vector<Case> read_specs(const std::vector<fs::path>& paths, const ReadOptions& options) {
  std::vector<Case> cases;
  read_specs(paths, options,
             {[&](Case c) { cases.push_back(std::move(c)); },
              [](const fs::path&, const std::string&) {}, [](const std::string&) {}});
  return cases;
}

}  // namespace opcheck
