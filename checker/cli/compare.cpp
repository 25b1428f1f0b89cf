// Compares a recorded model with its reference.
#include <iostream>

#include "checker/cli/commands.h"
#include "checker/cli/conclusion.h"
#include "checker/cli/outputs.h"
#include "checker/models/comparison.h"
#include "checker/support/progress.h"
#include "checker/worker/python.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

namespace fs = std::filesystem;

// What the operand and --reference name.
struct Sides {
  ImplementationName reference;
  std::string title;  // of the model
  fs::path onnx;
  fs::path dump;

  bool has_caller() const { return reference.name == "caller"; }
};

Sides sides_of(const Options& options) {
  const bool has_caller = options.reference.starts_with("caller:");
  Sides sides;
  if (has_caller || options.reference.starts_with("torch:"))
    sides.reference = parse_implementation(options.reference, fs::current_path());
  if (!has_caller && sides.reference.function.empty())
    throw Error(cat("--reference takes torch:FILE.py:NAME, but is \"", options.reference, "\"."));
  if (!has_caller && options.inputs.empty())
    throw Error("compare needs --inputs, a file with the arguments that the model was run on.");
  const std::string& recorded = options.operands[0];
  if (has_caller && recorded.starts_with("caller:")) {
    sides.title = recorded.substr(recorded.find(':') + 1);
    return sides;
  }
  const fs::path path = fs::absolute(recorded).lexically_normal();
  std::error_code ignored;
  if (!fs::exists(path, ignored)) throw Error(cat("there is no file or folder ", recorded, "."));
  sides.title = (path.has_filename() ? path : path.parent_path()).filename();
  (lower_case(path.extension().string()) == ".onnx" ? sides.onnx : sides.dump) = path;
  return sides;
}

Allowances read_precision_option(const std::string& text) {
  if (text.empty()) return {};
  const Json precision = Json::parse(text, nullptr, false);
  if (!precision.is_object())
    throw Error(
        cat(R"(--precision takes a JSON object, such as {"multiply": "tf32"}, but is )", text));
  return allowances_of(precision);
}

void add_inputs_file(const std::string& path, Exchange& request) {
  const TensorFile file(path);
  if (file.names().empty()) throw Error(cat(path, " holds no tensor."));
  for (size_t i = 0; i < file.names().size(); ++i) {
    const NpyArray array = file.read(i);
    request.add("slots", file.names()[i], array.values, array.dtype.value_or(DType::kI64));
  }
}

ModelComparison compare_sides(const Options& options, const Sides& sides, const AskPython& ask,
                              ModelSettings& settings, DType& dtype) {
  const int order = options.reading.order.value_or(0);
  if (order > 1) throw Error(cat("compare takes order 0 or 1, but it is ", order, "."));
  const Json source{{"file", path_text(sides.reference.file)},
                    {"function", sides.reference.function}};
  Exchange request("model_record", dumped(source));
  request.question["order"] = order;
  if (!sides.onnx.empty()) request.question["onnx"] = path_text(sides.onnx);
  if (!sides.has_caller()) add_inputs_file(options.inputs, request);
  Recording recording(ask, sides.reference.name, request, sides.dump);
  if (order > 0 && !recording.is_from_hooks && recording.raised.empty())
    throw Error("order 1 needs a PyTorch model: an ONNX file or a dump has no backward pass.");
  if (recording.device != Device::kCpu) settings.device = recording.device;
  dtype = options.reading.dtype ? *options.reading.dtype : recording.dtype();
  if (is_minifloat(dtype))
    throw Error(
        cat("a model computes in f64, f32, f16 or bf16, but not in ", dtype_name(dtype), "."));
  Harness harness(options.schedule.timeout);
  return compare_model(recording, dtype, order, settings, harness);
}

}  // namespace

int compare_command(const Options& options) {
  const Sides sides = sides_of(options);
  require_safe_outputs(options, Report());
  const std::optional<Report> baseline =
      options.baseline.empty() ? std::nullopt : std::optional(read_report(options.baseline));
  Terminal terminal = make_terminal(options);
  const AskPython ask = python_importers();
  std::string activity;
  ModelSettings settings{read_precision_option(options.precision),
                         options.selection.device.value_or(Device::kCpu), options.schedule.memory,
                         [&](int order, const std::string& layer, double done) {
                           activity = cat(static_cast<int>(100 * done), "% of the ",
                                          order == 0 ? "forward" : "backward", " pass, at ", layer);
                         }};
  const Progress progress(
      std::chrono::seconds(terminal.is_interactive() ? 1 : 10), [&](const std::string&) {
        if (sides.has_caller()) {
          ask("caller", dumped({{"ask", "model_progress"}, {"text", activity}}));
        } else {
          terminal.activity(sides.title, activity, std::cerr);
        }
      });
  Report report{{.program_version = OPCHECK_VERSION, .hardware = hardware()}};
  DType dtype = DType::kF32;
  catch_interrupts();
  try {
    ModelComparison found = compare_sides(options, sides, ask, settings, dtype);
    report.cases = std::move(found.layers);
    report.model = std::move(found.summary);
    report.first_wrong_layer = found.first_wrong_layer;
  } catch (const Interrupted&) {
    report.interrupted = "it was interrupted";
  }
  const Baseline before(baseline.value_or(Report{}));
  for (CaseResult& layer : report.cases) {
    layer.id = cat(layer.name, "@", sides.title);
    layer.op = sides.has_caller() ? sides.reference.text : sides.reference.function;
    layer.impl = sides.title;
    layer.dtype = dtype_name(dtype);
    layer.device = device_names().at(static_cast<size_t>(settings.device));
    layer.position = &layer - report.cases.data();
    if (baseline) layer.change = before.change(layer);
  }
  if (baseline) report.gone = before.gone(collect(report.cases, &CaseResult::id));
  terminal.add_all(report);
  return conclude(options, report, terminal);
}

}  // namespace opcheck
