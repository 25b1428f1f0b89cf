// Fewer bits than the case allows: in the inputs, in the sums or in the store.
#include <bit>

#include "checker/causes/hypothesis.h"
#include "checker/checks/quotient.h"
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

std::string allowance(const std::string& key, std::string_view value) {
  return cat(R"("precision": {")", key, "\": \"", value, "\"}");
}

bool passes_with(const Symptom& symptom, const std::function<void(Precision&)>& allow) {
  const auto precision = [&](const Slot& slot) {
    Precision wider = symptom.verification.dataset().precision(slot);
    const Precision before = wider;
    allow(wider);
    wider.typed_accumulate &= wider.accumulate == before.accumulate;
    wider.typed_intermediate &= wider.intermediate == before.intermediate;
    return wider;
  };
  const Invocation& invocation = symptom.invocation;
  Scores scores;
  for (const int samples : {limits::kSamples, limits::kMoreSamples}) {
    const Expected expected = reference(symptom.verification.program(), invocation.order,
                                        invocation.inputs, precision, samples)[symptom.output];
    scores = score(symptom.got(), {&expected});
    if (!scores.in_doubt) break;
  }
  return scores.passed();
}

std::string bits_text(int bits, Cut cut) {
  const std::map<int, std::string> known{
      {23, "f32"}, {10, "TF32 or f16"}, {7, "bf16"}, {3, "fp8 e4m3"}, {2, "fp8 e5m2"}};
  const std::string size = cat(bits, " fraction bits");
  return cat(cut == Cut::kTowardZero ? "cut to " : "rounded to ",
             known.contains(bits) ? cat(known.at(bits), " (", size, ")") : size);
}

// Adds along the last summed axis in blocks, rounding each block and, if `running`, each total.
Values narrow_sum(const Node& node, const std::vector<Values>& x, const Format& format,
                  int64_t block, bool running) {
  const bool is_product = node.is("contract");
  const Axes summed =
      (is_product ? node.contraction.summed() : node.axes) & long_axes(x[0].shape());
  if (summed == 0) return {};
  const int64_t axis = std::bit_width(summed) - 1;
  const int64_t length = x[0].shape()[axis];
  Values total = Values::constant(node.shape, 0);
  for (int64_t start = 0; start < length; start += block) {
    std::vector<Values> part = x;
    Slice slice{axis, start, 1, std::min(block, length - start)};
    part[0] = x[0].sliced(slice);
    if (is_product) {
      slice.axis = std::countr_zero(node.contraction.opposite(axis_bit(axis)));
      part[1] = x[1].sliced(slice);
    }
    total =
        map([=](double t,
                double p) { return running ? round_to(format, t + p) : t + round_to(format, p); },
            total, value_of(node, part));
  }
  return total;
}

int64_t longest_sum(const Symptom& symptom) {
  int64_t longest = 0;
  for (const int id : symptom.nodes()) {
    const Node& node = symptom.graph()[id];
    if (node.discrete || !node.is(Family::kSum)) continue;
    if (!node.adds_along_axes()) {
      longest =
          std::max(longest, node.is("convolve")
                                ? node.terms
                                : symptom.graph()[node.arguments.back()].shape[node.slice.axis]);
      continue;
    }
    const Axes summed = node.is("sum") ? node.axes : node.contraction.summed();
    longest = std::max(longest, extent(symptom.graph()[node.arguments[0]].shape, summed));
  }
  return longest;
}

// The formats narrower than the case's accumulator whose budget the result fits, widest first.
std::vector<Format> fitting_accumulators(const Symptom& symptom) {
  std::vector<Format> formats;
  const int allowed =
      symptom.verification.dataset().precision(symptom.slot()).accumulate.fraction_bits;
  if (longest_sum(symptom) < 2 || symptom.invocation.exact) return formats;
  for (const Format& format : {kF32, kF16, kBF16}) {
    if (format.fraction_bits < allowed &&
        passes_with(symptom, [&](Precision& p) { p.accumulate = format; }))
      formats.push_back(format);
  }
  return formats;
}

// The format, narrower than its dtype, that a result which is right otherwise has passed through.
std::optional<Format> narrow_result(const Symptom& symptom) {
  const Values& got = symptom.got();
  for (const Format& format : {kBF16, kF16, kF32}) {
    const auto matches = [format](double g, double v) { return g == round_to(format, v); };
    if (format.fraction_bits < format_of(symptom.slot().dtype).fraction_bits && got.size() >= 16 &&
        10 * count_if(matches, got, symptom.expected().value) >= 9 * got.size() &&
        passes_with(symptom, [&](Precision& p) { p.intermediate = format; }))
      return format;
  }
  return std::nullopt;
}

// The kernel's error on other inputs, and whether that is within budget.
std::pair<Values, bool> error_at(const Symptom& symptom,
                                 const std::function<Values(const Values&)>& change) {
  Verification& verification = symptom.verification;
  const Invocation& invocation = symptom.invocation;
  Inputs inputs = invocation.inputs;
  for (const size_t i : symptom.input_slots())
    inputs[i] = stored_as(change(inputs[i]),
                          verification.program().level(invocation.order).inputs[i].dtype);
  const Observation forward = invocation.order > 0
                                  ? verification.harness.call(0, inputs, {}, invocation.plan)
                                  : Observation{};
  const Observation seen =
      forward.done()
          ? verification.harness.call(invocation.order, inputs, forward.saved, invocation.plan)
          : forward;
  if (!seen.done()) return {};
  const Expected expected = reference(
      verification.program(), invocation.order, inputs,
      [&](const Slot& slot) { return verification.dataset().precision(slot); })[symptom.output];
  const Values& got = seen.outputs[symptom.output];
  return {map([](double g, double v) { return g - v; }, got, expected.value),
          score(got, {&expected}).passed()};
}

}  // namespace

std::vector<Hypothesis> narrow_input_hypotheses(const Symptom& symptom) {
  const std::vector<Slot>& slots =
      symptom.verification.program().level(symptom.invocation.order).inputs;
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
  all.push_back({{"narrow_inputs", "the op's constants and attributes are rounded to f32."},
                 [&symptom, single](const Inputs& inputs) {
                   return evaluate_with(symptom, inputs, single);
                 }});
  const int near = -std::ilogb(error) - 2;
  const std::map<int, std::string> formats{
      {23, "f32"}, {10, "tf32"}, {7, "bf16"}, {3, "f8e4m3fn"}, {2, "f8e5m2"}};
  // A bit or two fewer than the dtype has looks like any other rounding.
  const int most = format_of(slots[read[0]].dtype).fraction_bits - 3;
  for (int bits = std::max(1, near - 3); bits <= std::min(near + 4, most); ++bits) {
    for (const Cut cut : {Cut::kNearestEven, Cut::kNearestAway, Cut::kTowardZero}) {
      const auto change = [&symptom, bits, cut](int id, const std::vector<Values>& x) {
        const Node& node = symptom.graph()[id];
        return node.primitive->rounds_operands
                   ? value_of(node, {shortened(x[0], bits, cut), shortened(x[1], bits, cut)})
                   : Values();
      };
      all.push_back(
          {{"narrow_inputs", cat("the operands of the products are ", bits_text(bits, cut), "."),
            formats.contains(bits) ? allowance("multiply", formats.at(bits)) : ""},
           [&symptom, change](const Inputs& inputs) {
             return evaluate_with(symptom, inputs, change);
           },
           true});
      for (const std::vector<size_t>& group : groups) {
        std::vector<std::string> names;
        names.reserve(group.size());
        for (const size_t i : group) names.push_back(slots[i].name);
        all.push_back(
            {{"narrow_inputs", cat(join(names, " and "), names.size() == 1 ? " is " : " are ",
                                   bits_text(bits, cut), ".")},
             [&symptom, group, bits, cut](Inputs inputs) {
               for (const size_t i : group) inputs[i] = shortened(inputs[i], bits, cut);
               return evaluate_with(symptom, inputs);
             }});
      }
    }
  }
  return all;
}

std::vector<Hypothesis> accumulator_hypotheses(const Symptom& symptom) {
  const int64_t length = longest_sum(symptom);
  std::vector<Hypothesis> all;
  for (const Format& format : fitting_accumulators(symptom)) {
    for (int64_t block = 1; block < length; block *= 2) {
      for (const bool running : {true, false}) {
        const auto change = [&symptom, format, block, running](int id,
                                                               const std::vector<Values>& x) {
          const Node& node = symptom.graph()[id];
          const bool adds = !node.discrete && node.adds_along_axes();
          return adds ? narrow_sum(node, x, format, block, running) : Values();
        };
        if (block == 1 && !running) continue;
        const std::string text = block == 1 ? cat("sums are accumulated in ", format.name, ".")
                                            : cat("partial sums are rounded to ", format.name,
                                                  ", every ", block, " terms.");
        all.push_back({{"narrow_accumulator", text, allowance("accumulate", format.name)},
                       [&symptom, change](const Inputs& inputs) {
                         return evaluate_with(symptom, inputs, change);
                       },
                       true,
                       1 + (32.0 / static_cast<double>(block))});
      }
    }
  }
  return all;
}

std::optional<Cause> truncating_store(const Symptom& symptom) {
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
  if (!passes_with(symptom, [](Precision& p) { p.rounding = Rounding::kTruncate; }))
    return std::nullopt;
  return Cause{"truncation",
               cat(symptom.slot().name, " is cut toward zero when it is stored as ", format.name,
                   ", not rounded to nearest."),
               allowance("rounding", "truncate")};
}

std::string admitting_shortcut(const Symptom& symptom) {
  if (symptom.invocation.exact || !symptom.verification.spec().tolerance.empty()) return "";
  if (const std::optional<Format> format = narrow_result(symptom))
    return allowance("intermediate", format->name);
  if (passes_with(symptom, [](Precision& p) { p.flush = true; }))
    return R"("precision": {"flush": true})";
  if (passes_with(symptom, [](Precision& p) { p.logsumexp = true; }))
    return R"("precision": {"logsumexp": true})";
  return passes_with(symptom, [](Precision& p) { p.fast_functions = true; })
             ? allowance("functions", "fast")
             : "";
}

std::optional<Cause> unknown_narrow_sums(const Symptom& symptom) {
  const std::vector<Format> formats =
      symptom.got().size() >= 16 ? fitting_accumulators(symptom) : std::vector<Format>{};
  if (formats.empty()) return std::nullopt;
  const Format& own = format_of(symptom.slot().dtype);
  const Format format = contains(formats, own) ? own : formats.front();
  // Sums that are rounded on the way err by about one such rounding at the least.
  if (symptom.relative_error() < format.unit() / 10 || narrow_result(symptom)) return std::nullopt;
  // Some other step may be the narrow one.
  if (passes_with(symptom, [&](Precision& p) { p.intermediate = format; })) return std::nullopt;
  // Rounding errors spread over the tensor, and are new ones once the inputs move by a percent. The
  // error of a wrong formula is not. Nor do they go away on inputs that have few bits already.
  const Values before =
      map([](double g, double v) { return g - v; }, symptom.got(), symptom.expected().value);
  const Values after = error_at(symptom, [](const Values& x) {
                         return map([](double v) { return 1.013 * v; }, x);
                       }).first;
  const Values ones = Values::constant(before.shape(), 1);
  const double norm = product_norm(before, ones);
  const double typical = norm / std::sqrt(static_cast<double>(before.size()));
  if (!after ||
      2 * count_if([=](double e) { return std::abs(e) > typical / 8; }, before) < before.size())
    return std::nullopt;
  if (!(std::abs(dot(before, after)) < 0.6 * norm * product_norm(after, ones))) return std::nullopt;
  if (error_at(symptom, [&](const Values& x) { return rounded(x, format); }).second)
    return std::nullopt;
  return Cause{"narrow_accumulator",
               cat("sums are rounded on the way, about as if accumulated in ", format.name,
                   ". Allowing that, every element passes."),
               allowance("accumulate", format.name)};
}

}  // namespace opcheck
