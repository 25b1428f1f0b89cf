// What an op is: its signature, and its maths as a function that builds a graph.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <variant>

#include "ops/graph/expr.h"
#include "ops/tensor/fill.h"

namespace opcheck {

// Empty (the op works the value out), a flag, a number, a word, or a list of numbers.
using Attribute = std::variant<std::monostate, bool, double, std::string, std::vector<double>>;
using Attributes = std::map<std::string, Attribute>;

// A word as it is, anything else as JSON.
std::string attribute_text(const Attribute& value);
// A number; 0 or 1 for a flag; otherwise 0.
double attribute_number(const Attribute& value);

// The tensors and attributes that an op is applied to.
struct Arguments {
  Graph* graph = nullptr;
  std::map<std::string, std::vector<Expr>> tensors;  // by input; empty if absent
  Attributes attributes;                             // every one, defaults included

  Expr operator[](const std::string& name) const { return tensors.at(name).at(0); }
  std::optional<Expr> optional(const std::string& name) const;
  double number(const std::string& name) const { return attribute_number(attributes.at(name)); }
  bool flag(const std::string& name) const { return number(name) != 0; }
  std::string word(const std::string& name) const { return attribute_text(attributes.at(name)); }
  // An attribute that names an axis of `x`, counted from the front.
  int64_t axis(const std::string& name, Expr x) const;
};

struct InputDeclaration {
  enum class Kind : uint8_t { kRequired, kOptional, kList };
  std::string name;
  Kind kind = Kind::kRequired;
  std::optional<DType> dtype;  // the default, where it is not the case's
  std::string transposed_by;   // the flag that says that it is stored the other way
  bool has_gradient = true;    // not so a table or a running statistic
  // An extension is a feature that a right kernel may know nothing of, so a case that does not use
  // it shows no trace of it. Such inputs come last, and take no slot when they are absent.
  bool extension = false;
};

struct AttributeDeclaration {
  std::string name;
  Attribute initial;
  std::vector<std::string> choices;  // for a word; empty if any will do
  bool whole = false;                // for a number
  bool may_be_list = false;          // of numbers
  std::vector<double> tried;         // by a hunt; empty if its own guesses will do
  bool extension = false;            // as for an input; off at its initial value

  bool is_unused_extension(const Attribute& value) const { return extension && value == initial; }
};

struct OutputDeclaration {
  std::string name;
  bool aux = false;            // checked, but not differentiated
  std::string in_place;        // the input whose memory it takes
  std::optional<DType> dtype;  // the default, where it is not the case's
  bool has_own_dtype = false;  // that of its last step
};

// What the attributes and the inputs before it settle of an input.
struct InputForm {
  std::optional<DType> dtype;
  std::optional<Shape> shape;
  bool is_needed = false;  // so that a case may leave it out, if it has a shape
};

// Where a traced step comes from in the user's code.
struct SourcePlace {
  std::string module;  // its path in the model, such as "layers.0.mlp"; empty for the model itself
  std::string file;
  int64_t line = 0;
};

struct Op;
struct Signature;
class Program;
using OpPointer = std::shared_ptr<const Op>;

// A framework's function that an op is traced from.
class Origin {
 public:
  Origin() = default;
  Origin(const Origin&) = delete;
  Origin& operator=(const Origin&) = delete;
  virtual ~Origin() = default;

  // The op with the maths that the function has at this signature. Throws Error.
  virtual OpPointer traced(const Signature& signature) = 0;
  // What the function itself gives, by output; nothing if it raises. `inputs` are by slot, and
  // with `widened` go in as f64.
  virtual Arrays results(const Program& program, const Arrays& inputs, bool widened) = 0;
  // The same for order 1, by the framework's autodiff. No array for a gradient that is not wanted.
  virtual Arrays gradients(const Program& program, const Arrays& inputs, bool widened) = 0;
  // The random numbers that the function draws from the signature's seed. None if it raises.
  virtual Choices draws(const Program& program, const Arrays& inputs) = 0;
};

struct Op {
  std::string name;
  std::string summary;
  std::vector<InputDeclaration> inputs;
  std::vector<AttributeDeclaration> attributes;
  std::vector<OutputDeclaration> outputs{{"out"}};
  // One result for each output; trailing outputs that the attributes turn off are left out.
  std::function<std::vector<Expr>(const Arguments&)> define;
  // Of a library op: the "inputs", "dims" and "attrs" of a typical case, as members of a JSON
  // object. `opcheck init` and the tests of the whole library start from it.
  std::string example;

  // The rest is optional.
  // Fills in attributes whose default depends on the shapes.
  std::function<void(Arguments&)> complete;
  // An input's default fill, where the graph does not suggest a good one.
  std::function<std::optional<Fill>(const std::string&, const Arguments&)> fill;
  // Throws ArgumentError if an input's values are outside the op's domain.
  std::function<void(const std::string&, const Values&, const Arguments&)> validate;
  // For an op whose attributes choose a storage format. `shape` is what the input has so far, if it
  // has any. Throws ArgumentError.
  std::function<InputForm(const std::string&, const Signature& before, const Shape* shape)> settle;
  // Changes the drawn values that a format does not allow.
  std::function<Values(const std::string&, const Values&, const Arguments&)> conform;
  // For a matrix op, each input's axes as letters of "MNK" when it is not transposed.
  std::vector<std::string> matrix_axes;
  // Whether the first input is [..., K], or [K, ...] when transposed.
  bool transposes_by_rotation = false;

  // Of an op defined in text: the text, and its size once the ops that it calls are written out.
  std::vector<std::string> statements;
  int64_t steps = 0;
  int call_depth = 0;
  std::map<std::string, SourcePlace> places;  // by the name that a statement assigns
  bool has_step_dtypes = false;  // as a Graph can be; its results then have their own dtypes

  // Of an op with a reference: that, and once it is traced, the op as a spec would define it.
  std::shared_ptr<Origin> origin;
  std::string text;
  bool has_own_backward = false;                 // its author wrote a backward rule or a hook
  std::vector<std::string> constant_parameters;  // trained ones that the text holds as constants

  // Whether the text holds only for the data that it was traced on.
  bool assumes_data() const { return text.find("= assume(") != std::string::npos; }
  const InputDeclaration* find_input(const std::string& wanted) const;
  const AttributeDeclaration* find_attribute(const std::string& wanted) const;
  // `given` over the defaults. Throws ArgumentError for an unknown name or an unfit value.
  Attributes resolve(const Attributes& given) const;
};

template <class Declarations>
std::vector<std::string> names_of(const Declarations& declarations) {
  return collect(declarations, [](const auto& declaration) { return declaration.name; });
}

}  // namespace opcheck
