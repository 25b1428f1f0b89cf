// Calls kernels in worker processes, and says what became of the memory around them.
#pragma once

#include <set>

#include "checker/worker/arena.h"
#include "checker/worker/opening.h"

namespace opcheck {

class Worker;

// How a framework runs a forward pass.
enum class GradMode : uint8_t {
  kOwn,       // as the user would call it
  kTraining,  // the inputs in CallPlan::trained require gradients
  kNoGrad,
};

// Where a random kernel's numbers come from.
struct Draws {
  enum class Kind : uint8_t {
    kOwn,     // the op is not random
    kShared,  // the framework's generator starts as it does for the reference with this seed
    kStart,   // it starts from `seed`, and an argument named "seed" or a JAX key gets that too
    kNext,    // it goes on, and only the arguments get `seed`
  };
  Kind kind = Kind::kOwn;
  int64_t seed = 0;
};

// How one call is laid out.
struct CallPlan {
  Poison poison;
  std::map<std::string, Layout> layouts;  // by tensor, over the case's own
  std::set<std::string> unwanted;         // gradients that are not asked for
  std::map<std::string, Values> starts;   // of results that are added to; zeros otherwise
  // The inputs of another forward pass, which comes between this call's own and its backward pass.
  std::vector<Values> between;
  GradMode grad_mode = GradMode::kOwn;      // of order 0
  std::vector<size_t> trained;              // input slots
  GuardPage guard_page = GuardPage::kNone;  // With one, there are results only if it was touched.
  bool uses_default_stream = false;         // whatever the case says
  Draws draws;
  emulator::Settings emulation;
  int configuration = 0;  // that Triton's autotuners take without a GPU
};

struct Observation {
  Outcome outcome;
  std::vector<Values> outputs;  // by slot; none where absent or unwanted
  std::vector<Values> saved;    // of order 0: those, then the bits of the case's `saved` buffers
  std::vector<MemoryFault> faults;
  std::optional<MemoryFault> overread;  // of a call against guard pages
  std::string printed;
  // Of a Python function.
  bool has_forward_results = false;    // at order 1 of a random op, in `saved`
  std::vector<std::string> unchecked;  // its trained parameters that are no inputs of the op
  std::vector<std::string> attached;   // results that carry a gradient, unlike the reference's
  int configurations = 0;              // that the autotuner with the most of them has
  std::vector<std::string> chosen;     // configurations, in words
  // Of a Python function that went wrong.
  std::vector<std::string> result_dtypes;
  bool is_deliberate = false;  // its own `assert` or `raise` did that

  bool done() const { return outcome.status == Outcome::Status::kDone; }
};

// Each implementation gets a worker of its own, which lasts from case to case. One thread only.
class Harness {
 public:
  // `timeout` is for one call, in seconds. `place` chooses among the visible GPUs.
  explicit Harness(double timeout, int place = 0);
  Harness(const Harness&) = delete;
  Harness& operator=(const Harness&) = delete;
  ~Harness();

  // The arguments outlive the calls that follow. Throws Error if the kernel cannot be loaded.
  Support open(const Case& c, const Program& program, const Target& target);

  // `inputs` begins with the values of this order's input slots.
  Observation call(int order, const std::vector<Values>& inputs, const std::vector<Values>& saved,
                   const CallPlan& plan = {});

  // A question for the Python that has the kernel, and its answer, in JSON. Throws Error.
  std::string ask(const std::string& question);

  // The next call gets a new process.
  void restart();

  // Of the latest `open`.
  const Support& support() const { return support_; }
  // Whether the kernel adds to this result, by the case's contract.
  bool adds_to(const Slot& result, int order) const;
  // Whether a call since then met a forward-mode rule of the kernel's own.
  bool met_own_jvp() const { return met_own_jvp_; }
  // The least that a call has taken since then.
  double quickest_seconds() const { return quickest_seconds_; }

 private:
  struct Served {
    std::string key;
    std::unique_ptr<Worker> worker;
  };

  // Makes the target's worker the latest. True if it is new.
  bool bring_forward(const Target& target);
  Support connect();
  Layout layout_of(const Slot& slot, const CallPlan& plan) const;
  const Strided* strides_of(const Slot& slot, const Values& values, const CallPlan& plan) const;
  std::vector<Slot> saved_slots() const;
  std::vector<TensorView> lay_out_between(const CallPlan& plan);
  Call lay_out(int order, const std::vector<Values>& inputs, const std::vector<Values>& saved,
               const CallPlan& plan);
  void add_emulation(const Call& call, const CallPlan& plan, Message& message) const;
  Message question(const Call& call, const CallPlan& plan);

  double timeout_;
  int place_;
  Arena arena_;
  std::vector<Served> workers_;  // the latest is last
  Support support_;
  double quickest_seconds_ = kInfinity;
  double slowest_seconds_ = 0;
  bool met_own_jvp_ = false;
  bool connected_ = false;
  bool contaminated_ = false;  // the latest worker must serve no other case
  const Case* case_ = nullptr;
  const Program* program_ = nullptr;
  const Target* target_ = nullptr;
};

}  // namespace opcheck
