#include "checker/run/schedule.h"

#include <condition_variable>
#include <mutex>
#include <thread>

#include "ops/support/text.h"
#include "ops/tensor/memory.h"

namespace opcheck {
namespace {

class Scheduler {
 public:
  Scheduler(std::vector<Job> jobs, const ScheduleOptions& options, const Work& work,
            const Deliver& deliver)
      : jobs_(std::move(jobs)),
        options_(options),
        work_(work),
        deliver_(deliver),
        results_(jobs_.size()),
        finished_(jobs_.size()) {}

  void run() {
    {
      std::vector<std::jthread> threads;
      for (int i = 1; i < thread_count(); ++i) threads.emplace_back([this, i] { serve(i); });
      serve(0);
    }
    finished_.assign(jobs_.size(), true);
    deliver_ready();
    if (error_) std::rethrow_exception(error_);
  }

 private:
  int64_t thread_count() const { return std::min<int64_t>(options_.jobs, std::ssize(jobs_)); }

  void serve(int place) {
    try {
      Harness harness(options_.timeout, place);
      while (const std::optional<size_t> index = take(place)) perform(*index, harness);
    } catch (...) {
      const std::scoped_lock lock(mutex_);
      if (!error_) error_ = std::current_exception();
      freed_.notify_all();
    }
  }

  // An idle worker keeps its memory on the GPU, so only the first threads ever start one.
  std::optional<size_t> take(int place) {
    if (interrupted()) throw Interrupted();
    std::unique_lock lock(mutex_);
    freed_.wait(lock, [&] {
      if (error_ || next_ == jobs_.size()) return true;
      return (place < options_.gpu_jobs || !jobs_[next_].uses_gpu()) &&
             (running_ == 0 || held_ + jobs_[next_].most_bytes <= options_.memory);
    });
    if (error_ || next_ == jobs_.size()) return std::nullopt;
    held_ += jobs_[next_].most_bytes;
    ++running_;
    freed_.notify_all();
    return next_++;
  }

  void perform(size_t index, Harness& harness) {
    const Job& job = jobs_[index];
    try {
      Problem problem(*job.spec);
      for (const Target& target : job.targets)
        results_[index].push_back(work_(problem, target, harness));
    } catch (const UnfitData& error) {
      throw Error(cat(job.spec->id, ": ", error.what()));
    } catch (const std::bad_alloc&) {
      throw Error(
          cat(job.spec->id,
              " ran into the memory limit of this machine. Make it smaller, or lower --jobs."));
    }
    release_spare_blocks();
    const std::scoped_lock lock(mutex_);
    held_ -= job.most_bytes;
    --running_;
    finished_[index] = true;
    freed_.notify_all();
    deliver_ready();
  }

  void deliver_ready() {
    for (; delivered_ < jobs_.size() && finished_[delivered_]; ++delivered_) {
      std::vector<CaseResult> results = std::move(results_[delivered_]);
      const Job job = std::move(jobs_[delivered_]);
      for (size_t i = 0; i < results.size(); ++i) {
        results[i].position = job.position + static_cast<int64_t>(i);
        deliver_(job, job.targets[i], std::move(results[i]));
      }
    }
  }

  std::vector<Job> jobs_;
  const ScheduleOptions& options_;
  const Work& work_;
  const Deliver& deliver_;
  std::mutex mutex_;
  std::condition_variable freed_;
  std::vector<std::vector<CaseResult>> results_;
  std::vector<bool> finished_;
  size_t next_ = 0;
  size_t delivered_ = 0;
  int running_ = 0;
  double held_ = 0;
  std::exception_ptr error_;
};

}  // namespace

void run_jobs(std::vector<Job> jobs, const ScheduleOptions& options, const Work& work,
              const Deliver& deliver) {
  Scheduler(std::move(jobs), options, work, deliver).run();
}

}  // namespace opcheck
