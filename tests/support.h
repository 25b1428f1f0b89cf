// What the unit tests share.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "ops/support/text.h"
#include "specs/spec.h"

namespace opcheck {

inline std::vector<double> elements(const Values& x) {
  const Values dense = x.dense();
  return {dense.data(), dense.data() + dense.size()};
}

// `keys` are those of the case, and `ops` those of the spec.
inline Case case_of(const std::string& keys, const std::string& ops = "") {
  return parse_spec(cat(R"({"ops": {)", ops, R"(}, "cases": [{)", keys, "}]}"), "test.json").at(0);
}

// The message of what `work` throws.
template <class Work>
std::string error_of(const Work& work) {
  try {
    work();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "nothing was thrown";
}

}  // namespace opcheck
