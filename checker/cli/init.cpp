// Writes a spec and a kernel that pass as they stand.
#include <iostream>

#include "checker/cli/commands.h"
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

// A section of kernels.txt: "== NAME heading", then its lines.
struct Section {
  std::string heading;
  std::string body;
};

Section section(const std::string& name) {
  const std::string text = cat("\n", embedded::kernels_txt);
  const size_t start =
      std::min(text.find(cat("\n== ", name, " ")), text.find(cat("\n== ", name, "\n"))) +
      name.size() + 4;
  const size_t body = text.find('\n', start) + 1;
  return {text.substr(start, body - start - 1),
          text.substr(body, text.find("\n== ", body) + 1 - body)};
}

std::string compiled_kernel(const std::string& op, const std::string& language) {
  const std::string body =
      replaced(section(op).body, "[=](", language == "cuda" ? "[=] __device__(" : "[=](");
  return cat(replaced(section(language).body, "@OP@", op),
             "\ntemplate <class T>\nint forward(const KernelCall& call) {\n", body,
             "}\n\nOPCHECK_KERNEL(opcheck_", op, ", forward)\n");
}

// The imports of the framework's own table of ops, and that op's function.
std::string python_kernel(const std::string& op, const std::string& framework) {
  const std::string table =
      read_file(installed(cat("lib/opcheck/python/opcheck/frameworks/", framework, "_ops.py")));
  const size_t imports = table.find("\nimport ");
  const size_t start = table.find(cat("\ndef ", op, "("));
  const std::string function = table.substr(start, table.find("\n\n\n", start) - start);
  return cat("\"\"\"Put your own code in this function's place, and check it with:  opcheck run ",
             op, ".json\"\"\"\n", table.substr(imports, table.find("\n\n\n", imports) - imports),
             "\n\n", function, function.ends_with('\n') ? "" : "\n");
}

}  // namespace

int init_command(const Options& options) {
  const std::string op = lower_case(options.operands.at(0));
  if (!find_op(op))
    throw Error(cat("unknown op \"", op, "\". ", suggestion(op, op_names()),
                    "\nAn op of your own is defined in the spec, under \"ops\"."));
  const std::map<std::string, std::string> extensions{
      {"cpp", ".cpp"}, {"cuda", ".cu"}, {"torch", "_torch.py"}, {"jax", "_jax.py"}};
  const std::string& language = options.language;
  if (!extensions.contains(language))
    throw Error(cat("--lang takes cpp, cuda, torch or jax, but is \"", language, "\"."));
  const std::string kernel = op + extensions.at(language);
  const std::string spec = op + ".json";
  for (const std::string& file : {spec, kernel}) {
    if (std::filesystem::exists(std::filesystem::symlink_status(file)))
      throw Error(cat(file, " is there already. Move it, or use another folder."));
  }
  const bool is_python = kernel.ends_with(".py");
  write_file(kernel, is_python ? python_kernel(op, language) : compiled_kernel(op, language));
  std::string shapes = section(op).heading.substr(1);
  for (const char* key : {"\"inputs\"", "\"attrs\"", "\"dims\""})
    shapes = replaced(shapes, cat(", ", key), cat(",\n      ", key));
  write_file(
      spec,
      cat("{\n  \"version\": 1,\n  \"cases\": [\n    {\n      \"op\": \"", op,
          "\",\n      \"impl\": \"", is_python ? language + ":" : "", kernel, "\",\n      ", shapes,
          ",\n", is_python ? "      \"order\": 1,\n" : "", "      \"sweep\": {\"dtype\": [",
          is_python ? R"("f32", "f64")" : R"("f32", "f16", "bf16")", "]}\n    }\n  ]\n}\n"));
  std::cout << "Wrote " << spec << " and " << kernel << ". Check the kernel with:\n  "
            << shell_word(options.program) << " run " << spec << "\n";
  return 0;
}

}  // namespace opcheck
