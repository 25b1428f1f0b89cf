#include "checker/run/plan.h"

#include <sys/resource.h>
#include <unistd.h>

#include <charconv>
#include <fstream>
#include <numeric>

#include "checker/data/integers.h"
#include "checker/worker/process.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

std::optional<int> whole_number(std::string_view text) {
  int value = 0;
  const auto [end, failed] = std::from_chars(text.begin(), text.end(), value);
  return failed == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

Shard scheduler_shard() {
  const auto number = [](const char* name) { return whole_number(environment(name)); };
  if (const auto count = number("OMPI_COMM_WORLD_SIZE"))
    return {number("OMPI_COMM_WORLD_RANK").value_or(-1) + 1, *count};
  // An array's tasks may each run several processes.
  const int processes = number("SLURM_PROCID") ? number("SLURM_NTASKS").value_or(0) : 0;
  const int process = number("SLURM_PROCID").value_or(0);
  if (const auto count = number("SLURM_ARRAY_TASK_COUNT")) {
    const int task =
        (number("SLURM_ARRAY_TASK_ID").value_or(-1) - number("SLURM_ARRAY_TASK_MIN").value_or(0)) /
        std::max(1, number("SLURM_ARRAY_TASK_STEP").value_or(1));
    return {(task * std::max(processes, 1)) + process + 1, *count * std::max(processes, 1)};
  }
  if (processes > 0) return {process + 1, processes};
  throw Error(
      "--shard auto found no rank from Open MPI or Slurm. Start it with mpirun or srun, or give "
      "--shard I/N.");
}

// The dearest job goes to the shard with the least so far. Every machine comes to the same split.
void keep_shard(Plan& plan, Shard shard) {
  std::string identity;
  for (const Job& job : plan.jobs) {
    for (const Target& target : job.targets)
      identity += cat(job.spec.id, "@", target.name.text, " ", job.spec.seed, "\n");
  }
  shard.plan = sha256(identity).substr(0, 16);
  plan.shard = shard;
  std::ranges::stable_sort(plan.jobs, std::greater(), &Job::cost);
  std::vector<double> loads(std::min<size_t>(shard.count, plan.jobs.size()));
  std::vector<Job> kept;
  for (Job& job : plan.jobs) {
    const auto lightest = std::ranges::min_element(loads);
    *lightest += job.cost;
    if (lightest - loads.begin() + 1 == shard.index) kept.push_back(std::move(job));
  }
  std::ranges::sort(kept, {}, &Job::position);
  plan.jobs = std::move(kept);
}

void estimate(Job& job) {
  constexpr double kPerCall = 2e6;
  const Program program(job.spec.signature);
  const int orders = 1 + job.spec.order.value_or(program.highest_order());
  const double work = work_of(program.graph(), program.level(0).roots());
  job.cost = (work + kPerCall) * orders * orders * orders * static_cast<double>(job.targets.size());
  // A small case's derivatives are not worth building for this.
  job.bytes = job.most_bytes = memory_needed(program, work > 1e7 ? orders - 1 : 0);
  const auto goes_on = [](const Target& target) { return target.name.name == "cpu"; };
  if (work > 1e7 && !job.spec.order && std::ranges::none_of(job.targets, goes_on))
    job.bytes = memory_needed(program, 0);
}

}  // namespace

Shard parse_shard(const std::string& text) {
  Shard shard{0, 0};
  if (lower_case(text) == "auto") {
    shard = scheduler_shard();
  } else if (const size_t slash = text.find('/'); slash != std::string::npos) {
    shard = {whole_number(text.substr(0, slash)).value_or(0),
             whole_number(text.substr(slash + 1)).value_or(0)};
  }
  if (shard.index < 1 || shard.index > shard.count)
    throw Error(cat("--shard takes I/N with I from 1 to N, or auto, but is \"", text, "\"."));
  return shard;
}

Plan make_plan(std::vector<Case> cases, const Selection& selection) {
  std::vector<ImplementationName> given;
  given.reserve(selection.implementations.size());
  for (const std::string& text : selection.implementations)
    given.push_back(parse_implementation(text, ""));
  Plan plan;
  plan.jobs.reserve(cases.size());
  int64_t position = 0;
  for (Case& c : cases) {
    if (selection.seed) c.seed = *selection.seed;
    if (selection.device) c.device = selection.device;
    std::vector<ImplementationName> names = given.empty() ? c.implementations : given;
    if (names.empty())
      names = {parse_implementation(c.device == Device::kCuda ? "cuda" : "cpu", "")};
    Job job{.position = position};
    for (const ImplementationName& name : names) {
      const std::string id = cat(c.id, "@", name.text);
      const auto matches = [&](const std::string& filter) {
        return glob_matches(filter, id) || glob_matches(filter, c.id);
      };
      const bool is_repeat = std::ranges::any_of(
          job.targets, [&](const Target& each) { return each.name.text == name.text; });
      plan.ids.push_back(id);
      if (!is_repeat &&
          (selection.filters.empty() || std::ranges::any_of(selection.filters, matches)))
        job.targets.push_back({name});
    }
    if (job.targets.empty()) continue;
    position += std::ssize(job.targets);
    job.spec = std::move(c);
    plan.jobs.push_back(std::move(job));
  }
  parallel_for(std::ssize(plan.jobs), 100, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) estimate(plan.jobs[i]);
  });
  if (selection.shard && !plan.jobs.empty()) keep_shard(plan, *selection.shard);
  return plan;
}

void prepare_targets(Plan& plan) {
  std::map<std::string, Target> prepared;
  for (Job& job : plan.jobs) {
    const std::filesystem::path folder = std::filesystem::absolute(job.spec.file).parent_path();
    for (Target& target : job.targets) {
      const ImplementationName name = target.name;
      const std::string key = cat(name.absolute_text(), "\n", join(job.spec.flags, "\n"),
                                  job.spec.flags.empty() ? "" : folder.string());
      if (!prepared.contains(key)) prepared[key] = prepare(name, job.spec.flags, folder);
      target = prepared[key];
      target.name = name;
      // The project's own implementations each have one device, and CUDA source implies its own.
      if (name.kind != ImplementationName::Kind::kBuiltIn && job.spec.device == Device::kCuda)
        target.device = Device::kCuda;
    }
  }
}

double memory_needed(const Program& program, int order) {
  constexpr double kPerKeptElement = 8 * 3.0;  // two datasets, the arena and the kernel's own copy
  const Graph& graph = program.graph();
  const Level& level = program.level(order);
  double kept = 0;
  for (const auto* slots : {&level.inputs, &level.outputs}) {
    for (const Slot& slot : *slots) kept += static_cast<double>(element_count(slot.shape));
  }
  const double peak = graph.peak_elements(level.roots());
  // The exact value, its own error and the runs.
  const double copies = 2 + std::min(runs_at_once(peak), limits::kSamples + 1);
  return (sizeof(double) * copies * peak) + (kPerKeptElement * kept);
}

double memory_available() {
  double bytes =
      static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  double group = 0;
  if (std::ifstream("/sys/fs/cgroup/memory.max") >> group) bytes = std::min(bytes, group);
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) == 0)
    bytes = std::min(bytes, static_cast<double>(limit.rlim_cur));
  return bytes;
}

}  // namespace opcheck
