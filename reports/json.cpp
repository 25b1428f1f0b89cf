#include <cmath>
#include <utility>

#include "reports/formats.h"
#include "reports/json_model.h"

namespace opcheck {
namespace {

using Json = ReportJson;
constexpr int kVersion = 1;
constexpr int kDeepestNesting = 200;

// Each type lists its fields once, for writing and for reading. `always` fields are written even
// when empty, and must be there to be read.
template <class Visitor>
void fields(Visitor& v, Element& x) {
  v.always("index", x.index);
  v.exact("got", x.got);
  v.exact("expected", x.expected);
  v.exact("allowed", x.allowed);
}

template <class Visitor>
void fields(Visitor& v, HeatMap& x) {
  v.always("rows", x.rows);
  v.always("columns", x.columns);
  v.always("rows_per_cell", x.rows_per_cell);
  v.always("columns_per_cell", x.columns_per_cell);
  v.always("cells", x.cells);
}

template <class Visitor>
void fields(Visitor& v, ConvergencePoint& x) {
  v.always("step", x.step);
  v.always("gap", x.gap);
  v.always("allowed", x.allowed);
}

template <class Visitor>
void fields(Visitor& v, Check& x) {
  v.always("kind", x.kind);
  v.always("order", x.order);
  v.always("tensor", x.tensor);
  v.always("status", x.status);
  v.always("worst_ratio", x.worst_ratio);
  v.optional("smallest_fault", x.smallest_fault);
  v.optional("smallest_lone_fault", x.smallest_lone_fault);
  v.optional("worst_ulps", x.worst_ulps);
  v.optional("rough", x.is_rough);
  v.optional("run", x.run);
  v.optional("message", x.message);
  v.optional("source", x.source);
  v.optional("shape", x.shape);
  v.optional("pattern", x.pattern);
  v.optional("worst", x.worst);
  v.optional("heat_map", x.heat_map);
  v.optional("histogram", x.histogram);
  v.optional("convergence", x.convergence);
}

template <class Visitor>
void fields(Visitor& v, Cause& x) {
  v.always("cause", x.cause);
  v.always("text", x.text);
  v.optional("allow", x.allow);
}

template <class Visitor>
void fields(Visitor& v, ShownInput& x) {
  v.always("name", x.name);
  v.always("dtype", x.dtype);
  v.always("shape", x.shape);
  v.always("values", x.values);
}

template <class Visitor>
void fields(Visitor& v, Finding& x) {
  v.always("found", x.found);
  v.always("lines", x.lines);
  v.always("causes", x.causes);
  v.embedded("spec", x.spec);
  v.optional("spec_file", x.spec_file);
  v.optional("repro", x.repro);
}

template <class Visitor>
void fields(Visitor& v, HuntSummary& x) {
  v.always("trials", x.trials);
  v.always("set_aside", x.discarded);
  v.always("pairs", x.pairs);
  v.always("pairs_covered", x.pairs_covered);
  v.always("covered", x.covered);
  v.optional("found", x.found);
  v.optional("spec_file", x.spec_file);
  v.optional("shrunk_case", x.shrunk_case);
  v.optional("set_aside_for", x.discarded_for);
  v.optional("further", x.further);
}

template <class Visitor>
void fields(Visitor& v, TestTolerance& x) {
  v.optional("atol", x.atol);
  v.optional("rtol", x.rtol);
  v.optional("ratio", x.ratio);
}

template <class Visitor>
void fields(Visitor& v, Audit& x) {
  v.always("function", x.function);
  v.always("place", x.place);
  v.always("verdict", x.verdict);
  v.always("held", x.held);
  v.optional("tolerance", x.tolerance);
  v.optional("tightest", x.tightest);
  v.optional("accepted", x.accepted);
  v.optional("needed", x.needed);
  v.optional("accepts_zeros", x.accepts_zeros);
}

template <class Visitor>
void fields(Visitor& v, CaseResult& x) {
  v.always("id", x.id);
  v.always("name", x.name);
  v.always("op", x.op);
  v.always("impl", x.impl);
  v.always("dtype", x.dtype);
  v.always("device", x.device);
  v.always("order", x.order);
  v.always("status", x.status);
  v.optional("reason", x.reason);
  v.optional("notes", x.notes);
  v.optional("not_implemented", x.not_implemented);
  v.optional("dump", x.dump);
  v.optional("zeroed_cotangents", x.zeroed_cotangents);
  v.optional("substituted", x.substituted);
  v.optional("output", x.output);
  v.optional("defaulted", x.defaulted);
  v.optional("change", x.change);
  v.optional("empty", x.is_empty);
  v.optional("position", x.position);
  v.optional("seconds", x.seconds);
  v.always("repro", x.repro);
  v.embedded("spec", x.spec);
  v.always("checks", x.checks);
  v.always("causes", x.causes);
  v.optional("inputs", x.inputs);
  v.optional("hunt", x.hunt);
  v.optional("audit", x.audit);
  v.optional("first_wrong_layer", x.first_wrong_layer);
}

template <class Visitor>
void fields(Visitor& v, Shard& x) {
  v.always("index", x.index);
  v.always("count", x.count);
  v.always("plan", x.plan);
  v.optional("alone", x.alone);
  v.optional("builds", x.builds);
}

template <class Visitor>
void fields(Visitor& v, DepthPoint& x) {
  v.always("layer", x.layer);
  v.always("tensor", x.tensor);
  v.always("order", x.order);
  v.always("status", x.status);
  v.optional("own_error", x.own_error);
  v.optional("budget", x.budget);
  v.optional("total_error", x.total_error);
}

template <class Visitor>
void fields(Visitor& v, ModelSummary& x) {
  v.always("depth", x.depth);
  v.always("not_covered", x.not_covered);
  v.always("unmatched", x.unmatched);
  v.always("notes", x.notes);
}

template <class Visitor>
void fields(Visitor& v, ReportHead& x) {
  v.optional("program_version", x.program_version);
  v.optional("seed", x.seed);
  v.optional("hardware", x.hardware);
  v.optional("plugins", x.plugins);
  v.optional("shards", x.shards);
  v.optional("requested", x.requested);
  v.optional("unselected", x.unselected);
  v.optional("interrupted", x.interrupted);
  v.optional("gone", x.gone);
  v.optional("first_wrong_layer", x.first_wrong_layer);
  v.optional("model", x.model);
}

template <class T>
concept Plain = std::is_integral_v<T> || std::is_same_v<T, std::string> ||
                requires { typename T::mapped_type; };

struct Writer {
  Json object = Json::object();

  template <class T>
  static Json write(T& x) {
    if constexpr (Plain<T>) {
      return x;
    } else if constexpr (std::is_same_v<T, double>) {
      return std::isfinite(x) ? Json(x) : Json();
    } else if constexpr (std::is_same_v<T, Exact>) {
      const double v = x.value;
      return std::isfinite(v) ? Json(v) : Json(std::isnan(v) ? "nan" : (v > 0 ? "inf" : "-inf"));
    } else if constexpr (std::is_same_v<T, Status>) {
      return status_name(x);
    } else if constexpr (requires { x.has_value(); }) {
      return x ? write(*x) : Json();
    } else if constexpr (requires { x.begin(); }) {
      Json list = Json::array();
      for (auto& each : x) list.push_back(write(each));
      return list;
    } else {
      Writer inner;
      fields(inner, x);
      return std::move(inner.object);
    }
  }
  template <class T>
  void always(const char* key, T& x) {
    object[key] = write(x);
  }
  template <class T>
  void optional(const char* key, T& x) {
    Json value = write(x);
    if (!value.empty() && value != Json(std::string())) object[key] = std::move(value);
  }
  void optional(const char* key, bool& x) {
    if (x) always(key, x);
  }
  void optional(const char* key, std::optional<std::string>& x) {
    if (x) always(key, x);
  }
  void optional(const char* key, HeatMap& x) {
    if (!x.cells.empty()) always(key, x);
  }
  // Where it matters which of the three a number is that is not finite.
  void exact(const char* key, double& x) {
    Exact number{x};
    always(key, number);
  }
  void embedded(const char* key, std::string& text) {
    object[key] = text.empty() ? Json() : Json::parse(text);
  }
};

struct Reader {
  const Json& object;

  template <class T>
  static void read(const Json& json, T& x) {
    if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
      const bool fits = json.is_number_unsigned()
                            ? std::in_range<T>(json.get<uint64_t>())
                            : json.is_number_integer() && std::in_range<T>(json.get<int64_t>());
      if (!fits)
        throw std::runtime_error(json.dump().substr(0, 40) + " is not a whole number in range");
      json.get_to(x);
    } else if constexpr (Plain<T>) {
      json.get_to(x);
    } else if constexpr (std::is_same_v<T, double>) {
      x = json.is_null() ? HUGE_VAL : json.get<double>();
    } else if constexpr (std::is_same_v<T, Exact>) {
      x.value = json.is_number()
                    ? json.get<double>()
                    : (json == "inf" ? HUGE_VAL : (json == "-inf" ? -HUGE_VAL : kNoFigure));
    } else if constexpr (std::is_same_v<T, Status>) {
      const auto found = std::ranges::find(status_names(), json.get<std::string>());
      if (found == status_names().end()) throw std::runtime_error("unknown status " + json.dump());
      x = static_cast<Status>(found - status_names().begin());
    } else if constexpr (requires { x.has_value(); }) {
      read(json, x.emplace());
    } else if constexpr (requires { x.begin(); }) {
      for (const Json& each : json.get_ref<const Json::array_t&>()) read(each, x.emplace_back());
    } else {
      Reader inner{json};
      fields(inner, x);
    }
  }
  template <class T>
  void always(const char* key, T& x) {
    read(object.at(key), x);
  }
  template <class T>
  void optional(const char* key, T& x) {
    if (object.contains(key) && !object[key].is_null()) always(key, x);
  }
  void exact(const char* key, double& x) {
    Exact number;
    always(key, number);
    x = number.value;
  }
  void embedded(const char* key, std::string& text) {
    if (object.contains(key) && !object[key].is_null()) text = object[key].dump();
  }
};

}  // namespace

Json head_json(const Report& report) {
  Json json{{"version", kVersion}};
  for (size_t i = 0; i < status_names().size(); ++i)
    json["summary"][status_names()[i]] = report.count(static_cast<Status>(i));
  Writer writer{std::move(json)};
  ReportHead head = report;
  if (report.model) writer.object["first_wrong_layer"] = nullptr;
  fields(writer, head);
  return std::move(writer.object);
}

Json case_json(CaseResult result) { return Writer::write(result); }

std::string json_line(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// One line for each case, so that a report can be compared and searched.
std::string json_report(const Report& report) {
  const Json head = head_json(report);
  std::string text = "{\n";
  for (const auto& [key, value] : head.items())
    text += "  \"" + key + "\": " + json_line(value) + ",\n";
  text += "  \"cases\": [";
  for (const CaseResult& each : report.cases)
    text += (&each == report.cases.data() ? "\n    " : ",\n    ") + json_line(case_json(each));
  return text += "\n  ]\n}\n";
}

Report parse_report(std::string_view text) {
  try {
    const Json json = Json::parse(text, [](int depth, Json::parse_event_t, const Json&) {
      if (depth > kDeepestNesting) throw std::runtime_error("it is past the nesting limit");
      return true;
    });
    if (!json.contains("summary")) throw std::runtime_error("it has no \"summary\"");
    if (json.at("version") != kVersion)
      throw std::runtime_error("its version is " + json["version"].dump() +
                               ", and this opcheck reads 1");
    Report report;
    Reader::read(json, report);
    Reader::read(json.at("cases"), report.cases);
    return report;
  } catch (const Json::exception& error) {
    const std::string what = error.what();
    throw std::runtime_error(what.substr(what.find("] ") + 2));
  }
}

}  // namespace opcheck
