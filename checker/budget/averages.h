// How far two averages of error / RMS error stray in the samples, since elements share errors: the
// mean away from zero, and the mean square.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace opcheck {

struct Averages {
  // Over the elements, in one sample.
  struct Sums {
    double count = 0;
    double square = 0;
    double clear = 0;  // elements whose value stands out of its budget
    double bias = 0;   // over those
  };
  std::vector<Sums> samples;

  // Takes in another part of the same tensor. Only the samples that both have are kept.
  void join(const Averages& part) {
    const size_t count =
        samples.empty() ? part.samples.size() : std::min(samples.size(), part.samples.size());
    samples.resize(count);
    for (size_t i = 0; i < count; ++i) {
      for (double Sums::* each : {&Sums::count, &Sums::square, &Sums::clear, &Sums::bias})
        samples[i].*each += part.samples[i].*each;
    }
  }

  double bias_deviation() const {
    return std::sqrt(
        mean([](const Sums& s) { return std::pow(s.bias / std::max(s.clear, 1.0), 2); }));
  }

  double square_deviation() const {
    const auto square = [](const Sums& s) { return s.square / std::max(s.count, 1.0); };
    const double squares = mean(square);
    return std::sqrt(std::max(
        0.0, mean([&](const Sums& s) { return std::pow(square(s), 2); }) - (squares * squares)));
  }

 private:
  template <class Of>
  double mean(const Of& of) const {
    double total = 0;
    for (const Sums& each : samples) total += of(each) / static_cast<double>(samples.size());
    return total;
  }
};

}  // namespace opcheck
