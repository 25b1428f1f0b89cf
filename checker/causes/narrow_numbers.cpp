// Fewer bits than the case allows: in the inputs, the steps, the sums or the store.
#include <bit>

#include "checker/causes/allowance.h"
#include "ops/graph/evaluate.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

enum class Cut : uint8_t { kNearestEven, kNearestAway, kTowardZero };

Values shortened(const Values& x, int bits, Cut cut) {
  if (cut == Cut::kNearestEven) return rounded(x, {"", bits, kF32.min_exponent, kInfinity});
  const uint64_t last = uint64_t{1} << (kF64.fraction_bits - bits);
  const uint64_t nudge = cut == Cut::kNearestAway ? last / 2 : 0;
  return map(
      [=](double v) {
        return is_finite(v)
                   ? std::bit_cast<double>((std::bit_cast<uint64_t>(v) + nudge) & ~(last - 1))
                   : v;
      },
      x);
}

std::string bits_text(int bits, Cut cut) {
  const std::map<int, std::string> known{
      {23, "f32"}, {10, "TF32 or f16"}, {7, "bf16"}, {3, "fp8 e4m3"}, {2, "fp8 e5m2"}};
  const std::string size = cat(bits, " fraction bits");
  return cat(cut == Cut::kTowardZero ? "cut to " : "rounded to ",
             known.contains(bits) ? cat(known.at(bits), " (", size, ")") : size);
}

// A hypothesis that the kernel computes as the remedy's model does.
Hypothesis modelled(const Symptom& symptom, const Cause& cause, const Remedy& remedy) {
  return {{cause, remedy},
          [&symptom, model = remedy.model](const Inputs& inputs) {
            return evaluate_with(symptom, inputs, model);
          },
          true};
}

// The format that admits this shortening, if one does. Only TF32 is cut as a matter of course.
std::optional<Format> admitting_format(int bits, Cut cut, bool is_operand) {
  if (is_operand && bits == kTF32.fraction_bits) return kTF32;
  for (const Format& format : {kF32, kF16, kBF16, kF8E4M3, kF8E5M2}) {
    if (format.fraction_bits == bits && cut != Cut::kTowardZero) return format;
  }
  return std::nullopt;
}

Hypothesis narrow_operands(const Symptom& symptom, int bits, Cut cut) {
  const auto model = [&graph = symptom.graph(), bits, cut](int id, const Arrays& x) {
    return graph[id].primitive->rounds_operands
               ? value_of(graph[id], {shortened(x[0], bits, cut), shortened(x[1], bits, cut)})
               : Values();
  };
  const std::optional<Format> format = admitting_format(bits, cut, true);
  Hypothesis hypothesis = modelled(
      symptom,
      {"narrow_inputs", cat("the operands of the products are ", bits_text(bits, cut), ".")},
      {.precision = {.multiply = format}, .model = model});
  if (!format) hypothesis.explanation.remedy.reset();
  return hypothesis;
}

// The node's value, if it is computed from these input slots after they are shortened.
Values from_narrow_inputs(const Graph& graph, int id, Arrays x, const std::vector<size_t>& slots,
                          const std::function<Values(const Values&)>& shorten) {
  bool reads = false;
  for (size_t i = 0; i < x.size(); ++i) {
    const Node& source = graph[graph[id].arguments[i]];
    if (!source.is("input") || !contains(slots, static_cast<size_t>(source.number))) continue;
    x[i] = shorten(x[i]);
    reads = true;
  }
  return reads ? value_of(graph[id], x) : Values();
}

Hypothesis narrow_inputs(const Symptom& symptom, const std::vector<size_t>& group, int bits,
                         Cut cut) {
  const Graph& graph = symptom.graph();

  const std::vector<std::string> names =
      collect(group, [&](size_t i) { return symptom.order().inputs[i].name; });
  const auto shorten = [bits, cut](const Values& x) { return shortened(x, bits, cut); };
  Hypothesis hypothesis{
      {{"narrow_inputs", cat(join(names, " and "), names.size() == 1 ? " is " : " are ",
                             bits_text(bits, cut), ".")}},
      [&symptom, group, shorten](Inputs inputs) {
        for (const size_t i : group) inputs[i] = shorten(inputs[i]);
        return evaluate_with(symptom, inputs);
      }};
  const std::optional<Format> format = admitting_format(bits, cut, false);
  if (!format) return hypothesis;
  Remedy& remedy = hypothesis.explanation.remedy.emplace();
  const auto multiplies = [&](int id) { return graph[id].primitive->rounds_operands; };
  (std::ranges::any_of(symptom.nodes(), multiplies) ? remedy.precision.multiply
                                                    : remedy.precision.intermediate) = format;
  remedy.model = [&graph, group, shorten](int id, const Arrays& x) {
    return from_narrow_inputs(graph, id, x, group, shorten);
  };
  return hypothesis;
}

// The result's own step first, then the sums, which kernels most often store.
std::vector<int> likely_stored(const Symptom& symptom) {
  constexpr size_t kMostNodes = 24;
  const Graph& graph = symptom.graph();
  std::vector<int> nodes = symptom.nodes();
  std::erase_if(nodes, [&](int id) { return !graph[id].rounds(); });
  std::ranges::reverse(nodes);
  if (!nodes.empty())
    std::stable_partition(nodes.begin() + 1, nodes.end(),
                          [&](int id) { return graph[id].terms > 0; });
  if (nodes.size() > kMostNodes) nodes.erase(nodes.begin() + kMostNodes, nodes.end());
  return nodes;
}

void add_narrow_steps(const Symptom& symptom, const Format& format, std::vector<Hypothesis>& all) {
  const Graph& graph = symptom.graph();
  const std::vector<int> nodes = likely_stored(symptom);
  if (nodes.empty()) return;
  const auto add = [&](const std::string& what, const std::string& step, const Override& model) {
    all.push_back(modelled(symptom,
                           {"narrow_intermediate", cat(what, " rounded to ", format.name,
                                                       " before the result is computed.")},
                           {.precision = {.intermediate = format}, .step = step, .model = model}));
  };
  const std::string& name = symptom.slot().name;
  for (const int id : nodes) {
    const std::string step = step_of(symptom, id);
    const std::string what = graph[id].is(Family::kSum) ? "a sum" : "a value";
    add(id == nodes[0]
            ? name + " is"
            : cat(what, step.empty() ? " behind " + name : " in the step " + step, " is"),
        step, [&graph, id, format](int at, const Arrays& x) {
          return at == id ? rounded(value_of(graph[id], x), format) : Values();
        });
  }
  const Override everywhere = model_of(symptom, {{.intermediate = format}});
  add("every step is", "", everywhere);
  // As before a `.float()`.
  for (const int id : std::span(nodes).subspan(1)) {
    add("the first steps are", "",
        [everywhere, before = graph.needed_by(std::array{id})](int at, const Arrays& x) {
          return std::ranges::binary_search(before, at) ? everywhere(at, x) : Values();
        });
  }
  // As a table of 16-bit numbers has it.
  add(cat("the inputs and ", name, " are"), "",
      [&graph, format, last = nodes[0], slots = symptom.input_slots()](int id, const Arrays& x) {
        const auto shorten = [&](const Values& v) { return rounded(v, format); };
        const Values y = from_narrow_inputs(graph, id, x, slots, shorten);
        return id == last ? shorten(y ? y : value_of(graph[id], x)) : y;
      });
}

}  // namespace

std::vector<Hypothesis> narrow_input_hypotheses(const Symptom& symptom) {
  const std::vector<Slot>& slots = symptom.order().inputs;
  const std::vector<size_t> read = symptom.input_slots();
  const double error = symptom.relative_error();
  std::vector<Hypothesis> all;
  if (!(error > 0 && error < 0.5) || read.empty()) return all;
  std::vector<std::vector<size_t>> groups{read};
  for (size_t i = 0; i < read.size() && read.size() > 1; ++i) groups.push_back({read[i]});
  const auto single = [&symptom](int id, const std::vector<Values>&) {
    const Node& node = symptom.graph()[id];
    return node.is("constant") ? Values::constant({}, round_to(kF32, node.number)) : Values();
  };
  all.push_back({{{"narrow_inputs", "the op's constants and attributes are rounded to f32."}},
                 [&symptom, single](const Inputs& inputs) {
                   return evaluate_with(symptom, inputs, single);
                 }});
  const int near = -std::ilogb(error) - 2;
  // A bit or two fewer than the dtype has looks like any other rounding.
  const int most = format_of(slots[read[0]].dtype).fraction_bits - 3;
  for (int bits = std::max(1, near - 3); bits <= std::min(near + 4, most); ++bits) {
    for (const Cut cut : {Cut::kNearestEven, Cut::kNearestAway, Cut::kTowardZero}) {
      all.push_back(narrow_operands(symptom, bits, cut));
      for (const std::vector<size_t>& group : groups)
        all.push_back(narrow_inputs(symptom, group, bits, cut));
    }
  }
  return all;
}

std::vector<Hypothesis> narrow_step_hypotheses(const Symptom& symptom) {
  // Later steps may damp or swell one rounding about this much.
  constexpr double kGain = 1024;
  const Precision own = symptom.verification.dataset().precision(symptom.slot());
  const double error = symptom.relative_error();
  std::vector<Hypothesis> all;
  if (symptom.invocation.is_exact) return all;
  for (const Format& format :
       formats_below(own.typed_intermediate ? own.compute : own.intermediate)) {
    // A few errors may be tiny by chance.
    const bool is_too_small = symptom.got().size() >= 16 && error < format.unit() / kGain;
    if (!is_too_small && error < std::min(0.5, kGain * format.unit()))
      add_narrow_steps(symptom, format, all);
  }
  return all;
}

std::vector<Hypothesis> accumulator_hypotheses(const Symptom& symptom) {
  const int64_t length = longest_sum(symptom);
  std::vector<Hypothesis> all;
  if (length < 2 || symptom.invocation.is_exact) return all;
  const Precision own = symptom.verification.dataset().precision(symptom.slot());
  for (const Format& format : formats_below(own.accumulate)) {
    if (!coverage_of(symptom, {{.accumulate = format}}).passes) continue;
    for (int64_t block = 1; block < length; block *= 2) {
      for (const bool running : {true, false}) {
        if (block == 1 && !running) continue;
        const auto model = [&graph = symptom.graph(), format, block, running](int id,
                                                                              const Arrays& x) {
          return narrow_sum(graph[id], x, format, block, running);
        };
        const std::string text = block == 1 ? cat("sums are accumulated in ", format.name, ".")
                                            : cat("partial sums are rounded to ", format.name,
                                                  ", every ", block, " terms.");
        all.push_back(modelled(symptom, {"narrow_accumulator", text},
                               {.precision = {.accumulate = format}, .model = model}));
        all.back().cost += 32.0 / static_cast<double>(block);
      }
    }
  }
  return all;
}

std::optional<Explanation> truncating_store(const Symptom& symptom) {
  const Format& format = format_of(symptom.slot().dtype);
  if (format == kF64) return std::nullopt;
  // Only the elements that rounding would have sent away from zero tell the two apart.
  const Values& value = symptom.expected().value;
  const Values nearest = rounded(value, format);
  const Values cut = shortened(value, format.fraction_bits, Cut::kTowardZero);
  const auto tells = [least = format.smallest_normal()](double n, double c) {
    return n != c && std::abs(c) >= least && is_finite(n);
  };
  const int64_t telling = count_if(tells, nearest, cut);
  const int64_t cut_off =
      count_if([&](double g, double n, double c) { return tells(n, c) && g == c; }, symptom.got(),
               nearest, cut);
  const int64_t below =
      count_if([&](double g, double n,
                   double c) { return n == c && std::abs(g) < std::abs(c) && tells(1, c); },
               symptom.got(), nearest, cut);
  if (telling < 8 || 10 * cut_off < 9 * telling || 10 * below > telling) return std::nullopt;
  Remedy remedy{{.rounding = Rounding::kTruncate}};
  if (!coverage_of(symptom, remedy).passes) return std::nullopt;
  remedy.model = [&program = symptom.program(), orders = symptom.verification.orders()](
                     int id, const Arrays& x) {
    for (int order = 0; order < orders; ++order) {
      for (const Slot& slot : program.at_order(order).outputs) {
        if (!slot.present() || x.empty() || program.graph().behind_views(slot.node) != id) continue;
        return map([&](double v) { return is_finite(v) ? cut_to(format_of(slot.dtype), v) : v; },
                   value_of(program.graph()[id], x));
      }
    }
    return Values();
  };
  return Explanation{
      {"truncation", cat(symptom.slot().name, " is truncated toward zero when it is stored as ",
                         format.name, ", not rounded to nearest.")},
      remedy};
}

}  // namespace opcheck
