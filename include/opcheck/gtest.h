// GoogleTest's matchers for opcheck/check.h. Link opcheck::gtest.
//
//   EXPECT_THAT(check.run(), opcheck::Passes());
//
// Where a case may find no device, or be declined:
//
//   const opcheck::Result result = check.run();
//   if (result.skipped()) GTEST_SKIP() << result;
//   EXPECT_THAT(result, opcheck::Passes());
#ifndef OPCHECK_GTEST_H
#define OPCHECK_GTEST_H

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <opcheck/check.h>

namespace opcheck {

class VerdictMatcher {
 public:
  explicit VerdictMatcher(const char* verdict) : verdict_(verdict) {}

  bool MatchAndExplain(const Result& result, ::testing::MatchResultListener* listener) const {
    *listener << "with this note:\n" << result.note();
    return verdict_ == result.verdict();
  }
  void DescribeTo(std::ostream* out) const { *out << verdict_; }
  void DescribeNegationTo(std::ostream* out) const { *out << "not " << verdict_; }

 private:
  std::string verdict_;
};

// Neither a skip nor an inconclusive case is a pass.
inline ::testing::PolymorphicMatcher<VerdictMatcher> Passes() {
  return ::testing::MakePolymorphicMatcher(VerdictMatcher("passed"));
}

// For a kernel that is wrong on purpose. Not(Passes()) would hold for a misspelt check too.
inline ::testing::PolymorphicMatcher<VerdictMatcher> Fails() {
  return ::testing::MakePolymorphicMatcher(VerdictMatcher("failed"));
}

}  // namespace opcheck

#endif
