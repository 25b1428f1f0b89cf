#include "checker/worker/compile.h"

#include <sha2.h>
#include <unistd.h>

#include "checker/worker/process.h"
#include "ops/support/text.h"
#include "ops/text/syntax.h"

namespace opcheck {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

fs::path cache_folder() {
  const std::string home = environment("HOME");
  const std::string shared = environment("XDG_CACHE_HOME", home.empty() ? "" : home + "/.cache");
  fs::path folder =
      environment("OPCHECK_CACHE", shared.empty() ? ".opcheck-cache" : shared + "/opcheck");
  std::error_code failed;
  fs::create_directories(folder, failed);
  if (failed || access(folder.c_str(), W_OK) != 0) {
    throw Error(cat("cannot write to the compile cache ", folder.string(),
                    ". Set OPCHECK_CACHE to a folder that is writable."));
  }
  return fs::absolute(folder);
}

Words compiler_for(const fs::path& source) {
  std::string named = environment("CXX", "c++");
  Words options{"-std=gnu++20", "-fPIC"};
  if (source.extension() == ".c") {
    named = environment("CC", "cc");
    options = {"-fPIC"};
  } else if (source.extension() == ".cu") {
    named = environment("CUDACXX", "nvcc");
    options = {"-std=c++20", "--extended-lambda", "-Xcompiler=-fPIC"};
  }
  Words words;
  std::istringstream parts(named);
  for (std::string word; parts >> word;) words.push_back(word);
  words.insert(words.end(), options.begin(), options.end());
  words.insert(words.end(), {"-O2", "-I" + installed("include").string(), source.string()});
  return words;
}

// Code for the A100 and the H100, and PTX for what came after, unless the flags choose.
Words architectures(const Words& flags) {
  const auto chooses = [](const std::string& flag) {
    return flag.starts_with("-arch") || flag.starts_with("-gencode") || flag.starts_with("--g");
  };
  if (std::ranges::any_of(flags, chooses)) return {};
  return {"-gencode=arch=compute_80,code=[sm_80,compute_80]",
          "-gencode=arch=compute_90,code=sm_90"};
}

// The names opcheck_... that are followed by parameters and a body. The optimiser drops a static
// function without a trace, so only the text can tell that a kernel was meant.
Words defined_kernels(const std::string& text) {
  Words names;
  for (size_t at = text.find("int opcheck_"); at != std::string::npos;
       at = text.find("int opcheck_", at + 1)) {
    const size_t open = text.find_first_of("( \n", at + 4);
    const size_t next = text.find_first_of("{;", at);
    if (next == std::string::npos || text[next] != '{' || open > next) continue;
    const std::string name = text.substr(at + 4, open - at - 4);
    if (is_identifier(name)) names.push_back(name);
  }
  return names;
}

// Objects and libraries among the flags count by their content.
std::string linked_content(const Words& flags, const fs::path& folder) {
  std::string hashes;
  std::vector<fs::path> searched;
  for (const std::string& flag : flags) {
    if (flag.starts_with("-L")) searched.push_back(folder / flag.substr(2));
  }
  for (const std::string& flag : flags) {
    std::vector<fs::path> files{folder / flag};
    for (const fs::path& place : searched) {
      if (flag.starts_with("-l")) files.push_back(place / cat("lib", flag.substr(2), ".a"));
    }
    std::error_code ignored;
    for (const fs::path& file : files) {
      if (fs::is_regular_file(file, ignored)) hashes += sha256(read_file(file));
    }
  }
  return hashes;
}

void compile(Target& target, const Words& flags, const fs::path& folder) {
  const fs::path& source = target.name.file;
  Words words = compiler_for(source);
  const Finished version = run_to_end({{words[0], "--version"}});
  words.insert(words.end(), flags.begin(), flags.end());
  const auto run = [&](const Words& more) {
    Command command{words, folder};
    command.words.insert(command.words.end(), more.begin(), more.end());
    Finished finished = run_to_end(command);
    if (finished.status == 0) return std::move(finished.output);
    throw Error(cat(target.name.text, " does not compile:\n", finished.output));
  };
  const fs::path cache = cache_folder();
  // Two runs may share the cache, so each builds under a name of its own.
  const fs::path unfinished = cache / cat("unfinished-", getpid(), "-", gettid(), ".so");
  const Words shared{"-shared", "-o", unfinished.string()};
  std::string text;
  try {
    text = run({"-E", "-w"});
  } catch (const Error&) {
    run(shared);  // says the same without the preprocessed text
    throw;
  }
  target.defined = defined_kernels(text);
  // -march=native means something else on each machine that shares the cache.
  const bool is_native =
      std::ranges::any_of(flags, [](const std::string& flag) { return flag.ends_with("native"); });
  std::array<char, 256> host{};
  if (is_native) gethostname(host.data(), host.size() - 1);
  target.library = cache / (sha256(cat(version.output, join(words, "\n"), host.data(),
                                       linked_content(flags, folder), text)) +
                            ".so");
  if (fs::exists(target.library)) return;
  Words more = source.extension() == ".cu" ? architectures(flags) : Words{"-pthread", "-lm"};
  more.insert(more.end(), shared.begin(), shared.end());
  run(more);
  fs::rename(unfinished, target.library);
}

}  // namespace

Target prepare(const ImplementationName& name, const Words& flags, const fs::path& folder) {
  using Kind = ImplementationName::Kind;
  Target target{.name = name};
  if (name.name == "cuda" || name.file.extension() == ".cu") target.device = Device::kCuda;
  if (name.name == "onednn") {
    target.library = installed("lib/opcheck/onednn.so");
    if (!fs::exists(target.library)) target.missing = "this opcheck was built without oneDNN";
  }
  if (name.file.empty()) return target;
  target.hash = sha256(read_file(name.file));
  if (name.kind == Kind::kFramework) return target;
  if (!contains(std::array{".c", ".cpp", ".cc", ".cxx", ".cu"}, name.file.extension().string())) {
    target.library = name.file;
    return target;
  }
  try {
    compile(target, flags, folder);
  } catch (const CannotStart& error) {
    if (target.device != Device::kCuda) throw;
    target.missing = cat("no CUDA toolkit: ", error.what());
  }
  return target;
}

std::string sha256(std::string_view bytes) {
  std::array<char, SHA256_DIGEST_STRING_LENGTH> digits{};
  return SHA256Data(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(), digits.data());
}

}  // namespace opcheck
