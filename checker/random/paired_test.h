// Whether a kernel's samples and the reference's have one distribution.
//
// Take any number f of a sample, and pair each of the kernel's samples with one of the reference's.
// If the two distributions are equal, each difference d of f is as likely to be negative as
// positive. By Hoeffding's inequality, |sum(d)| then passes c sqrt(sum(d^2)) with a probability of
// at most 2 exp(-c^2 / 2), whatever the distribution is. So the false-alarm rate is a bound, not an
// estimate.
#pragma once

#include <cmath>

namespace opcheck {

// The c at which any of `tests` tests gives a false alarm with at most this probability.
inline double critical_value(double false_alarms, double tests) {
  return std::sqrt(2 * std::log(2 * tests / false_alarms));
}

struct PairedSums {
  double total = 0;
  double squares = 0;

  void add(double difference) {
    total += difference;
    squares += difference * difference;
  }
  // How far the total may lie from zero. `slack` is what rounding may add to each of `count` pairs.
  double limit(double critical, double count, double slack) const {
    return (critical * std::sqrt(squares)) + (count * slack);
  }
  // The test fails above 1.
  double score(double critical, double count, double slack) const {
    return total == 0 ? 0 : std::abs(total) / limit(critical, count, slack);
  }
};

}  // namespace opcheck
