// A reference's trace, and what a model recorded of it.
#pragma once

#include "checker/models/recording.h"
#include "checker/models/sketch.h"
#include "checker/worker/harness.h"

namespace opcheck {

// A recorded tensor that stands for one step.
struct Point {
  std::string name;
  int tensor = 0;
  std::optional<int> gradient;
  Arrangement arrangement;
  bool is_named = false;  // else it was found by its values
  bool is_exact = false;  // the step's users had these very values
};

using Points = std::map<int, Point>;  // by step

struct ModelSettings {
  Allowances precision;
  Device device = Device::kCpu;
  double memory = kInfinity;  // bytes that one span may need
  // Is told of each layer as it is begun, with the share of the pass that is done.
  std::function<void(int order, const std::string& layer, double done)> on_layer;
};

// From the value of a spec's key "precision". Throws Error.
Allowances allowances_of(const Json& precision);

struct Model {
  const ModelTrace& trace;
  Recording& recording;
  const ModelSettings& settings;
  Harness& harness;  // the search for causes needs one, but calls no kernel
  Points points;     // so far

  bool is_cut(int step) const { return points.contains(step); }
  // From the nearest points before them.
  Span span_to(std::vector<int> targets) const {
    return trace.span_to(std::move(targets), [this](int step) { return is_cut(step); });
  }
  // Of an input, or of a step that has a point.
  Values recorded_at(int step) const;
  Values gradient_at(int step) const;
  Values values_of(const Point& point, int step) const;
  std::string label_of(int step) const;

  // Shows the fp64 value of each target, as computed from the nearest of `from` before it. A value
  // is held only until its last use.
  void evaluate(const std::vector<int>& targets, const Points& from,
                const std::function<void(int step, const Values&)>& see) const;
};

// The root mean square of got - exact over that of exact, without masks and what is not finite.
double relative_error(const Values& got, const Values& exact);

}  // namespace opcheck
