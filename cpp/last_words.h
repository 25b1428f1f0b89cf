// A kernel that crashes takes the test down. In a hunt, nobody could tell on what.
#pragma once

#include <vector>

#include "ops/implementations/plugin/kernel_call.h"

namespace opcheck {

// While it lives, a fatal signal that the test does not handle itself prints what the call was.
class LastWords {
 public:
  LastWords(const std::string& place, const Call& call, const Naming& naming);
  LastWords(const LastWords&) = delete;
  LastWords& operator=(const LastWords&) = delete;
  ~LastWords();

 private:
  std::string text_;
  std::vector<int> signals_;
};

}  // namespace opcheck
