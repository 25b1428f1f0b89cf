// What a run found. Every report format is a view of these types.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace opcheck {

// A figure that does not apply, or is not finite. JSON writes it as null.
constexpr double kNoFigure = std::numeric_limits<double>::quiet_NaN();

enum class Status : uint8_t { kPassed, kFailed, kInconclusive, kSkipped, kKnownFailure };

// In the order of Status.
const std::vector<std::string>& status_names();
const std::string& status_name(Status status);

struct Element {
  std::vector<int64_t> index;
  double got = 0;
  double expected = 0;
  double allowed = 0;
};

// Error over budget, with the last axis across and all others down, pooled by maximum.
struct HeatMap {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t rows_per_cell = 1;
  int64_t columns_per_cell = 1;
  std::vector<double> cells;
};

// A central difference at one step, and how far the kernel's derivative lies from it.
struct ConvergencePoint {
  double step = 0;
  double gap = 0;
  double allowed = 0;
};

// The histogram counts error over budget by decade: below 1e-3, ..., up to 1, ..., above 1e4.
constexpr int kHistogramLowest = -3;
constexpr int kHistogramBins = 9;

struct Check {
  std::string kind;  // report.schema.json lists them
  int order = 0;
  std::string tensor;
  Status status = Status::kPassed;
  double worst_ratio = 0;  // error over what was allowed
  std::string run;         // the call that came out worst, unless it was the first
  std::string message;
  std::string source;  // of a layer: the reference's lines, such as "model.py:31-33"
  // The smallest relative error that would have failed: on every element, and on a typical one.
  double smallest_fault = kNoFigure;
  double smallest_lone_fault = kNoFigure;
  double worst_ulps = kNoFigure;  // of an element-wise function of one input
  bool is_rough = false;  // it passed a tighter budget than the true one, and these are its figures

  bool contradicts_opcheck = false;  // finite differences disagree with its own derivative

  // Of a failure.
  std::vector<int64_t> shape;
  std::string pattern;  // where the errors lie
  std::vector<Element> worst;
  HeatMap heat_map;
  std::vector<int64_t> histogram;
  std::vector<ConvergencePoint> convergence;
};

struct Cause {
  std::string cause;
  std::string text;
  std::string allow;  // the line of spec that admits it, if it may be intended

  bool operator==(const Cause&) const = default;
};

// A number that is written in full, also if it is not finite.
struct Exact {
  double value = 0;
};

// An input of the call that failed, if it is small.
constexpr int64_t kMostShownElements = 64;
constexpr size_t kMostShownInputs = 16;
struct ShownInput {
  std::string name;
  std::string dtype;
  std::vector<int64_t> shape;
  std::vector<Exact> values;  // in row-major order
};

// A further fault of a hunt, after the one that the case's own checks show.
struct Finding {
  std::string found;
  std::vector<std::string> lines;  // what went wrong
  std::vector<Cause> causes;
  std::string spec;  // JSON
  std::string spec_file;
  std::string repro;
};

struct HuntSummary {
  int64_t trials = 0;
  int64_t discarded = 0;
  int64_t pairs = 0;  // of choices
  int64_t pairs_covered = 0;
  std::map<std::string, std::vector<std::string>> covered;  // the choices tried, by what they vary
  std::string found;                                        // how the failing trial differs
  std::string spec_file;
  std::string shrunk_case;                       // in JSON, where there is no such file
  std::map<std::string, int64_t> discarded_for;  // trials, by reason
  std::vector<Finding> further;
};

// A test's tolerance. It has `atol` and `rtol`, or a `ratio`, or neither if it is not known.
struct TestTolerance {
  double atol = kNoFigure;
  double rtol = kNoFigure;
  double ratio = kNoFigure;  // the root mean square of the difference, over that of the reference
};

// One comparison of an audited test.
struct Audit {
  std::string function;  // the test's id without its parameters
  std::string place;     // of the comparison, such as "test_norm.py:31"
  // right, wrong or unchecked. If the kernel is right and the comparison failed: too_tight,
  // reference_inaccurate or other_failure.
  std::string verdict;
  bool held = false;  // the test's own comparison
  TestTolerance tolerance;
  TestTolerance tightest;  // that a right kernel would still meet
  // The relative error of a typical element that each of the two accepts.
  double accepted = kNoFigure;
  double needed = kNoFigure;
  bool accepts_zeros = false;
};

struct CaseResult {
  std::string id;
  std::string name;
  std::string op;
  std::string impl;
  std::string dtype;
  std::string device;
  int order = -1;  // the order reached
  Status status = Status::kPassed;
  std::string reason;              // for a status that no check explains
  std::vector<std::string> notes;  // such as the path that ran, or why the next order did not
  std::string not_implemented;     // why the next order did not run, if the case does not demand it
  std::string dump;                // the folder that its tensors were saved in
  std::string output;              // what a failing kernel printed
  std::string repro;
  std::string spec;                    // JSON
  std::vector<std::string> defaulted;  // "impl" and "order", where the spec leaves them open
  std::string change;                  // since the baseline: "newly_failing" or "fixed"
  bool is_empty = false;               // no result has an element
  int64_t position = 0;                // in the whole run, across shards
  double seconds = 0;
  std::map<std::string, double> zeroed_cotangents;  // the share next to kinks, by name
  std::vector<Check> checks;
  std::vector<Cause> causes;
  std::vector<ShownInput> inputs;
  std::vector<std::string>
      substituted;  // inputs that had other values than the user's in that call
  std::optional<HuntSummary> hunt;
  std::optional<std::string> first_wrong_layer;  // of a kernel that is made of modules
  std::optional<Audit> audit;
};

struct Shard {
  int index = 1;
  int count = 1;
  std::string plan;    // equal for the shards of one run
  bool alone = false;  // it was chosen for a process that was started without the others
  std::map<std::string, std::string> builds;  // a hash of each kernel's sources, by its first case
};

// One tensor of a model. Each error is a root mean square, relative to that of the tensor.
struct DepthPoint {
  std::string layer;
  std::string tensor;
  int order = 0;
  Status status = Status::kPassed;
  double own_error = kNoFigure;    // against the reference, on the model's own inputs to the layer
  double budget = kNoFigure;       // the most that rounding explains of that
  double total_error = kNoFigure;  // against the reference, run from the model's inputs
};

// What a comparison of two models found, beside one case for each layer.
struct ModelSummary {
  std::vector<DepthPoint> depth;  // the forward pass, and then the backward pass
  std::vector<std::string> not_covered;
  std::vector<std::string> unmatched;  // recorded tensors that the reference does not have
  std::vector<std::string> notes;
};

// What a report says of the whole run.
struct ReportHead {
  std::string program_version;
  std::optional<uint64_t> seed;  // of the command line
  std::string hardware;
  std::map<std::string, std::string> plugins;    // SHA-256, by name
  std::vector<Shard> shards;                     // those that it holds; none for a whole run
  std::vector<std::string> requested;            // each --impl
  std::vector<std::string> unselected;           // filters and operands that give no case
  std::string interrupted;                       // why the run stopped early
  std::vector<std::string> gone;                 // ids of the baseline
  std::optional<std::string> first_wrong_layer;  // its path in the reference; empty for the root
  std::optional<ModelSummary> model;
};

struct Report : ReportHead {
  std::vector<CaseResult> cases;

  int64_t count(Status status) const;
  bool is_audit() const { return !cases.empty() && cases.front().audit && cases.back().audit; }
};

}  // namespace opcheck
