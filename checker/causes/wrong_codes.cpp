// The usual slips of a quantised kernel, each as a change to one step of the graph.
#include "checker/causes/hypothesis.h"
#include "ops/graph/evaluate.h"
#include "ops/graph/quantisation.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

using Change = std::function<Values(const Values&)>;

Values rolled(const Values& x, size_t axis, int64_t by) {
  const int64_t length = x.shape()[axis];
  const int64_t cut = (length - by) % length;
  const auto at = static_cast<int64_t>(axis);
  return concatenated<double>({x.sliced({at, cut, 1, length - cut}), x.sliced({at, 0, 1, cut})},
                              at);
}

// Each run of a b elements, read as [a, b] and transposed; with b = 1, reversed.
Values reordered_codes(const Values& x, int64_t a, int64_t b) {
  const Values dense = x.dense();
  return generate(x.shape(), [&](int64_t i) {
    const int64_t place = i % (a * b);
    return dense.data()[i - place + (b == 1 ? a - 1 - place : (place % a * b) + (place / a))];
  });
}

// The dtypes whose codes have as many bits.
std::vector<DType> twins_of(DType dtype) {
  using enum DType;
  for (std::vector<DType> group :
       {std::vector{kF8E4M3, kF8E5M2}, {kF6E2M3, kF6E3M2}, {kF4E2M1, kI4, kU4}, {kI8, kU8}}) {
    if (std::erase(group, dtype) > 0) return group;
  }
  return {};
}

class WrongCodes {
 public:
  explicit WrongCodes(const Symptom& symptom)
      : symptom_(symptom),
        graph_(symptom.graph()),
        nodes_(symptom.nodes()),
        found_(graph_, symptom.program().at_order(0).roots()) {}

  std::vector<Hypothesis> all() {
    for (const int id : found_.roundings()) {
      if (is_needed(id) && !graph_[graph_[id].arguments[0]].on_grid) add_roundings(id);
    }
    for (const ScaledCodes& each : found_.scaled()) {
      if (!is_needed(each.product)) continue;
      if (graph_[behind_conversions(graph_, each.codes)].discrete) add_zero_points(each);
      add_scales(each);
    }
    for (const int id : nodes_) {
      const Node& node = graph_[id];
      if (node.is_any({"input", "bitcast"})) add_readings(id);
    }
    for (const int id : found_.maxima()) {
      if (is_needed(id)) add_neighbours(id, "the scale");
    }
    const Slot& slot = symptom_.slot();
    if (is_packed(slot.dtype)) add_orders(slot.node, "written");
    return std::move(all_);
  }

 private:
  bool is_needed(int id) const { return std::ranges::binary_search(nodes_, id); }

  std::string name_of(int id, const char* otherwise) const {
    const DerivativeOrder& tensors = symptom_.program().at_order(0);
    const auto found =
        std::ranges::find(tensors.inputs, behind_conversions(graph_, id), &Slot::node);
    return found != tensors.inputs.end() ? found->name : otherwise;
  }

  void add(const char* cause, const std::string& text, const Override& model) {
    all_.push_back(
        {.explanation = {{cause, text}},
         .predict = [&symptom = symptom_,
                     model](const Inputs& inputs) { return evaluate_with(symptom, inputs, model); },
         .may_flip = !found_.roundings().empty()});
  }

  // A change to the value of one node.
  void add(const char* cause, const std::string& text, int id, const Change& change) {
    const Node& node = graph_[id];
    if (!node.is("input")) {
      return add(cause, text, [&node, id, change](int at, const Arrays& x) {
        return at == id ? change(value_of(node, x)) : Values();
      });
    }
    all_.push_back(
        {.explanation = {{cause, text}},
         .predict =
             [&symptom = symptom_, slot = static_cast<size_t>(node.number), change](Inputs inputs) {
               inputs[slot] = change(inputs[slot]);
               return evaluate_with(symptom, inputs);
             },
         .may_flip = !found_.roundings().empty()});
  }

  // Another function of one node's first argument.
  void replace(const char* cause, const std::string& text, int id, const Change& function) {
    add(cause, text, [=](int at, const Arrays& x) { return at == id ? function(x[0]) : Values(); });
  }

  void add_roundings(int id) {
    const Node& node = graph_[id];
    Quantiser own =
        node.is("round_to") ? Quantiser::of(node.dtype, node.number) : Quantiser{DType::kI64};
    // floor(x + 0.5) rounds to nearest.
    const Node& argument = graph_[node.arguments[0]];
    const bool adds_half =
        (node.is("floor") || own.direction == Direction::kDown) && argument.is_addition() &&
        std::fmod(graph_.constant_at(argument.arguments[1]).value_or(0), 1) == 0.5;
    const double shift = adds_half ? *graph_.constant_at(argument.arguments[1]) : 0;
    if (node.is("floor") && !adds_half) own.direction = Direction::kDown;
    const bool is_scale = node.dtype == DType::kF8E8M0 || found_.is_scaling(id);
    for (size_t i = 0; i < direction_names().size(); ++i) {
      Quantiser other = own;
      other.direction = static_cast<Direction>(i);
      if (other.direction == own.direction && !adds_half) continue;
      constexpr std::array kWords{"rounded to nearest, with ties to even",
                                  "rounded to nearest, with ties away from zero", "cut toward zero",
                                  "rounded down", "rounded up"};
      const bool cuts = other.direction == Direction::kTowardZero;
      if (cuts && is_scale) continue;
      replace(is_scale ? "scale_rounding" : (cuts ? "truncation" : "other_rounding"),
              cat(is_scale ? "the scales" : "the codes", " are ", kWords.at(i), "."), id,
              [=](const Values& x) {
                const Values steps =
                    quantised(map([=](double v) { return v - shift; }, x),
                              adds_half ? Quantiser{DType::kI64, other.direction} : other);
                return quantised(map([=](double v) { return v + std::floor(shift); }, steps), own);
              });
    }
    if (is_scale) return;
    for (const int by : {1, -1}) {
      if (!node.discrete) break;
      add("zero_point", cat("each code is one too ", by > 0 ? "large" : "small", "."), id,
          [=](const Values& x) {
            return quantised(map([=](double v) { return v + by; }, x), own);
          });
    }
    add_formats(id, own);
  }

  void add_formats(int id, const Quantiser& own) {
    replace("other_format", "the numbers are not quantised at all.", id, std::identity());
    if (!is_minifloat(own.dtype)) return;
    const bool is_returned = symptom_.slot().dtype == own.dtype;
    for (const DType dtype : twins_of(own.dtype)) {
      const Quantiser other{dtype, own.direction, true};
      // The scale may follow the other format's range, or not.
      for (const double factor : {1.0, other.largest() / own.largest()}) {
        replace("other_format",
                cat("the numbers are quantised to ", dtype_name(dtype), ", not to ",
                    dtype_name(own.dtype), "."),
                id, [=](const Values& x) {
                  const Values codes =
                      quantised(map([=](double v) { return v * factor; }, x), other);
                  return is_returned ? reinterpreted(codes, dtype, own.dtype, x.shape())
                                     : map([=](double v) { return v / factor; }, codes);
                });
      }
    }
  }

  void add_zero_points(const ScaledCodes& scaled) {
    const size_t which = graph_[scaled.product].arguments[0] == scaled.codes ? 0 : 1;
    for (const int by : {1, -1}) {
      add("zero_point", cat("the zero point is one too ", by > 0 ? "large" : "small", "."),
          [&node = graph_[scaled.product], id = scaled.product, which, by](int at, Arrays x) {
            if (at != id) return Values();
            x[which] = map([by](double v) { return v - by; }, x[which]);
            return value_of(node, x);
          });
    }
  }

  void add_neighbours(int id, const std::string& name) {
    const Shape& shape = graph_[id].shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] < 2) continue;
      const std::string along = graph_[id].is("input") ? cat(" along its axis ", axis, ".") : ".";
      for (const int64_t by : {1, -1}) {
        add("other_scale",
            cat("each block gets ", name, " of the ", by > 0 ? "one before" : "next one", along),
            id, [=](const Values& x) { return rolled(x, axis, by); });
      }
      add("other_scale", cat("each block gets ", name, " of the first one", along), id,
          [=](const Values& x) { return x.front(axis_bit(axis)).expanded(shape); });
    }
    if (shape.size() != 2 || std::popcount(long_axes(shape)) != 2) return;
    add("other_scale", cat(name, " is read with its axes swapped."), id,
        [=](const Values& x) { return x.reshaped({shape[1], shape[0]}).permuted({1, 0}); });
    add("other_scale", cat(name, " is read with its axes swapped."), id,
        [=](const Values& x) { return x.permuted({1, 0}).reshaped(shape); });
  }

  void add_scales(const ScaledCodes& scaled) {
    const std::string name = name_of(scaled.scale, "");
    add_neighbours(scaled.scale, name.empty() ? "the scale" : "the " + name);
    const Node& product = graph_[scaled.product];
    if (product.shape.size() != 2 || product.shape[0] != product.shape[1]) return;
    const size_t which = product.arguments[0] == scaled.codes ? 1 : 0;
    add("other_scale", cat(name.empty() ? "the scale" : name, " is applied along the other axis."),
        [&product, id = scaled.product, which](int at, Arrays x) {
          if (at != id) return Values();
          x[which] = x[which].permuted({1, 0});
          return value_of(product, x);
        });
  }

  void add_orders(int id, const char* verb) {
    struct Order {
      int64_t a, b;
      const char* text;
    };
    for (const Order& order : {Order{2, 1, "the two in each byte swapped"},
                               {8, 1, "the eight in each word back to front"},
                               {4, 2, "AWQ's 0, 2, 4, 6, 1, 3, 5, 7 against the plain one"},
                               {2, 4, "AWQ's 0, 2, 4, 6, 1, 3, 5, 7 against the plain one"},
                               {16, 2, "j beside j + 16 against j beside j + 1"},
                               {2, 16, "j beside j + 16 against j beside j + 1"}}) {
      if (element_count(graph_[id].shape) % (order.a * order.b) != 0) continue;
      add("nibble_order", cat("the 4-bit codes are ", verb, " in another order: ", order.text, "."),
          id, [order](const Values& x) { return reordered_codes(x, order.a, order.b); });
    }
  }

  // Of stored codes, or of a bit cast.
  void add_readings(int id) {
    const Node& node = graph_[id];
    if (node.is("bitcast") && is_packed(static_cast<DType>(node.number)))
      add_orders(node.arguments[0], "written");
    if (is_packed(node.dtype)) add_orders(id, "read");
    if (found_.scaled().empty()) return;
    // A definition may take its words apart with shifts.
    if (node.is("input") && (node.dtype == DType::kU8 || node.dtype == DType::kI32)) {
      add("nibble_order",
          "the 4-bit codes are read in another order: the two in each byte swapped.", id,
          [dtype = node.dtype](const Values& x) {
            const Values codes =
                reinterpreted(x, dtype, DType::kU4, {x.size() * bit_size(dtype) / 4});
            return reinterpreted(reordered_codes(codes, 2, 1), DType::kU4, dtype, x.shape());
          });
    }
    for (const DType dtype : twins_of(node.dtype)) {
      add("other_format",
          cat(name_of(id, "each code"), " is read as ", dtype_name(dtype), ", not as ",
              dtype_name(node.dtype), "."),
          id, [own = node.dtype, dtype](const Values& x) {
            return reinterpreted(x, own, dtype, x.shape());
          });
    }
  }

  const Symptom& symptom_;
  const Graph& graph_;
  std::vector<int> nodes_;
  Quantisation found_;
  std::vector<Hypothesis> all_;
};

}  // namespace

std::vector<Hypothesis> quantisation_hypotheses(const Symptom& symptom) {
  return WrongCodes(symptom).all();
}

std::string cause_of_attribute(const Op& op, const std::string& name, const Attribute& value) {
  const std::map<std::string, std::string> causes{
      {"format", "other_format"},
      {"x_format", "other_format"},
      {"activations", "other_format"},
      {"zero_offset", "zero_point"},
      {"scale_rounding", "scale_rounding"},
      {"rounding", attribute_text(value) == "toward_zero" ? "truncation" : "other_rounding"}};
  return op.settle && causes.contains(name) ? causes.at(name) : "other_attribute";
}

}  // namespace opcheck
