// Ops whose maths is a PyTorch or JAX function. A Python process turns it into `define` text, anew
// for each signature. It is asked in JSON, and tensors lie in the file that "data" names:
//
//   "describe"  the inputs and attributes, and the example tensors that the function comes with
//   "trace"     the text for these tensors, with the outputs
//   "probe"     whether the function takes these tensors, which is quicker to learn
//   "evaluate"  the function's own results on them
//   "gradients" its own gradients, given cotangents too
//   "draws"     the random numbers that it draws on them, in the order of their numbers
//
// python/opcheck/importing/service.py answers, with {"error": "..."} if it cannot.
#pragma once

#include <mutex>

#include "specs/case.h"

namespace opcheck {

struct Item;

// The answer of the Python that has this framework. Throws Error.
using AskPython =
    std::function<std::string(const std::string& framework, const std::string& question)>;

// A tensor that stands for an input which the case leaves out.
struct Example {
  DType dtype = DType::kF32;
  Source source;
  bool differentiable = true;
  bool is_complex = false;
};

// What one run of the function showed.
struct Probe {
  int64_t steps = 0;
  int64_t largest = 0;   // elements in a tensor; 0 if that is not known
  int64_t overruns = 0;  // slices that were cut short at the end of an axis
};

class Reference : public Origin, public std::enable_shared_from_this<Reference> {
 public:
  // `stated` is the op as the spec has it, in JSON.
  Reference(AskPython ask, std::string name, ImplementationName function,
            const std::string& stated);

  // With its inputs and attributes, but no maths yet.
  OpPointer op();
  OpPointer traced(const Signature& signature) override;
  Arrays results(const Program& program, const Arrays& inputs, bool widened) override;
  Arrays gradients(const Program& program, const Arrays& inputs, bool widened) override;
  Choices draws(const Program& program, const Arrays& inputs) override;
  // Nothing if the function refuses the signature's examples, or takes more steps.
  std::optional<Probe> probe(const Signature& signature, int64_t most_steps) const;

  // In the order of the inputs.
  const std::vector<std::pair<std::string, Example>>& examples() const { return examples_; }
  // The attributes that stand for Python numbers among its arguments, and whether each is an int.
  const std::map<std::string, bool>& scalars() const { return scalars_; }
  // What tells a Python process which function this is, in JSON.
  const std::string& source() const { return source_; }
  const ImplementationName& function() const { return function_; }

 private:
  struct Trace {
    Op op;
    std::map<size_t, Values> deciding;  // by input, the values that it holds for alone
  };

  AskPython ask_;
  std::string name_;
  ImplementationName function_;
  std::string source_;
  std::string signature_;  // the op's "inputs" and "attrs", in JSON
  std::vector<std::pair<std::string, Example>> examples_;
  std::map<std::string, bool> scalars_;
  std::mutex mutex_;
  std::map<std::string, Trace> traces_;
};

// Null if the op has none.
const Reference* reference_of(const Op& op);

// Each function is loaded once, however often its spec is read.
class References {
 public:
  explicit References(AskPython ask) : ask_(std::move(ask)) {}

  // For an item of "ops" that has a "reference".
  OpPointer op_of(const Item& item, const std::filesystem::path& folder);

 private:
  AskPython ask_;
  std::mutex mutex_;
  std::map<std::string, OpPointer> known_;
};

}  // namespace opcheck
