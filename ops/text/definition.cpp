#include "ops/text/definition.h"

#include <numbers>
#include <set>

#include "ops/library/library.h"
#include "ops/support/text.h"
#include "ops/text/functions.h"

namespace opcheck {
namespace {

using Kind = Syntax::Kind;
using InputKind = InputDeclaration::Kind;
using Scope = std::map<std::string, Value>;

constexpr int kMaxSteps = 2'000'000;
constexpr int kMaxCallDepth = 50;
constexpr size_t kMaxIndent = 100;

const Scope& constants() {
  static const Scope scope = [] {
    Scope all{{"None", {}},           {"newaxis", {}},
              {"...", {"..."}},       {"True", flag(true)},
              {"true", flag(true)},   {"False", flag(false)},
              {"false", flag(false)}, {"inf", {kInfinity}},
              {"nan", {kNaN}},        {"pi", {std::numbers::pi}}};
    for (const std::string& name : dtype_names()) all[name] = {name};
    for (const char* name : {"float64", "float32", "float16", "bfloat16"}) all[name] = {name};
    return all;
  }();
  return scope;
}

Value from_attribute(const Attribute& attribute) {
  if (std::holds_alternative<std::monostate>(attribute)) return {};
  if (const auto* word = std::get_if<std::string>(&attribute)) return {*word};
  if (const bool* holds = std::get_if<bool>(&attribute)) return flag(*holds);
  const auto* numbers = std::get_if<std::vector<double>>(&attribute);
  if (numbers == nullptr) return {attribute_number(attribute)};
  Value::List list;
  for (const double number : *numbers) list.push_back({number});
  return {list};
}

Attribute to_attribute(const Value& value, const AttributeDeclaration& declared) {
  if (value.is_none()) return {};
  if (value.is_string()) return value.string();
  if (value.is_list()) {
    return collect(value.list(), [](const Value& item) { return item.number(); });
  }
  if (std::holds_alternative<bool>(declared.initial)) return value.number() != 0;
  return value.number();
}

// Between ops, a complex tensor travels as its pairs.
Value from_boundary(Expr x) {
  return x.is_complex ? Value{Complex::from_pairs({x.graph, x.id})} : Value{x};
}

Expr to_boundary(const Value& value, Graph& graph) {
  return value.is_complex() ? Expr{&graph, value.complex(graph).pairs().id, true}
                            : value.tensor(graph);
}

// An op as a function: its inputs, then its attributes.
Function as_function(const OpPointer& op) {
  Function function{.takes_complex = !op->statements.empty()};
  for (const InputDeclaration& input : op->inputs) {
    const bool only_list = input.kind == InputKind::kList && op->inputs.size() == 1;
    function.parameters.push_back(input.name + (only_list ? "..." : "") +
                                  (input.kind == InputKind::kOptional ? "?" : ""));
  }
  for (const auto& attribute : op->attributes) function.parameters.push_back(attribute.name + "?");
  // Inputs that are extensions follow the attributes.
  const auto extensions = std::ranges::count_if(op->inputs, &InputDeclaration::extension);
  const auto attributes = function.parameters.begin() + std::ssize(op->inputs);
  std::rotate(attributes - extensions, attributes, function.parameters.end());
  function.apply = [op, extensions](const FunctionCall& call) {
    Arguments in;
    auto given = call.arguments.begin();
    auto extension = call.arguments.end() - extensions;
    for (const InputDeclaration& input : op->inputs) {
      Value::List items{input.extension ? *extension++ : *given++};
      if (input.kind == InputKind::kOptional && items[0].is_none()) items.clear();
      while (input.kind == InputKind::kList && items.size() == 1 && items[0].is_list()) {
        items = Value::List(items[0].list());
      }
      if (input.kind == InputKind::kList && items.empty()) throw Error("the list is empty");
      std::vector<Expr>& tensors = in.tensors[input.name];
      for (const Value& item : items) tensors.push_back(to_boundary(item, call.graph));
    }
    for (const auto& declared : op->attributes) {
      in.attributes[declared.name] = to_attribute(*given++, declared);
    }
    in.attributes = op->resolve(in.attributes);
    in.graph = &call.graph;
    if (op->complete) op->complete(in);
    Value::List results;
    for (const Expr result : op->define(in)) results.push_back(from_boundary(result));
    return results.size() == 1 ? results[0] : Value{results};
  };
  return function;
}

std::string bare_name(const std::string& parameter) {
  return parameter.substr(0, parameter.find_first_of("?."));
}

struct Definition {
  std::string name;
  std::vector<Statement> statements;
  std::map<std::string, Function> callees;

  // Runs `work` for one statement, and says where a DefinitionError arose.
  template <class Work>
  auto at_statement(size_t i, const Work& work) const {
    try {
      return work();
    } catch (DefinitionError& error) {
      error.op = name;
      error.statement = i;
      throw;
    }
  }

  // The statement after the body of the loop `i`.
  size_t end_of_loop(size_t i) const {
    size_t end = i + 1;
    while (end < statements.size() && statements[end].indent > statements[i].indent) ++end;
    return end;
  }
};

class Interpreter {
 public:
  Interpreter(const Definition& definition, Graph& graph, Scope scope)
      : definition_(definition), graph_(graph), scope_(std::move(scope)) {}

  void run(size_t first, size_t end) {
    for (size_t i = first; i < end;) {
      const Statement& statement = definition_.statements[i];
      const Value value = definition_.at_statement(i, [&] { return right_side(statement); });
      if (!statement.is_loop) {
        definition_.at_statement(i++, [&] { assign(statement, value); });
        continue;
      }
      const size_t after = definition_.end_of_loop(i);
      for (const Value& item : value.list()) {
        definition_.at_statement(i, [&] { assign(statement, item); });
        run(i + 1, after);
      }
      i = after;
    }
  }

  const Value& operator[](const std::string& name) const {
    if (scope_.contains(name)) return scope_.at(name);
    if (constants().contains(name)) return constants().at(name);
    throw Error(cat("\"", name, "\" is assigned only in a loop that did not run"));
  }

 private:
  // What a statement assigns, or loops over.
  Value right_side(const Statement& statement) {
    const NamedStep step(graph_, statement.targets[0]);
    Value value = value_of(statement.value);
    return reporting(statement.value, [&] {
      if (statement.is_loop) value.list();
      if (!statement.adds) return value;
      // A list grows in its place.
      const std::string& name = statement.targets[0];
      if (!(*this)[name].is_list()) return apply_operator(graph_, "+", {(*this)[name], value});
      auto& items = std::get<Value::List>(scope_.at(name).content);
      if (std::ranges::any_of(value.list(), &Value::is_list))
        throw Error("+= adds no list to a list");
      items.insert(items.end(), value.list().begin(), value.list().end());
      if (std::ssize(items) > kMaxListed) checked_list(items);
      return Value{};
    });
  }

  void assign(const Statement& statement, const Value& value) {
    if (++steps_ > kMaxSteps)
      throw DefinitionError(0,
                            cat("the loops pass the definition limit of ", kMaxSteps, " steps."));
    if (statement.adds && value.is_none()) return;
    const size_t count = statement.targets.size();
    if (count > 1 && (!value.is_list() || value.list().size() != count)) {
      throw DefinitionError(statement.value.offset, cat("this does not give ", count, " values."));
    }
    for (size_t i = 0; i < count; ++i) {
      scope_[statement.targets[i]] = count == 1 ? value : value.list()[i];
    }
  }

  // Gives an Error the place of `syntax`.
  template <class Work>
  static Value reporting(const Syntax& syntax, const Work& work) {
    try {
      return work();
    } catch (const Error& error) {
      const std::string what = error.what();
      const bool ends = what.ends_with('.') || what.ends_with('?');
      throw DefinitionError(syntax.offset, cat(syntax.kind == Kind::kCall ? syntax.text + ": " : "",
                                               what, ends ? "" : "."));
    }
  }

  Value value_of(const Syntax& syntax) {
    if (syntax.kind == Kind::kConditional) {
      const Value condition = value_of(syntax.children[1]);
      if (!condition.is_number()) {
        throw DefinitionError(syntax.offset, "\"if\" needs a flag; for tensors, use where().");
      }
      return value_of(syntax.children[condition.number() != 0 ? 0 : 2]);
    }
    const std::vector<Value> children =
        collect(syntax.children, [&](const Syntax& child) { return value_of(child); });
    return reporting(syntax, [&] { return combine(syntax, children); });
  }

  Value combine(const Syntax& syntax, const std::vector<Value>& children) {
    switch (syntax.kind) {
      case Kind::kNumber: return number_in(syntax);
      case Kind::kString: return {syntax.text};
      case Kind::kName: return (*this)[syntax.text];
      case Kind::kOperator: return apply_operator(graph_, syntax.text, children);
      case Kind::kCall: return call(syntax, children);
      case Kind::kKeyword: return children[0];
      case Kind::kMember: return member(children[0], syntax.text);
      case Kind::kIndex: return indexed(syntax, children);
      default: return checked_list(children);
    }
  }

  Value number_in(const Syntax& syntax) {
    if (syntax.text != "imaginary")
      return {syntax.number, syntax.text.empty() ? DType::kI64 : DType::kF64};
    return {Complex{constant(graph_, 0), constant(graph_, syntax.number, DType::kF64)}};
  }

  // Only a range stays a list. Any other holds indices.
  Value indexed(const Syntax& syntax, const std::vector<Value>& children) {
    std::vector<Value> subscripts(children.begin() + 1, children.end());
    for (size_t i = 0; i < subscripts.size() && !children[0].is_list(); ++i) {
      if (subscripts[i].is_list() && syntax.children[i + 1].kind != Kind::kRange)
        subscripts[i] = {array_of(graph_, subscripts[i])};
    }
    return subscripted(children[0], subscripts);
  }

  Value member(const Value& owner, const std::string& name) {
    const Complex z = owner.complex(graph_);
    if (name == "real" || name == "imag") return {name == "real" ? z.re : z.im};
    Value of_real = real_member(z.re, name == "mH" ? "mT" : name);
    if (!owner.is_complex() || !of_real.is_tensor()) return of_real;
    const Expr im = name == "mH" ? -transpose(z.im) : real_member(z.im, name).tensor(graph_);
    return {Complex{of_real.tensor(graph_), im}};
  }

  static Value real_member(Expr x, const std::string& name) {
    if (name == "T") return {permute(x, reversed_order(x.rank()))};
    if (name == "mT") return {transpose(x)};
    if (name == "ndim") return {static_cast<double>(x.rank())};
    if (name == "size") return {static_cast<double>(element_count(x.shape()))};
    if (name != "shape") {
      throw Error(
          cat("a tensor has no \"", name, "\". ",
              suggestion(name, {"shape", "ndim", "size", "T", "mT", "mH", "real", "imag"})));
    }
    Value::List sizes;
    for (const int64_t size : x.shape()) sizes.push_back({static_cast<double>(size)});
    return {sizes};
  }

  Value call(const Syntax& syntax, const std::vector<Value>& values) {
    const Function& function = definition_.callees.at(syntax.text);
    const std::vector<std::string>& parameters = function.parameters;
    std::vector<std::string> names;
    std::ranges::transform(parameters, std::back_inserter(names), bare_name);
    std::vector<std::optional<Value>> bound(parameters.size());
    Value::List rest;
    size_t position = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      const Syntax& argument = syntax.children[i];
      size_t at = position;
      if (argument.kind == Kind::kKeyword) {
        at = std::ranges::find(names, argument.text) - names.begin();
        if (at == names.size()) {
          throw Error(cat("there is no parameter \"", argument.text, "\". ",
                          suggestion(argument.text, names)));
        }
      }
      if (at == names.size()) throw Error(cat("too many arguments; it takes ", join(names)));
      if (bound[at]) throw Error(cat("\"", names[at], "\" is given twice"));
      if (parameters[at].ends_with("...")) {
        rest.push_back(values[i]);
      } else {
        bound[at] = values[i];
        position += argument.kind == Kind::kKeyword ? 0 : 1;
      }
    }
    FunctionCall arguments{graph_, {}};
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (parameters[i].ends_with("...")) bound[i] = Value{rest};
      if (!bound[i] && !parameters[i].ends_with('?')) {
        throw Error(cat("\"", names[i], "\" is missing; it takes ", join(names)));
      }
      arguments.arguments.push_back(bound[i].value_or(Value{}));
    }
    if (!function.takes_complex && std::ranges::any_of(values, holds_complex))
      return call_on_complex(syntax.text, function, arguments);
    return function.apply(arguments);
  }

  const Definition& definition_;
  Graph& graph_;
  Scope scope_;
  int steps_ = 0;
};

// Checks that every name in `syntax` is known, and looks up what it calls.
class Resolver {
 public:
  Resolver(Definition& definition, Op& op, const std::vector<OpPointer>& earlier)
      : definition_(definition), op_(op), earlier_(earlier) {
    for (const auto& input : op.inputs) known_.insert(input.name);
    for (const auto& attribute : op.attributes) known_.insert(attribute.name);
  }

  void resolve(const Statement& statement) {
    if (statement.adds) resolve({.offset = statement.indent, .text = statement.targets[0]});
    resolve(statement.value);
    known_.insert(statement.targets.begin(), statement.targets.end());
  }

 private:
  void resolve(const Syntax& syntax) {
    for (const Syntax& child : syntax.children) resolve(child);
    const std::string& name = syntax.text;
    if (syntax.kind == Kind::kCall) definition_.callees[name] = callee(syntax);
    if (syntax.kind == Kind::kName && !known_.contains(name) && !constants().contains(name)) {
      throw DefinitionError(syntax.offset, cat("\"", name, "\" is not defined here. ",
                                               suggestion(name, {known_.begin(), known_.end()})));
    }
    if (++op_.steps > kMaxSteps || op_.call_depth > kMaxCallDepth) {
      throw DefinitionError(syntax.offset,
                            cat("with the ops that it calls, this passes the definition limit of ",
                                kMaxSteps, " steps or ", kMaxCallDepth, " nested ops."));
    }
  }

  Function callee(const Syntax& syntax) {
    const std::string& name = syntax.text;
    const OpPointer op = find_op(name, earlier_);
    if (op && contains(earlier_, op)) {
      op_.steps += op->steps;
      op_.call_depth = std::max(op_.call_depth, op->call_depth + 1);
    } else if (name == "mul") {
      throw DefinitionError(syntax.offset,
                            "mul cannot be called here: write a * b for the "
                            "element-wise product, or a @ b for the matrix one.");
    }
    if (op) return as_function(op);
    if (functions().contains(name)) return functions().at(name);
    std::vector<std::string> names = op_names(earlier_);
    std::erase(names, "mul");
    for (const auto& entry : functions()) names.push_back(entry.first);
    throw DefinitionError(syntax.offset,
                          cat("there is no function \"", name, "\". ", suggestion(name, names)));
  }

  Definition& definition_;
  Op& op_;
  const std::vector<OpPointer>& earlier_;
  std::set<std::string> known_;
};

Scope scope_of(const Op& op, const Arguments& in) {
  Scope scope;
  for (const auto& [name, attribute] : in.attributes) scope[name] = from_attribute(attribute);
  for (const InputDeclaration& input : op.inputs) {
    Value::List tensors;
    for (const Expr x : in.tensors.at(input.name)) tensors.push_back(from_boundary(x));
    if (input.kind == InputKind::kList) {
      scope[input.name] = {tensors};
    } else {
      scope[input.name] = tensors.empty() ? Value{} : tensors[0];
    }
  }
  return scope;
}

}  // namespace

OpPointer define_op(Op op, const std::vector<std::string>& statements,
                    const std::vector<OpPointer>& earlier) {
  const auto definition = std::make_shared<Definition>(Definition{.name = op.name});
  Resolver resolver(*definition, op, earlier);
  std::set<std::string> assigned;
  for (size_t i = 0; i < statements.size(); ++i) {
    definition->at_statement(i, [&] {
      const Statement& parsed = definition->statements.emplace_back(parse_statement(statements[i]));
      resolver.resolve(parsed);
      assigned.insert(parsed.targets.begin(), parsed.targets.end());
      const size_t next =
          i + 1 < statements.size() ? statements[i + 1].find_first_not_of(" \t") : 0;
      if (parsed.is_loop && next <= parsed.indent)
        throw DefinitionError(parsed.indent, "the statements of a loop must follow it, indented.");
      if (parsed.is_loop && parsed.indent > kMaxIndent)
        throw DefinitionError(parsed.indent,
                              cat("a loop is past the indentation limit of ", kMaxIndent, "."));
    });
  }
  for (const OutputDeclaration& output : op.outputs) {
    if (assigned.contains(output.name)) continue;
    throw ArgumentError(output.name, cat("no statement assigns the output \"", output.name, "\"."));
  }
  op.statements = statements;
  op.define = [definition, signature = op](const Arguments& in) {
    Interpreter interpreter(*definition, *in.graph, scope_of(signature, in));
    interpreter.run(0, definition->statements.size());
    std::vector<Expr> results;
    for (const OutputDeclaration& output : signature.outputs) {
      const Value& value = interpreter[output.name];
      if (!value.is_tensor() && !value.is_number() && !value.is_complex()) {
        throw Error(cat("the output \"", output.name, "\" of ", signature.name, " is no tensor."));
      }
      results.push_back(to_boundary(value, *in.graph));
    }
    return results;
  };
  return std::make_shared<const Op>(std::move(op));
}

}  // namespace opcheck
