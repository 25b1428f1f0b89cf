// run, hunt and report.
#include <iostream>
#include <mutex>

#include "checker/causes/diagnosis.h"
#include "checker/cli/commands.h"
#include "checker/cli/conclusion.h"
#include "checker/cli/outputs.h"
#include "checker/models/comparison.h"
#include "checker/support/progress.h"
#include "ops/support/text.h"
#include "reports/terminal.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

namespace fs = std::filesystem;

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

// A path with such a character is spelled in octal.
std::string pasteable(const std::string& word) {
  if (printable(word) == word) return shell_word(word);
  std::string octal;
  for (const unsigned char byte : word) {
    octal += std::isalnum(byte) != 0 || byte == '/' || byte == '.'
                 ? std::string(1, static_cast<char>(byte))
                 : cat("\\", byte >> 6, (byte >> 3) & 7, byte & 7);
  }
  return cat("\"$(printf '", octal, "')\"");
}

std::string rerun_command(const Options& options, const Job& job, const Target& target,
                          const std::string& found_spec) {
  if (target.name.name == "caller") return "";
  const auto operand = [](const std::string& file) {
    return pasteable(file.starts_with('-') ? "./" + file : file);
  };
  const auto option = [](const char* name, const std::string& value) {
    return cat(" --", name, value.starts_with('-') ? "=" : " ", pasteable(value));
  };
  std::string command = pasteable(options.program) + " run ";
  const Selection& selection = options.selection;
  if (!found_spec.empty()) {
    command += operand(found_spec);
  } else {
    command += operand(job.spec->file.string());
    const bool is_given = !selection.implementations.empty();
    if (is_given) command += option("impl", target.name.text);
    command += option("filter", as_filter(is_given || job.spec->implementations.size() < 2
                                              ? job.spec->label
                                              : cat(job.spec->label, "@", target.name.text)));
    if (options.reading.order) command += option("order", std::to_string(*options.reading.order));
    if (options.reading.dtype) command += option("dtype", dtype_name(*options.reading.dtype));
    if (selection.seed) command += option("seed", std::to_string(*selection.seed));
    if (selection.device)
      command += option("device", device_names().at(static_cast<size_t>(*selection.device)));
  }
  return options.timeout_given ? command + option("timeout", number_text(options.schedule.timeout))
                               : command;
}

void require_memory(const Options& options, const Plan& plan) {
  const double limit = options.schedule.memory;
  for (const Job& job : plan.jobs) {
    if (job.bytes <= limit) continue;
    throw Error(cat(options.reading.is_from_front_end ? "" : job.spec->file.string() + ": ",
                    job.spec->label, " needs about ", figure(job.bytes / 1e9),
                    " GB, past the memory limit of ", figure(limit / 1e9),
                    " GB. Make it smaller, or raise the limit with --memory."));
  }
}

Work work_for(const Options& options, const Plan& plan, size_t total, Terminal& terminal,
              std::mutex& printing) {
  const VerifyOptions verifying{.diagnose = diagnose,
                                .check_layers = check_layers,
                                .dump = options.dump,
                                .memory = options.schedule.memory};
  if (options.command == "run") {
    return [&, verifying](Problem& problem, const Target& target, Harness& harness) {
      const Progress progress(
          std::chrono::seconds(terminal.is_interactive() ? 1 : 10), [&](const std::string& text) {
            const std::scoped_lock lock(printing);
            terminal.activity(result_id(problem.spec(), target.name), text, std::cerr);
          });
      return verify(problem, target, harness, verifying);
    };
  }
  HuntOptions each = options.hunt;
  each.inputs = plan.inputs;
  int jobs = options.schedule.jobs;
  if (std::ranges::any_of(plan.jobs, &Job::uses_gpu))
    jobs = std::min(jobs, options.schedule.gpu_jobs);
  if (each.seconds)
    *each.seconds /=
        std::ceil(static_cast<double>(total) / std::min<double>(jobs, static_cast<double>(total)));
  return [verifying, each](Problem& problem, const Target& target, Harness& harness) {
    return hunt(problem, target, harness, each, verifying);
  };
}

}  // namespace

int run_command(const Options& options) {
  Plan plan = make_plan(options.operands, options.reading, options.selection);
  require_safe_outputs(options, plan);
  require_memory(options, plan);
  const std::optional<Report> baseline =
      options.baseline.empty() ? std::nullopt : std::optional(read_report(options.baseline));
  Report report{
      {.program_version = OPCHECK_VERSION, .seed = options.selection.seed, .hardware = hardware()}};
  if (plan.shard) report.shards = {*plan.shard};
  report.unselected = plan.unselected;
  for (const std::string& text : options.selection.implementations)
    report.requested.push_back(parse_implementation(text, "").text);
  size_t total = 0;
  std::set<uint64_t> seeds;
  for (const Job& job : plan.jobs) {
    total += job.targets.size();
    seeds.insert(job.spec->seed);
  }
  report.cases.reserve(total);
  if (seeds.size() == 1) report.seed = *seeds.begin();
  const Baseline before(baseline.value_or(Report{}));
  if (baseline) report.gone = before.gone(plan.ids);

  Terminal terminal = make_terminal(options);
  std::mutex printing;
  const auto deliver = [&](const Job& job, const Target& target, CaseResult result) {
    const std::scoped_lock lock(printing);
    result.repro = rerun_command(options, job, target, result.hunt ? result.hunt->spec_file : "");
    for (size_t i = 0; result.hunt && i < result.hunt->further.size(); ++i) {
      Finding& finding = result.hunt->further[i];
      finding.repro = rerun_command(options, job, target, finding.spec_file);
    }
    if (job.spec->implementations.empty() && options.selection.implementations.empty())
      result.defaulted.emplace_back("impl");
    if (!job.spec->order) result.defaulted.emplace_back("order");
    if (!target.hash.empty()) report.plugins[target.name.text] = target.hash;
    if (baseline) result.change = before.change(result);
    if (!report.first_wrong_layer) report.first_wrong_layer = result.first_wrong_layer;
    terminal.add(report.cases.emplace_back(std::move(result)));
    terminal.progress(report.cases.size(), total);
  };
  catch_interrupts();
  try {
    prepare_targets(plan);
    if (plan.shard) report.shards = {*plan.shard};
    terminal.progress(0, total);
    const Work work = work_for(options, plan, total, terminal, printing);
    run_jobs(std::move(plan.jobs), options.schedule, work, deliver);
  } catch (const Interrupted&) {
    report.interrupted = "it was interrupted";
  } catch (const Error& error) {
    const std::string message = error.what();
    report.interrupted = message.substr(0, message.find('\n'));
    if (!report.cases.empty() || !options.files.empty()) conclude(options, report, terminal);
    throw;
  }
  return conclude(options, report, terminal);
}

int report_command(const Options& options) {
  Report report = merge(collect(options.operands, read_report));
  if (!options.baseline.empty()) {
    const Baseline before(read_report(options.baseline));
    std::vector<std::string> ids;
    for (CaseResult& result : report.cases) {
      result.change = before.change(result);
      ids.push_back(result.id);
    }
    report.gone = before.gone(ids);
  }
  require_safe_outputs(options, report);
  Terminal terminal = make_terminal(options);
  terminal.add_all(report);
  return conclude(options, report, terminal);
}

}  // namespace opcheck
