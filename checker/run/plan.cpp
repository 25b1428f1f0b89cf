#include "checker/run/plan.h"

#include <sys/resource.h>
#include <unistd.h>

#include <fstream>

#include "checker/budget/cost.h"
#include "checker/run/shards.h"
#include "ops/support/text.h"
#include "specs/references.h"

namespace opcheck {
namespace {

void estimate(Job& job) {
  constexpr double kPerCall = 2e6;
  constexpr double kSmall = 1e5;  // such a case's derivatives are not worth building for this
  const Program program(job.spec->signature);
  const int orders = 1 + job.spec->order.value_or(program.highest_order());
  const double work = work_of(program.graph(), program.at_order(0).roots());
  job.cost = (work + kPerCall) * orders * orders * orders * static_cast<double>(job.targets.size());
  job.bytes = job.most_bytes = memory_needed(program, work > kSmall ? orders - 1 : 0);
  const auto goes_on = [](const Target& target) { return target.name.name == "cpu"; };
  if (work > kSmall && !job.spec->order && std::ranges::none_of(job.targets, goes_on))
    job.bytes = memory_needed(program, 0);
}

std::filesystem::path folder_of(const Case& c) {
  return std::filesystem::absolute(c.file).parent_path();
}

// Equal for the targets that are built alike.
std::string build_key(const Case& c, const ImplementationName& name) {
  return cat(name.absolute_text(), "\n", join(c.flags, "\n"),
             c.flags.empty() ? "" : folder_of(c).string(), "\n",
             static_cast<int>(device_of(c, name)));
}

class Planner {
 public:
  explicit Planner(const Selection& selection)
      : selection_(selection), unmatched_(selection.filters) {
    for (const std::string& text : selection.implementations)
      given_.push_back(parse_implementation(text, ""));
  }

  Plan run(const std::vector<std::string>& specs, const ReadOptions& reading) {
    identify(cat(OPCHECK_VERSION, " ", reading.order.value_or(-1), " ",
                 reading.dtype ? dtype_name(*reading.dtype) : ""));
    read_specs({specs.begin(), specs.end()}, reading,
               {[this](Case c) { add(std::move(c)); },
                [this](const std::filesystem::path& file, const std::string& text) {
                  plan_.inputs.insert(file);
                  identify(text);
                },
                [this](std::string gap) { plan_.unselected.push_back(std::move(gap)); }});
    for (const std::string& filter : unmatched_)
      plan_.unselected.push_back(cat("--filter ", shell_word(filter), " selects no case"));
    if (selection_.shard && !plan_.jobs.empty()) {
      plan_.shard = selection_.shard;
      plan_.shard->plan = identity_.substr(0, 16);
      keep_shard(plan_.jobs, *plan_.shard);
    }
    return std::move(plan_);
  }

 private:
  // The shards of one run come to one identity, wherever their files lie.
  void identify(const std::string& text) {
    if (selection_.shard) identity_ = sha256(identity_ + text);
  }

  void add_input(const std::filesystem::path& file, bool is_used) {
    if (file.empty()) return;
    plan_.inputs.insert(file);
    if (!selection_.shard || !is_used) return;
    const auto [known, is_new] = hashes_.try_emplace(file);
    if (is_new) known->second = file_sha256(file);
    identify(known->second);
  }

  bool is_selected(const std::string& case_id, const std::string& id) {
    const auto matches = [&](const std::string& filter) {
      return glob_matches(filter, id) || glob_matches(filter, case_id);
    };
    std::erase_if(unmatched_, matches);
    return selection_.filters.empty() || std::ranges::any_of(selection_.filters, matches);
  }

  void add(Case c) {
    if (selection_.seed) c.seed = *selection_.seed;
    if (selection_.device) c.device = selection_.device;
    std::vector<ImplementationName> names = given_.empty() ? c.implementations : given_;
    if (names.empty())
      names = {parse_implementation(
          c.device.value_or(Device::kCpu) == Device::kCpu ? "cpu" : "cuda", "")};
    Job job{.position = position_};
    for (const ImplementationName& name : names) {
      const std::string& id = plan_.ids.emplace_back(result_id(c, name));
      const bool is_repeat = std::ranges::any_of(
          job.targets, [&](const Target& each) { return each.name.text == name.text; });
      const bool is_used = is_selected(c.id, c.id + "@" + name.text) && !is_repeat;
      add_input(name.file, is_used);
      if (!is_used) continue;
      job.targets.push_back({name});
      if (!selection_.shard) continue;
      identify(cat(id, " ", c.seed, " ", c.device == Device::kCuda));
      plan_.users.try_emplace(build_key(c, name), id);
    }
    for (const ImplementationName& name : c.implementations) add_input(name.file, false);
    for (const std::filesystem::path& file : c.data_files) add_input(file, !job.targets.empty());
    if (const Reference* reference = reference_of(*c.signature.op))
      add_input(reference->function().file, !job.targets.empty());
    if (job.targets.empty()) return;
    position_ += std::ssize(job.targets);
    job.spec = std::make_unique<const Case>(std::move(c));
    estimate(job);
    plan_.jobs.push_back(std::move(job));
  }

  const Selection& selection_;
  std::vector<std::string> unmatched_;
  std::vector<ImplementationName> given_;
  std::map<std::filesystem::path, std::string> hashes_;
  std::string identity_;
  Plan plan_;
  int64_t position_ = 0;
};

}  // namespace

Plan make_plan(const std::vector<std::string>& specs, const ReadOptions& reading,
               const Selection& selection) {
  return Planner(selection).run(specs, reading);
}

void prepare_targets(Plan& plan) {
  std::map<std::string, Target> prepared;
  for (Job& job : plan.jobs) {
    const Case& c = *job.spec;
    for (Target& target : job.targets) {
      const ImplementationName name = target.name;
      const std::string key = build_key(c, name);
      if (!prepared.contains(key))
        prepared[key] = prepare(name, c.flags, folder_of(c), device_of(c, name));
      target = prepared[key];
      target.name = name;
      if (plan.shard && !target.sources_hash.empty())
        plan.shard->builds[plan.users.at(key)] = target.sources_hash.substr(0, 16);
    }
  }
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
