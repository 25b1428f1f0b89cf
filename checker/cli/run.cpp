// run, hunt and report.
#include <unistd.h>

#include <fstream>
#include <iostream>

#include "checker/checks/verify.h"
#include "checker/cli/commands.h"
#include "ops/support/text.h"
#include "reports/formats.h"
#include "reports/terminal.h"
#include "reports/wording.h"
#include "specs/spec.h"

namespace opcheck {
namespace {

namespace fs = std::filesystem;

Report read_report(const std::string& file) {
  const std::string text = read_file(file);
  try {
    return parse_report(text);
  } catch (const std::runtime_error& error) {
    throw Error(cat(file, " is not a JSON report of opcheck: ", error.what(), "."));
  }
}

std::string hardware() {
  std::ifstream info("/proc/cpuinfo");
  std::string name = "unknown processor";
  for (std::string line; std::getline(info, line) && name.starts_with("unknown");) {
    if (line.starts_with("model name")) name = line.substr(line.find(':') + 2);
  }
  name = cat(name, ", ", counted(processor_count(), "core"));
  std::error_code ignored;
  for (const auto& gpu : fs::directory_iterator("/proc/driver/nvidia/gpus", ignored)) {
    std::string model;
    std::getline(std::ifstream(gpu.path() / "information").ignore(32, ':') >> std::ws, model);
    name += ", " + model;
  }
  return name;
}

Terminal make_terminal(const Options& options) {
  const bool interactive = isatty(STDOUT_FILENO) != 0 && environment("TERM") != "dumb";
  return {std::cout,
          {interactive, interactive && environment("NO_COLOR").empty(), options.verbose}};
}

// Better to hear of it before a long run than after.
void require_writable(const Options& options) {
  for (const auto& [format, file] : options.files) {
    const fs::path folder = fs::absolute(file.empty() ? "." : file).parent_path();
    std::error_code ignored;
    fs::create_directories(folder, ignored);
    if (file.empty() || fs::is_directory(file, ignored))
      throw Error(cat("--", format, " needs a file, but \"", file, "\" is a folder."));
    if (!fs::exists(file, ignored) &&
        (!fs::is_directory(folder, ignored) || access(folder.c_str(), W_OK) != 0)) {
      throw Error(cat("cannot write ", file, ": ", folder.string(), " is not a writable folder."));
    }
    for (const std::string& spec :
         options.command == "report" ? std::vector<std::string>{} : options.operands) {
      if (fs::equivalent(file, spec, ignored))
        throw Error(cat("--", format, " would overwrite the spec ", spec, "."));
    }
  }
}

// One that cannot be written does not cost the others.
int conclude(const Options& options, const Report& report, Terminal& terminal) {
  const Verdict verdict = judge(report, {options.strict, options.command == "report"});
  terminal.finish(report, verdict);
  int code = verdict.exit_code;
  for (const auto& [format, file] : options.files) {
    try {
      if (format == "json") write_file(file, json_report(report));
      if (format == "html") write_file(file, html_report(report, verdict));
      if (format == "junit") write_file(file, junit_report(report, verdict));
      if (format == "markdown") write_file(file, markdown_report(report, verdict));
    } catch (const Error& error) {
      std::cerr << printable(error.what()) << "\n";
      code = kExitBadInput;
    }
  }
  return code;
}

// A character that cannot be shown cannot be pasted either, so the filter has ? in its place.
std::string as_filter(const std::string& id) {
  std::string filter;
  for (size_t at = 0, end = 1; at < id.size(); at = end++) {
    while (end < id.size() && (id[end] & 0xC0) == 0x80) ++end;
    const std::string character = id.substr(at, end - at);
    filter += printable(character) == character ? character : "?";
  }
  return filter;
}

std::string rerun_command(const Options& options, const Job& job, const Target& target,
                          const CaseResult& result) {
  if (target.name.name == "caller") return "";
  const auto operand = [](const std::string& file) {
    return shell_word(file.starts_with('-') ? "./" + file : file);
  };
  const auto option = [](const char* name, const std::string& value) {
    return cat(" --", name, value.starts_with('-') ? "=" : " ", shell_word(value));
  };
  std::string command = shell_word(options.program) + " run ";
  const Selection& selection = options.selection;
  if (result.hunt && !result.hunt->spec_file.empty()) {
    command += operand(result.hunt->spec_file);
  } else {
    command += operand(job.spec.file.string());
    const bool is_given = !selection.implementations.empty();
    if (is_given) command += option("impl", target.name.text);
    command += option("filter", as_filter(is_given || job.spec.implementations.size() < 2
                                              ? job.spec.label
                                              : cat(job.spec.label, "@", target.name.text)));
    if (options.reading.order) command += option("order", std::to_string(*options.reading.order));
    if (options.reading.dtype) command += option("dtype", dtype_name(*options.reading.dtype));
    if (selection.seed) command += option("seed", std::to_string(*selection.seed));
    if (selection.device)
      command += option("device", device_names().at(static_cast<size_t>(*selection.device)));
  }
  return options.timeout_given ? command + option("timeout", number_text(options.schedule.timeout))
                               : command;
}

void require_memory(const Plan& plan, double limit) {
  for (const Job& job : plan.jobs) {
    if (job.bytes <= limit) continue;
    throw Error(cat(job.spec.file.string(), ": ", job.spec.label, " needs about ",
                    figure(job.bytes / 1e9), " GB, past the memory limit of ", figure(limit / 1e9),
                    " GB. Make it smaller, or raise the limit with --memory."));
  }
}

Work work_for(const Options& options, size_t total) {
  const VerifyOptions verifying{.dump = options.dump};
  if (options.command == "run") {
    return [verifying](Problem& problem, const Target& target, Harness& harness) {
      return verify(problem, target, harness, verifying);
    };
  }
  HuntOptions each = options.hunt;
  if (each.seconds)
    *each.seconds /= std::ceil(static_cast<double>(total) /
                               std::min<double>(options.schedule.jobs, static_cast<double>(total)));
  return [verifying, each](Problem& problem, const Target& target, Harness& harness) {
    return hunt(problem, target, harness, each, verifying);
  };
}

}  // namespace

int run_command(const Options& options) {
  Plan plan =
      make_plan(read_specs({options.operands.begin(), options.operands.end()}, options.reading),
                options.selection);
  require_memory(plan, options.schedule.memory);
  const std::optional<Report> baseline =
      options.baseline.empty() ? std::nullopt : std::optional(read_report(options.baseline));
  require_writable(options);
  Report report{
      .program_version = OPCHECK_VERSION, .seed = options.selection.seed, .hardware = hardware()};
  if (plan.shard) report.shards = {*plan.shard};
  for (const std::string& text : options.selection.implementations)
    report.requested.push_back(parse_implementation(text, "").text);
  size_t total = 0;
  std::set<uint64_t> seeds;
  for (const Job& job : plan.jobs) {
    total += job.targets.size();
    seeds.insert(job.spec.seed);
  }
  if (seeds.size() == 1) report.seed = *seeds.begin();
  const Baseline before(baseline.value_or(Report{}));
  if (baseline) report.gone = before.gone(plan.ids);

  Terminal terminal = make_terminal(options);
  const auto deliver = [&](const Job& job, const Target& target, CaseResult result) {
    result.repro = rerun_command(options, job, target, result);
    if (job.spec.implementations.empty() && options.selection.implementations.empty())
      result.defaulted.emplace_back("impl");
    if (!job.spec.order) result.defaulted.emplace_back("order");
    if (!target.hash.empty()) report.plugins[target.name.text] = target.hash;
    if (baseline) result.change = before.change(result);
    terminal.add(report.cases.emplace_back(std::move(result)));
    terminal.progress(report.cases.size(), total);
  };
  catch_interrupts();
  try {
    prepare_targets(plan);
    terminal.progress(0, total);
    run_jobs(plan, options.schedule, work_for(options, total), deliver);
  } catch (const Interrupted&) {
    report.interrupted = "it was interrupted";
  } catch (const Error& error) {
    // No report of an earlier run is left to be taken for this one's.
    const std::string message = error.what();
    report.interrupted = message.substr(0, message.find('\n'));
    if (!report.cases.empty() || !options.files.empty()) conclude(options, report, terminal);
    throw;
  }
  return conclude(options, report, terminal);
}

int report_command(const Options& options) {
  std::vector<Report> parts;
  parts.reserve(options.operands.size());
  for (const std::string& file : options.operands) parts.push_back(read_report(file));
  Report report = merge(std::move(parts));
  if (!options.baseline.empty()) {
    const Baseline before(read_report(options.baseline));
    std::vector<std::string> ids;
    for (CaseResult& result : report.cases) {
      result.change = before.change(result);
      ids.push_back(result.id);
    }
    report.gone = before.gone(ids);
  }
  require_writable(options);
  Terminal terminal = make_terminal(options);
  terminal.progress(0, report.cases.size());
  for (const CaseResult& result : report.cases) terminal.add(result);
  return conclude(options, report, terminal);
}

}  // namespace opcheck
