#pragma once

#include <opcheck/gtest.h>

namespace check_tests {

using opcheck::Check;
using opcheck::Fails;
using opcheck::KernelCall;
using opcheck::Passes;
using opcheck::Result;
using testing::HasSubstr;

inline void cube(float* out, const float* x, int64_t n) {
  for (int64_t i = 0; i < n; ++i) out[i] = x[i] * x[i] * x[i];
}

// A right kernel of order 0.
inline Check cube_check(int64_t n = 67) {
  return Check("cube")
      .define("x * x * x")
      .input("x", {"N"})
      .dim("N", n)
      .forward([](const KernelCall& c) { cube(c["out"], c["x"], c["N"]); });
}

MATCHER_P2(Ends, verdict, words, std::string(verdict) + ", saying " + words) {
  *result_listener << arg.note();
  return std::string(verdict) == arg.verdict() && arg.note().find(words) != std::string::npos;
}

}  // namespace check_tests
