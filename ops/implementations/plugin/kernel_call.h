// One call of a function with the signature of opcheck/plugin.h.
#pragma once

#include <opcheck/plugin.h>

#include "ops/implementations/implementation.h"

namespace opcheck {

// What such a function is told beside its tensors.
struct Naming {
  struct PassedAttribute {
    std::string name;
    std::string text;
    double number = 0;
  };
  std::string op;
  std::vector<PassedAttribute> attributes;
  std::map<std::string, int64_t> dimensions;
  // In the order of the call's tensors.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<std::string> saved;
  int64_t reads_past = 0;   // the bytes after each input that it may read
  bool is_forward = false;  // the outputs of higher orders are no gradients
};

// The cudaStream_t that the kernel is to launch on.
void* stream_of(const Call& call);

// `label` names the function in messages.
Outcome call_kernel(const std::function<int(const opcheck_call*)>& kernel, const std::string& label,
                    const Call& call, const Naming& naming);

// For AddressSanitizer, if this process has it: instrumented code must not touch these bytes.
void forbid_access(const void* first, size_t bytes);
void allow_access(const void* first, size_t bytes);

}  // namespace opcheck
