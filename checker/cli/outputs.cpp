#include "checker/cli/outputs.h"

#include <unistd.h>

#include "checker/checks/failure_data.h"
#include "ops/support/text.h"
#include "reports/formats.h"

namespace opcheck {
namespace {

namespace fs = std::filesystem;

std::string rendered(const std::string& format, const Report& report, const Verdict& verdict) {
  if (format == "json") return json_report(report);
  if (format == "html") return html_report(report, verdict);
  return format == "junit" ? junit_report(report, verdict) : markdown_report(report, verdict);
}

bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return fs::equivalent(a, b, ignored);
}

// The format of a report of ours, "spec", "source or data file", or nothing.
std::string kind_of(const fs::path& file) {
  constexpr std::array kSources{".c",   ".cc",  ".cpp",         ".cxx", ".cu", ".h",
                                ".hpp", ".cuh", ".py",          ".so",  ".a",  ".o",
                                ".npy", ".npz", ".safetensors", ".onnx"};
  std::error_code ignored;
  if (!fs::is_regular_file(file, ignored) || access(file.c_str(), R_OK) != 0) return "";
  if (contains(kSources, lower_case(file.extension().string()))) return "source or data file";
  std::string text = read_file(file);
  std::erase(text, '\0');  // of UTF-16
  const auto has = [&](std::string_view part) { return text.find(part) != std::string::npos; };
  if (text.starts_with("### opcheck: ")) return "markdown";
  if (text.starts_with("<!doctype")) return has("<title>opcheck report") ? "html" : "";
  if (text.starts_with("<?xml")) return has("<testsuites name=\"opcheck\"") ? "junit" : "";
  const size_t first = text.find_first_not_of(" \t\r\n\xEF\xBB\xBF\xFE\xFF");
  if (first == std::string::npos || (text[first] != '{' && text[first] != '/')) return "";
  if (has("\"summary\"") && has("\"inconclusive\"") && has("\"passed\"")) return "json";
  return has("\"cases\"") || has("\"op\"") || has("\"ops\"") ? "spec" : "";
}

bool is_operand(const Options& options, const fs::path& file) {
  return std::ranges::any_of(options.operands,
                             [&](const std::string& each) { return is_same_file(file, each); });
}

// The shards that a JSON report holds, if some of its run are missing. None if it is unreadable.
std::vector<Shard> shards_of_part(const std::string& file) try {
  const std::vector<Shard> shards = read_report(file).shards;
  return !shards.empty() && std::ssize(shards) < shards[0].count ? shards : std::vector<Shard>{};
} catch (const Error&) {
  return {};
}

void require_writable_folder(const std::string& what, const fs::path& folder) {
  std::error_code ignored;
  fs::path nearest = fs::absolute(folder);
  while (!fs::exists(fs::symlink_status(nearest, ignored)) && nearest.has_relative_path())
    nearest = nearest.parent_path();
  // Only a try tells: by its permissions, root may write anywhere.
  std::string probe = nearest / ".opcheck-XXXXXX";
  if (mkdtemp(probe.data()) == nullptr)
    throw Error(cat("cannot write ", what, ": ", nearest.string(), " is not a writable folder."));
  fs::remove(probe, ignored);
}

void require_safe_reports(const Options& options, const std::set<fs::path>& inputs) {
  std::map<fs::path, std::string> formats;
  for (const auto& [format, file] : options.files) {
    std::error_code ignored;
    if (file.empty() || file.ends_with('/') || fs::is_directory(file, ignored))
      throw Error(cat("--", format, " needs a file, but \"", file, "\" is a folder."));
    if (fs::exists(file, ignored) && !fs::is_regular_file(file, ignored)) continue;
    const fs::path whole = fs::weakly_canonical(fs::absolute(file), ignored);
    require_writable_folder(file, whole.parent_path());
    if (const auto [other, is_new] = formats.emplace(whole, format); !is_new)
      throw Error(cat("--", other->second, " and --", format, " both name ", file, "."));
    std::string kind = kind_of(file);
    if (kind == "json" && format != "json") kind = "JSON report";
    if (contains(std::array{"json", "html", "junit", "markdown"}, kind)) kind.clear();
    if (kind.empty() &&
        std::ranges::any_of(inputs, [&](const fs::path& x) { return is_same_file(whole, x); }))
      kind = "input";
    if (!kind.empty()) {
      throw Error(cat("--", format, " would overwrite the ", kind, " ", file,
                      ". It takes the name of the report to write."));
    }
  }
  for (const auto& [file, format] : formats) {
    std::error_code failed;
    fs::create_directories(file.parent_path(), failed);
    if (failed) throw Error(cat("cannot write ", file.string(), ": ", failed.message(), "."));
  }
}

// Each failure gets an entry in `folder`, named after its id.
void require_safe_dump(const fs::path& folder, const Plan& plan) {
  require_writable_folder(folder, folder);
  std::error_code ignored;
  const fs::path whole = fs::weakly_canonical(fs::absolute(folder), ignored);
  std::map<fs::path, fs::path> held;
  for (const fs::path& input : plan.inputs) {
    const fs::path inside = fs::weakly_canonical(input, ignored).lexically_relative(whole);
    if (!inside.empty() && *inside.begin() != "..") held[*inside.begin()] = input;
  }
  for (size_t i = 0; i < plan.ids.size() && !held.empty(); ++i) {
    const auto found = held.find(file_name_for(plan.ids[i]));
    if (found == held.end()) continue;
    throw Error(cat("--dump ", folder.string(), " would overwrite the input ",
                    found->second.string(), ". Name another folder."));
  }
}

}  // namespace

Report read_report(const std::string& file) {
  const std::string text = read_file(file);
  try {
    return parse_report(text);
  } catch (const std::runtime_error& error) {
    throw Error(cat(file, " is not a JSON report of opcheck: ", error.what(), "."));
  }
}

void retire_reports(const Options& options) {
  for (const auto& [format, file] : options.files) {
    try {
      if (options.operands.empty() || kind_of(file) != format || is_operand(options, file))
        continue;
      if (options.command == "report" && format == "json" && !shards_of_part(file).empty())
        continue;
      // A baseline keeps its cases.
      Report report = is_same_file(file, options.baseline)
                          ? read_report(file)
                          : Report{{.program_version = OPCHECK_VERSION}};
      report.interrupted = "it gave no results";
      write_file(file, rendered(format, report, judge(report, {})));
    } catch (const Error&) {
      continue;  // require_safe_outputs says what is wrong with the path
    }
  }
}

void require_safe_outputs(const Options& options, const Plan& plan) {
  require_safe_reports(options, plan.inputs);
  if (!options.dump.empty()) require_safe_dump(options.dump, plan);
  if (options.found_given) require_writable_folder(options.hunt.folder, options.hunt.folder);
}

void require_safe_outputs(const Options& options, const Report& merged) {
  require_safe_reports(options, {});
  if (!options.files.contains("json") || merged.shards.empty()) return;
  const std::string& file = options.files.at("json");
  for (const Shard& shard : kind_of(file) == "json" ? shards_of_part(file) : std::vector<Shard>{}) {
    if (shard.plan == merged.shards[0].plan &&
        std::ranges::count(merged.shards, shard.index, &Shard::index) == 0) {
      throw Error(cat("--json would overwrite ", file, ", which holds shard ", shard.index, "/",
                      shard.count, " of this run. It takes the name of the report to write."));
    }
  }
}

std::vector<std::string> write_reports(const Options& options, const Report& report,
                                       const Verdict& verdict) {
  std::vector<std::string> failures;
  for (const auto& [format, file] : options.files) {
    try {
      write_file(file, rendered(format, report, verdict));
    } catch (const Error& error) {
      failures.emplace_back(error.what());
    }
  }
  return failures;
}

}  // namespace opcheck
