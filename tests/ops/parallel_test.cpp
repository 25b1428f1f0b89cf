#include "ops/support/parallel.h"

#include <atomic>
#include <thread>

#include "tests/support.h"

namespace opcheck {
namespace {

TEST(Parallel, NestedLoopsOnSeveralThreadsVisitEachItemOnce) {
  constexpr int kJobs = 4;
  constexpr int kRounds = 200;
  constexpr int64_t kSide = 17;
  std::vector<std::atomic<int>> visits(kSide * kSide);
  const auto visit_rows = [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      parallel_for(kSide, 1, [&](int64_t from, int64_t to) {
        for (int64_t column = from; column < to; ++column) ++visits[(row * kSide) + column];
      });
    }
  };
  std::array<std::jthread, kJobs> jobs;
  for (std::jthread& job : jobs) {
    job = std::jthread([&] {
      for (int round = 0; round < kRounds; ++round) parallel_for(kSide, 1, visit_rows);
    });
  }
  for (std::jthread& job : jobs) job.join();
  for (const std::atomic<int>& count : visits) ASSERT_EQ(count, kJobs * kRounds);
}

TEST(Parallel, ThrowsTheErrorOfTheFirstRange) {
  const auto fail = [](int64_t begin, int64_t) { throw Error(cat("from ", begin)); };
  EXPECT_EQ(error_of([&] { parallel_for(100, 1, fail); }), "from 0");
}

}  // namespace
}  // namespace opcheck
