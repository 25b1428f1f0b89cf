// Checks a kernel from inside a C++ test. C++17; link opcheck::check.
//
//   const opcheck::Result result = opcheck::Check("softmax")
//       .input("x", {"M", "N"}).dim("M", 8).dim("N", 259)
//       .forward([](const opcheck::KernelCall& c) { softmax(c["out"], c["x"], c["M"], c["N"]); })
//       .run();
//   if (!result) std::cerr << result;
//
// The functions run in this process, on the thread that calls `run`. The opcheck program runs
// beside it, and draws the data, computes the reference and judges.
#ifndef OPCHECK_CHECK_H
#define OPCHECK_CHECK_H

#include <opcheck/caller.h>
#include <opcheck/value.h>
#include <opcheck/view.h>

#include <functional>
#include <optional>
#include <ostream>
#include <vector>

namespace opcheck {

class Result {
 public:
  // Something was verified, and nothing failed or was inconclusive.
  bool passed() const { return verdict_ == OPCHECK_PASSED; }
  explicit operator bool() const { return passed(); }
  // The kernel is wrong. A mistake in the check itself is neither a pass nor this.
  bool failed() const { return verdict_ == OPCHECK_FAILED; }
  // Every case was declined, had no device, or is a known failure.
  bool skipped() const { return verdict_ == OPCHECK_SKIPPED; }

  // "passed", "failed", "refused" (the check makes no case), "inconclusive" or "skipped".
  const char* verdict() const {
    return std::array{"passed", "failed", "refused", "inconclusive", "skipped"}.at(verdict_);
  }
  // What `opcheck run` prints.
  const std::string& note() const { return note_; }
  // The JSON report; empty if the check was refused.
  const std::string& report() const { return report_; }

  friend std::ostream& operator<<(std::ostream& out, const Result& result) {
    return out << result.note_;
  }
  // For GoogleTest, whose matcher adds the note.
  friend void PrintTo(const Result& result, std::ostream* out) { *out << result.verdict(); }

 private:
  friend class Check;
  size_t verdict_ = OPCHECK_REFUSED;
  std::string note_ = "nothing was checked";
  std::string report_;
};

// As a spec spells it.
template <class T>
std::string dtype_of() {
  return type_name(kTypeCode<T>, 8 * sizeof(T));
}

// One case of a spec, or a sweep of them, with the functions to check. Each method is named after
// the key that it sets. Nothing is looked at before `run` or `hunt`.
class Check {
  using Name = const std::string&;

 public:
  // A library op, unless it is defined.
  explicit Check(Name op, const char* file = __builtin_FILE(), int line = __builtin_LINE())
      : place_(file + (':' + std::to_string(line))) {
    set("op", op);
  }
  // Every case of a spec file, with these functions for its `impl`. What is set applies to each.
  static Check from_spec(Name path, const char* file = __builtin_FILE(),
                         int line = __builtin_LINE()) {
    Check check("", file, line);
    check.settings_.clear();
    check.spec_ = path;
    return check;
  }

  // The op. Its inputs and attributes are those that the check sets, and its outputs are those of
  // the last statement. Each call of `define` adds lines.
  Check& define(const Value& statements) { return add("define", statements); }
  Check& outputs(const Value& names) { return set("outputs", names); }
  Check& aux(const Value& names) { return add("aux", names); }
  Check& in_place(Name output, Name input) { return put({"in_place", output}, input); }

  // The tensors. A list input takes a list of shapes.
  Check& input(Name name, const Value& shape) { return put({"inputs", name, "shape"}, shape); }
  template <class T>
  Check& input(Name name, const Value& shape) {
    return input(name, shape).tensor(name, "dtype", dtype_of<T>());
  }
  // Any other key of an input: "dtype", "layout", "values", "file" and so on.
  Check& tensor(Name input, Name key, const Value& value) {
    return put({"inputs", input, key}, value);
  }
  // fill("x", "uniform", {-1, 1})
  Check& fill(Name input, Name kind, const Value& numbers) {
    return tensor(input, "fill", object({{kind, numbers}}));
  }
  Check& values(Name input, const Value& numbers) { return tensor(input, "values", numbers); }
  // cotangent("out", "values", {1, 2}); expect("dx", "file", "dx.npy")
  Check& cotangent(Name result, Name key, const Value& value) {
    return put({"cotangents", result, key}, value);
  }
  Check& expect(Name result, Name key, const Value& value) {
    return put({"expect", result, key}, value);
  }
  Check& saved(Name name, const Value& shape) { return put({"saved", name, "shape"}, shape); }
  template <class T>
  Check& saved(Name name, const Value& shape) {
    return saved(name, shape).put({"saved", name, "dtype"}, dtype_of<T>());
  }
  Check& dim(Name name, int64_t size) { return put({"dims", name}, size); }
  Check& dims(std::initializer_list<std::pair<std::string, int64_t>> sizes) {
    for (const auto& [name, size] : sizes) dim(name, size);
    return *this;
  }
  Check& attr(Name name, const Value& value) { return put({"attrs", name}, value); }
  Check& dtype(Name name) { return set("dtype", name); }
  template <class T>
  Check& dtype() {
    return dtype(dtype_of<T>());
  }
  Check& out_dtype(Name name) { return set("out_dtype", name); }
  Check& out_dtype(Name result, Name name) { return put({"out_dtype", result}, name); }
  template <class T>
  Check& out_dtype() {
    return out_dtype(dtype_of<T>());
  }
  Check& sweep(Name name, const Value& values) { return put({"sweep", name}, values); }

  // The kernel's contract. Each call of those that take one name or a list adds to the earlier.
  Check& accumulates(const Value& results) { return add("accumulates", results); }
  Check& may_overwrite(const Value& tensors) { return add("may_overwrite", tensors); }
  Check& no_grad(const Value& inputs) { return add("no_grad", inputs); }
  Check& fixed(const Value& inputs) { return add("fixed", inputs); }
  Check& layouts(const Value& names) { return add("layouts", names); }
  Check& same_bits(const Value& names) { return add("same_bits", names); }
  // constraint("K", "multiple_of", 8)
  Check& constraint(Name name, Name rule, const Value& value) {
    return put({"constraints", name, rule}, value);
  }
  Check& vary(const Value& aspects) { return set("vary", aspects); }
  // precision("multiply", "tf32")
  Check& precision(Name key, const Value& value) { return put({"precision", key}, value); }
  Check& precision(Name result, Name key, const Value& value) {
    return put({"precision", result, key}, value);
  }
  Check& tolerance(double atol, double rtol = 0) {
    return put({"tolerance", "atol"}, atol).put({"tolerance", "rtol"}, rtol);
  }
  Check& ulps(double count) { return put({"tolerance", "ulp"}, count); }

  // How it is run. The order is that of the highest function, unless it is stated.
  Check& name(Name text) { return set("name", text); }
  Check& order(int highest) { return set("order", highest); }
  Check& device(Name cpu_cuda_or_emulated) { return set("device", cpu_cuda_or_emulated); }
  Check& stream(Name given_or_default) { return set("stream", given_or_default); }
  Check& mode(Name fused_or_eager) { return set("mode", fused_or_eager); }
  Check& seed(uint64_t number) { return set("seed", number); }
  Check& nan_rows(bool on = true) { return set("nan_rows", on); }
  Check& nan_unread(bool on = true) { return set("nan_unread", on); }
  Check& special_values(bool on = true) { return set("special_values", on); }
  Check& thresholds(bool on = true) { return set("thresholds", on); }
  Check& exhaustive(bool on = true) { return set("exhaustive", on); }
  Check& reads_past(int bytes) { return set("reads_past", bytes); }
  Check& forward_mode(bool on = true) { return set("forward_mode", on); }
  Check& finite_difference(Name key, const Value& value) {
    return put({"finite_difference", key}, value);
  }
  Check& known_failure(Name reason) { return set("known_failure", reason); }
  // Any key, as a whole.
  Check& set(Name key, const Value& value) { return put({key}, value); }
  // An option of the command: "-v", "--filter=*f16*", "--html=report.html", "--dump=tensors".
  Check& option(Name word) {
    options_.push_back(word);
    return *this;
  }

  // Each takes a `const KernelCall&`, and returns nothing or a code of opcheck/plugin.h. An
  // exception fails the case; opcheck::Unsupported skips it.
  template <class Function>
  Check& forward(Function function) {
    return keep(0, 0, std::move(function));
  }
  template <class Function>
  Check& backward(Function function) {
    return backward(1, std::move(function));
  }
  template <class Function>
  Check& backward(int order, Function function) {
    return keep(0, derivative(order), std::move(function));
  }
  // Jacobian-vector products. Giving one turns `forward_mode` on.
  template <class Function>
  Check& jvp(Function function) {
    return jvp(1, std::move(function));
  }
  template <class Function>
  Check& jvp(int order, Function function) {
    return keep(1, derivative(order), std::move(function));
  }

  [[nodiscard]] Result run() const { return perform({"run"}); }
  // Searches around the case for an input that fails, and shrinks it.
  [[nodiscard]] Result hunt(int64_t trials = 300) const {
    return perform({"hunt", "--trials=" + std::to_string(trials)});
  }

 private:
  struct Path {
    // NOLINTNEXTLINE(google-explicit-constructor)
    Path(std::string first, std::optional<std::string> second = {},
         std::optional<std::string> third = {})
        : key(std::move(first)), name(std::move(second)), part(std::move(third)) {}
    std::string key;
    std::optional<std::string> name;
    std::optional<std::string> part;
  };
  struct Setting {
    Path path;
    std::string json;
    bool appends;
  };
  using Kernel = std::function<int(const KernelCall&)>;
  struct Running {
    const Check* check;
    Result result;
  };

  Check& put(Path path, const Value& value, bool appends = false) {
    settings_.push_back({std::move(path), value.text(), appends});
    return *this;
  }
  Check& add(Name key, const Value& value) { return put({key}, value, true); }

  static size_t derivative(int order) {
    if (order < 1 || order > 3)
      throw std::invalid_argument("opcheck: a derivative's order is 1 to 3, not " +
                                  std::to_string(order));
    return static_cast<size_t>(order);
  }

  template <class Function>
  Check& keep(size_t mode, size_t order, Function function) {
    using Returned = std::invoke_result_t<Function&, const KernelCall&>;
    static_assert(std::is_void_v<Returned> || std::is_enum_v<Returned> ||
                      (std::is_integral_v<Returned> && !std::is_same_v<Returned, bool>),
                  "a kernel returns nothing, or a code that is 0 for success");
    kernels_[mode][order] = [function = std::move(function)](const KernelCall& call) mutable {
      if constexpr (std::is_void_v<Returned>) {
        function(call);
        return 0;
      } else {
        return static_cast<int>(function(call));
      }
    };
    return *this;
  }

  static int serve(void* user, int is_jvp, const opcheck_call* call) try {
    const auto order = static_cast<size_t>(call->order);
    const auto& kernels = static_cast<Running*>(user)->check->kernels_;
    return with_return_code(call, std::cref(kernels[is_jvp != 0 && order > 0 ? 1 : 0][order]));
  } catch (...) {
    static_cast<void>(std::snprintf(call->message, call->message_size, "it threw an exception"));
    return OPCHECK_ERROR;
  }

  static void conclude(void* user, int verdict, const char* note, const char* report) {
    Result& result = static_cast<Running*>(user)->result;
    result.note_ = note;
    result.report_ = report;
    result.verdict_ = static_cast<size_t>(verdict);
  }

  uint32_t orders_of(size_t mode) const {
    uint32_t bits = 0;
    for (size_t order = 0; order < 4; ++order) bits |= kernels_[mode][order] ? 1U << order : 0U;
    return bits;
  }

  Result perform(const std::vector<std::string>& command) const {
    const auto text = [](const std::optional<std::string>& x) { return x ? x->c_str() : nullptr; };
    std::vector<opcheck_setting> settings;
    settings.reserve(settings_.size());
    for (const Setting& each : settings_) {
      settings.push_back({each.path.key.c_str(), text(each.path.name), text(each.path.part),
                          each.json.c_str(), each.appends ? 1 : 0});
    }
    std::vector<const char*> words;
    for (const auto* list : {&command, &options_}) {
      for (const std::string& word : *list) words.push_back(word.c_str());
    }
    Running running{this, {}};
    const opcheck_job job{place_.c_str(), text(spec_),  settings.data(), settings.size(),
                          words.data(),   words.size(), orders_of(0),    orders_of(1),
                          &running,       &serve,       &conclude};
    opcheck_run_job(&job);
    return std::move(running.result);
  }

  std::string place_;
  std::optional<std::string> spec_;
  std::vector<Setting> settings_;
  std::vector<std::string> options_;
  std::array<std::array<Kernel, 4>, 2> kernels_;  // by mode, reverse first, and by order
};

}  // namespace opcheck

#endif
