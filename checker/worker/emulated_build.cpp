#include "checker/worker/emulated_build.h"

#include <dlfcn.h>

#include <regex>

#include "checker/support/process.h"
#include "ops/implementations/cuda/runner.h"
#include "ops/implementations/plugin/shared_library.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

// The runtime, the driver, and the libraries from cuBLAS to NCCL.
bool is_nvidias(const std::string& function) {
  static const std::regex kNames(
      "(__)?(cu(da|blas|dnn|fft|rand|solver|sparse|tensor)?|nvrtc|nccl)[A-Z]\\w*");
  return std::regex_match(function, kNames);
}

// A program often makes its handles whether it uses them or not.
bool only_manages_handles(const std::string& function) {
  static const std::regex kNames(
      "cu(blas|dnn|rand|solver|sparse)\\w*(Create|Destroy|Set(Math|Stream|Workspace|Pointer))\\w*");
  return std::regex_match(function, kNames);
}

}  // namespace

bool chooses_architecture(const std::string& flag) {
  return std::ranges::any_of(std::array{"-arch", "-gencode", "-code", "--gpu-architecture",
                                        "--gpu-code", "--generate-code"},
                             [&](const char* start) { return flag.starts_with(start); });
}

std::vector<std::string> flags_for_emulation(const std::vector<std::string>& flags) {
  static const std::regex kArchitecture("(?:sm|compute)_(\\d+[af]?)");
  std::vector<std::string> kept;
  std::string oldest;
  for (size_t i = 0; i < flags.size(); ++i) {
    const bool is_runtime = flags[i].starts_with("-cudart") || flags[i].starts_with("--cudart");
    if (!chooses_architecture(flags[i]) && !is_runtime) {
      kept.push_back(flags[i]);
      continue;
    }
    // The value may be the next word.
    if (flags[i].find('=') == std::string::npos && i + 1 < flags.size()) ++i;
    std::smatch named;
    if (std::regex_search(flags[i], named, kArchitecture) &&
        (oldest.empty() || std::stoi(named[1]) < std::stoi(oldest)))
      oldest = named[1];
  }
  const std::string chosen = oldest.empty() || std::stoi(oldest) < 80 ? "80" : oldest;
  kept.insert(kept.end(), {cat("-gencode=arch=compute_", chosen, ",code=[sm_", chosen, ",compute_",
                               chosen, "]"),
                           "--no-compress", "-lineinfo", "-cudart=none"});
  return kept;
}

void require_no_newer_feature(const std::string& compiler_output) {
  static const std::regex kRefusal(
      "(?:Instruction|Feature|Modifier) '([^'\\n]{1,200})' (?:not supported on|requires) "
      "\\.target");
  if (std::smatch found; std::regex_search(compiler_output, found, kRefusal))
    throw CannotEmulate(
        cat("the emulator lacks '", found[1], "', which needs a newer card than an A100"));
}

std::string stand_ins_for(const std::filesystem::path& library, const std::string& name) {
  const std::vector<std::string> imports = imports_of(library);
  if (!contains(imports, "__cudaRegisterFatBinary") &&
      read_file(library).find(".nv_fatbin") != std::string::npos) {
    throw CannotEmulate(
        cat(name,
            " has the CUDA runtime linked in, so the emulator cannot take its place. "
            "Build it with -cudart shared --no-compress -lineinfo -arch=sm_80"));
  }
  const std::vector<std::string> emulated =
      defined_functions(cuda::Site::in(installed("lib/opcheck")).emulator);
  std::string source;
  for (const std::string& function : imports) {
    if (function.starts_with("__cudaRegisterLinkedBinary"))
      throw CannotEmulate("the emulator lacks relocatable device code (-rdc)");
    if (!is_nvidias(function) || contains(emulated, function)) continue;
    source += cat(
        "int ", function, "() { return ",
        only_manages_handles(function) ? "0" : cat("opcheck_emulator_lacks(\"", function, "\")"),
        "; }\n");
  }
  return source.empty()
             ? ""
             : cat("extern \"C\" {\nint opcheck_emulator_lacks(const char*);\n", source, "}\n");
}

void load_stand_ins(const std::filesystem::path& built) {
  if (!built.empty() && dlopen(built.c_str(), RTLD_NOW | RTLD_GLOBAL) == nullptr)
    throw Error(cat("cannot load the stand-ins for NVIDIA's libraries: ", dlerror()));
}

}  // namespace opcheck
