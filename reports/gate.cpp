#include "reports/gate.h"

#include <algorithm>
#include <array>
#include <set>
#include <stdexcept>

#include "reports/wording.h"

namespace opcheck {
namespace {

bool has_run(const CaseResult& result) { return result.status != Status::kSkipped; }

int severity(Status status) {
  constexpr std::array kByStatus{1, 4, 3, 0, 2};
  return kByStatus.at(static_cast<size_t>(status));
}

void add_missing_shards(const Report& report, std::vector<std::string>& gaps) {
  constexpr int kMostNamed = 8;
  const int count = report.shards.empty() ? 0 : report.shards.front().count;
  for (int index = 1, named = 0; index <= count && named < kMostNamed; ++index) {
    if (std::ranges::count(report.shards, index, &Shard::index) > 0) continue;
    gaps.push_back("shard " + std::to_string(index) + "/" + std::to_string(count) + " is missing");
    ++named;
  }
}

void add_strict_gaps(const Report& report, std::vector<std::string>& gaps) {
  const auto add = [&](int64_t count, const std::string& what) {
    if (count > 0) gaps.push_back("--strict: " + counted(count, "case") + " " + what);
  };
  add(report.count(Status::kSkipped), "skipped");
  if (report.model && !report.model->not_covered.empty())
    gaps.emplace_back("--strict: a part of the model was not covered");
  add(std::ssize(report.gone), "gone since the baseline");
  for (const std::string key : {"impl", "order"}) {
    add(std::ranges::count_if(
            report.cases,
            [&](const CaseResult& each) { return std::ranges::count(each.defaulted, key) > 0; }),
        "with \"" + key + "\" left to the default");
  }
}

// What is said in any case, and decides only under --strict.
std::vector<std::string> lesser_gaps(const Report& report, const GateOptions& options) {
  std::vector<std::string> gaps = report.unselected;
  if (!options.whole && !report.shards.empty()) {
    const Shard& shard = report.shards[0];
    if (shard.alone) {
      gaps.push_back("this is shard " + std::to_string(shard.index) + "/" +
                     std::to_string(shard.count) + ", and Slurm started no other here. Use srun");
    }
    return gaps;  // Other shards may verify what is empty here.
  }
  std::map<std::pair<std::string, std::string>, bool> has_elements;
  for (const CaseResult& each : report.cases) {
    if (each.status == Status::kPassed || each.status == Status::kFailed)
      has_elements[{each.op, each.impl}] |= !each.is_empty || each.hunt.has_value();
  }
  for (const auto& [names, has] : has_elements) {
    if (!has) gaps.push_back(names.first + "@" + names.second + " gave only empty tensors");
  }
  return gaps;
}

void require_one_run(const Report& all, const Report& part, const std::string& version) {
  const auto refuse = [](const std::string& how) {
    throw std::runtime_error("these reports are shards of different runs: " + how + ".");
  };
  if (part.program_version != version)
    refuse("they come from opcheck " + version + " and " + part.program_version);
  for (const Shard& shard : part.shards) {
    if (shard.plan != all.shards[0].plan || shard.count != all.shards[0].count)
      refuse("their specs, data, kernels, options or numbers of shards differ");
    for (const Shard& other : all.shards) {
      for (const auto& [id, hash] : shard.builds) {
        if (other.builds.contains(id) && other.builds.at(id) != hash)
          refuse("the kernel of " + id + " was built from other headers or libraries");
      }
    }
  }
}

}  // namespace

Verdict judge(const Report& report, const GateOptions& options) {
  Verdict verdict;
  std::vector<std::string>& gaps = verdict.gaps;
  if (!report.interrupted.empty()) gaps.push_back("the run stopped early: " + report.interrupted);
  if (report.count(Status::kInconclusive) > 0)
    gaps.push_back(counted(report.count(Status::kInconclusive), "inconclusive case"));
  const bool is_part = !options.whole && !report.shards.empty();
  if (report.cases.empty() && !is_part) gaps.emplace_back("there is no case");
  for (const std::string& impl : report.requested) {
    const auto is_its = [&](const CaseResult& each) { return each.impl == impl; };
    const bool ran = std::ranges::any_of(
        report.cases, [&](const CaseResult& each) { return is_its(each) && has_run(each); });
    if (!ran && std::ranges::any_of(report.cases, is_its)) gaps.push_back(impl + " ran nothing");
  }
  if (gaps.empty() && !report.cases.empty() &&
      report.count(Status::kPassed) + report.count(Status::kFailed) == 0) {
    gaps.emplace_back("no case passed");
  }
  if (options.whole) add_missing_shards(report, gaps);
  if (options.strict) add_strict_gaps(report, gaps);
  const std::vector<std::string> lesser = lesser_gaps(report, options);
  if (!gaps.empty() || (options.strict && !lesser.empty())) verdict.exit_code = kExitUnverified;
  gaps.insert(gaps.end(), lesser.begin(), lesser.end());
  if (report.count(Status::kFailed) > 0) verdict.exit_code = kExitFailed;
  return verdict;
}

Baseline::Baseline(const Report& report) {
  for (const CaseResult& result : report.cases) before_[result.id] = result.status;
}

std::string Baseline::change(const CaseResult& result) const {
  const Status old = before_.contains(result.id) ? before_.at(result.id) : Status::kSkipped;
  if (result.status == Status::kFailed && old != Status::kFailed) return "newly_failing";
  const bool was_wrong = old == Status::kFailed || old == Status::kKnownFailure;
  return result.status == Status::kPassed && was_wrong ? "fixed" : "";
}

std::vector<std::string> Baseline::gone(const std::vector<std::string>& ids) const {
  const std::set<std::string> present(ids.begin(), ids.end());
  std::vector<std::string> missing;
  for (const auto& [id, status] : before_) {
    if (!present.contains(id)) missing.push_back(id);
  }
  return missing;
}

Report merge(std::vector<Report> reports) {
  Report all{{.program_version = reports.at(0).program_version, .seed = reports[0].seed}};
  std::map<std::string, size_t> places;
  const auto add_new = [](std::vector<std::string>& to, const std::vector<std::string>& from) {
    const std::set<std::string> known(to.begin(), to.end());
    std::ranges::copy_if(from, std::back_inserter(to),
                         [&](const std::string& each) { return !known.contains(each); });
  };
  int64_t offset = 0;
  std::string version;  // of the shards
  for (Report& part : reports) {
    if (all.shards.empty()) version = part.program_version;
    if (!all.shards.empty() && !part.shards.empty()) require_one_run(all, part, version);
    all.shards.insert(all.shards.end(), part.shards.begin(), part.shards.end());
    if (all.hardware.find(part.hardware) == std::string::npos)
      all.hardware += (all.hardware.empty() ? "" : "; ") + part.hardware;
    if (all.interrupted.empty()) all.interrupted = part.interrupted;
    if (!all.first_wrong_layer) all.first_wrong_layer = part.first_wrong_layer;
    if (reports.size() == 1) all.model = part.model;
    all.plugins.merge(part.plugins);
    add_new(all.requested, part.requested);
    add_new(all.unselected, part.unselected);
    add_new(all.gone, part.gone);
    for (CaseResult& result : part.cases) {
      result.position = std::min(result.position, INT64_MAX - offset) + offset;
      const auto [place, is_new] = places.try_emplace(result.id, all.cases.size());
      if (is_new) {
        all.cases.push_back(std::move(result));
      } else if (severity(result.status) > severity(all.cases[place->second].status)) {
        all.cases[place->second] = std::move(result);
      }
    }
    if (part.shards.empty()) offset = std::ssize(all.cases);
  }
  std::ranges::stable_sort(all.cases, {}, &CaseResult::position);
  return all;
}

}  // namespace opcheck
