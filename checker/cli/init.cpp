// Writes a spec, and a kernel that passes as it stands or a skeleton of one.
#include <iostream>
#include <nlohmann/json.hpp>

#include "checker/cli/commands.h"
#include "checker/support/process.h"
#include "embedded/checker/cli/starters/kernels.txt.h"
#include "ops/library/library.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

// The lines of kernels.txt under "== NAME".
std::optional<std::string> section(const std::string& name) {
  const std::string text = cat("\n", embedded::kernels_txt);
  const std::string heading = cat("\n== ", name, "\n");
  const size_t start = text.find(heading);
  if (start == std::string::npos) return std::nullopt;
  const size_t body = start + heading.size();
  return text.substr(body, text.find("\n== ", body) + 1 - body);
}

// A body that names the op's tensors and attributes, and declines every case until it is filled in.
std::string skeleton(const Op& op) {
  const auto view = [](const char* side, const auto& declared, size_t slot, const char* note) {
    const bool is_integral = declared.dtype && is_integer(*declared.dtype);
    return cat("  const auto ", declared.name, " = call.", side, "<",
               is_integral ? cat("int", 8 * byte_size(*declared.dtype), "_t") : "T", ">(", slot,
               ");", note, "\n");
  };
  std::string text;
  for (const InputDeclaration& input : op.inputs) {
    if (op.settle)
      text +=
          cat("  const opcheck_tensor& ", input.name, " = call.tensor(\"", input.name, "\");\n");
  }
  if (op.settle) {
    return cat(text,
               "  // Their dtypes follow the format; opcheck/codes.h reads and writes codes.\n",
               "  // Fill in: ", op.summary,
               ".\n  throw opcheck::Unsupported(\"this kernel's body is still to be written\");\n");
  }
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    const bool is_optional = op.inputs[i].kind == InputDeclaration::Kind::kOptional;
    text += view("input", op.inputs[i], i, is_optional ? "  // false if absent" : "");
  }
  text += view("output", op.outputs[0], 0, "");
  for (size_t i = 1; i < op.outputs.size(); ++i)
    text +=
        cat("  // If call.n_outputs > ", i, ":", view("output", op.outputs[i], i, "").substr(1));
  for (const AttributeDeclaration& each : op.attributes) {
    const char* reader = std::holds_alternative<bool>(each.initial) ? "flag" : "number";
    const bool may_be_null = std::holds_alternative<std::monostate>(each.initial);
    const char* note = may_be_null ? "  // 0 for null, which call.text gives" : "";
    if (each.may_be_list) note = "  // 0 for a list, which call.text gives";
    text += cat("  const auto ", each.name, " = call.", each.choices.empty() ? reader : "text",
                "(\"", each.name, "\");", note, "\n");
  }
  return cat(
      text, "  require(false, \"its body, which is still to be written\");  // Remove this.\n",
      "  return for_each(call, ", op.outputs[0].name, ".size(), [=](int64_t i) {\n",
      "    // Fill in: ", op.summary, ".\n    ", op.outputs[0].name, "[i] = Wide<T>(0);\n  });\n");
}

std::string compiled_kernel(const Op& op, const std::string& language) {
  std::string body = replaced(section(op.name).value_or(skeleton(op)), "[=](",
                              language == "cuda" ? "[=] __device__(" : "[=](");
  // An input that takes no slot when it is absent has no name then either.
  for (size_t i = 0; i < op.inputs.size() && language == "gtest"; ++i) {
    if (op.inputs[i].kind == InputDeclaration::Kind::kList || op.inputs[i].extension) break;
    for (const char* type : {"T", "int64_t"}) {
      body = replaced(body, cat("input<", type, ">(", i, ")"),
                      cat("input<", type, ">(\"", op.inputs[i].name, "\")"));
    }
  }
  if (language == "gtest")
    body = replaced(body, "output<T>(0)", cat("output<T>(\"", op.outputs[0].name, "\")"));
  return cat(replaced(*section(language), "@OP@", op.name),
             "\ntemplate <class T>\nint forward(const KernelCall& call) {\n", body, "}\n\n",
             language == "gtest" ? "" : cat("OPCHECK_KERNEL(opcheck_", op.name, ", forward)\n"));
}

// The op's example, as calls of opcheck::Check.
std::string example_calls(const Op& op) {
  const auto example = nlohmann::ordered_json::parse(cat("{", op.example, "}"));
  std::string text;
  for (const auto& [key, members] : example.items()) {
    text += "  check";
    for (const auto& [name, value] : members.items()) {
      const std::string literal =
          replaced(replaced(replaced(value.dump(), "[", "{"), "]", "}"), ",", ", ");
      text += cat(".", key.substr(0, key.size() - 1), "(\"", name, "\", ", literal, ")");
    }
    text += ";\n";
  }
  return text;
}

void require_new(const std::vector<std::string>& files) {
  for (const std::string& file : files) {
    if (std::filesystem::exists(std::filesystem::symlink_status(file)))
      throw Error(cat(file, " is there already. Move it, or use another folder."));
  }
}

int init_gtest(const Op& op) {
  const std::string test = op.name + "_test.cpp";
  require_new({test, "CMakeLists.txt"});
  const auto part = [&op](const char* name) { return replaced(*section(name), "@OP@", op.name); };
  write_file(test, compiled_kernel(op, "gtest") +
                       replaced(part("gtest test"), "@CASE@", example_calls(op)));
  std::string hint = installed("lib/cmake/opcheck");
  for (const char* special : {"\\", "\"", "$"}) hint = replaced(hint, special, cat("\\", special));
  write_file("CMakeLists.txt", replaced(part("gtest project"), "@HINT@", cat('"', hint, '"')));
  std::cout << "Wrote CMakeLists.txt and " << test
            << (section(op.name) ? ". Check the kernel with:\n"
                                 : ", a skeleton.\nFill in its body, and check it with:\n")
            << "  cmake -B build && cmake --build build && build/" << op.name << "_test\n";
  return 0;
}

// The imports of the framework's own table of ops, and that op's function.
std::string python_kernel(const std::string& op, const std::string& framework) {
  const std::string table =
      read_file(installed(cat("lib/opcheck/python/opcheck/frameworks/", framework, "_ops.py")));
  const size_t imports = table.find("\nimport ");
  const size_t start = table.find(cat("\ndef ", op, "("));
  if (start == std::string::npos) {
    throw Error(
        cat("there is no ", framework, " starter for ", op, ". Use --lang torch, or cpp or cuda."));
  }
  const std::string function = table.substr(start, table.find("\n\n\n", start) - start);
  return cat("\"\"\"Put your own code in this function's place, and check it with:  opcheck run ",
             op, ".json\"\"\"\n", table.substr(imports, table.find("\n\n\n", imports) - imports),
             "\n\n", function, function.ends_with('\n') ? "" : "\n");
}

}  // namespace

int init_command(const Options& options) {
  const std::string op = lower_case(options.operands.at(0));
  const OpPointer found = find_op(op);
  if (!found)
    throw Error(cat("unknown op \"", op, "\". ", suggestion(op, op_names()),
                    "\nAn op of your own is defined in the spec, under \"ops\"."));
  const std::map<std::string, std::string> extensions{
      {"cpp", ".cpp"}, {"cuda", ".cu"}, {"torch", "_torch.py"}, {"jax", "_jax.py"}};
  const std::string& language = options.language;
  if (language == "gtest") return init_gtest(*found);
  if (!extensions.contains(language))
    throw Error(cat("--lang takes cpp, cuda, gtest, torch or jax, but is \"", language, "\"."));
  const std::string kernel = op + extensions.at(language);
  const std::string spec = op + ".json";
  require_new({spec, kernel});
  const bool is_python = kernel.ends_with(".py");
  write_file(kernel, is_python ? python_kernel(op, language) : compiled_kernel(*found, language));
  std::string shapes = found->example;
  for (const char* key : {"\"inputs\"", "\"attrs\"", "\"dims\""})
    shapes = replaced(shapes, cat(", ", key), cat(",\n      ", key));
  write_file(spec,
             cat("{\n  \"version\": 1,\n  \"cases\": [\n    {\n      \"op\": \"", op,
                 "\",\n      \"impl\": \"", is_python ? language + ":" : "", kernel, "\",\n      ",
                 shapes, ",\n", is_python && !found->settle ? "      \"order\": 1,\n" : "",
                 "      \"sweep\": {\"dtype\": [",
                 is_python ? R"("f32", "f64")" : R"("f32", "f16", "bf16")", "]}\n    }\n  ]\n}\n"));
  const bool is_skeleton = !is_python && !section(op);
  std::cout << "Wrote " << spec << " and " << kernel
            << (is_skeleton ? ", a skeleton (--lang torch gives a kernel that works).\n"
                              "Fill in its body, and check it with:\n  "
                            : ". Check the kernel with:\n  ")
            << shell_word(options.program) << " run " << spec << "\n";
  if (language == "cuda")
    std::cout << "or, without a GPU:\n  " << shell_word(options.program) << " run " << spec
              << " --device emulated\n";
  return 0;
}

}  // namespace opcheck
