#include "checker/random/buckets.h"

namespace opcheck {

void Buckets::learn(const Values& sample) {
  seen_.resize(sample.size());
  auto element = seen_.begin();
  for_each([&](double x) { ++(*element++)[x]; }, sample);
  ++samples_;
}

void Buckets::finish_learning() {
  for (std::map<double, int64_t>& counts : seen_) {
    std::vector<std::pair<double, int64_t>> values(counts.begin(), counts.end());
    std::ranges::stable_sort(values, std::greater(), [](const auto& each) { return each.second; });
    int64_t before = 0;
    for (const auto& [value, count] : values) {
      counts[value] = before * (kCount - 1) / samples_;
      before += count;
    }
  }
}

Values Buckets::encoded(const Values& sample) const {
  Values rows = Values::constant({sample.size(), kCount + 1}, 0).copy();
  int64_t i = 0;
  for_each(
      [&](double x) {
        const auto found = seen_[i].find(x);
        double* row = rows.data() + (i * (kCount + 1));
        row[found != seen_[i].end() ? found->second : kCount - 1] = 1;
        row[kCount] = x;
        ++i;
      },
      sample);
  return rows;
}

}  // namespace opcheck
