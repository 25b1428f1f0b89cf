#include "checker/worker/compile.h"

#include <sha2.h>
#include <unistd.h>

#include <fstream>
#include <iomanip>
#include <set>

#include "checker/support/process.h"
#include "checker/worker/emulated_build.h"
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

bool is_source(const fs::path& file) {
  return contains(std::array{".c", ".cpp", ".cc", ".cxx", ".cu"}, file.extension().string());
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
  Words words = split(named);
  words.insert(words.end(), options.begin(), options.end());
  words.insert(words.end(), {"-O2", "-I" + installed("include").string()});
  return words;
}

// Code for the A100 and the H100, and PTX for what came after, unless the flags choose.
Words architectures(const Words& flags) {
  if (std::ranges::any_of(flags, chooses_architecture)) return {};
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

// The files of a rule for make, as `cc -M -MP` and `ld --dependency-file` print it: each has an
// empty rule of its own.
std::set<fs::path> files_of_rule(const std::string& rule, const fs::path& folder) {
  std::set<fs::path> files;
  std::istringstream lines(rule);
  for (std::string line; std::getline(lines, line);) {
    if (!line.ends_with(':')) continue;
    line.pop_back();
    std::string plain = line;
    for (const char* escaped : {"\\ ", "\\#", "$$"}) {
      for (size_t at = 0; (at = plain.find(escaped, at)) != std::string::npos; ++at)
        plain.erase(at, 1);
    }
    std::error_code failed;
    for (const std::string& name : {line, plain}) {
      const fs::path file = fs::canonical(folder / name, failed);
      if (!failed) files.insert(file);
    }
  }
  return files;
}

class Build {
 public:
  Build(const ImplementationName& name, Words flags, fs::path folder, Device device)
      : name_(name),
        compiler_(compiler_for(name.file)),
        flags_(std::move(flags)),
        folder_(std::move(folder)),
        is_cuda_(name.file.extension() == ".cu"),
        is_emulated_(is_cuda_ && device == Device::kEmulated) {
    if (is_emulated_) flags_ = flags_for_emulation(flags_);
  }
  Build(const Build&) = delete;
  Build& operator=(const Build&) = delete;
  ~Build() {
    std::error_code ignored;
    if (cache_.empty()) return;
    for (const char* extension : {".so", ".c", ".cpp"}) fs::remove(unfinished(extension), ignored);
  }

  void make(Target& target) {
    const Finished version = run_to_end({{compiler_[0], "--version"}});
    cache_ = cache_folder();
    Words preprocessing{"-E", "-w"};
    if (is_cuda_ && !architectures(flags_).empty()) preprocessing.emplace_back("-arch=sm_80");
    const Finished text = run(name_.file, flags_, preprocessing);
    if (text.status != 0) {
      link();  // says the same without the preprocessed text
      refuse(text);
    }
    target.defined = defined_kernels(text.output);
    // -march=native means something else on each machine that shares the cache.
    const bool is_native = std::ranges::any_of(
        flags_, [](const std::string& flag) { return flag.ends_with("native"); });
    std::array<char, 256> host{};
    if (is_native) gethostname(host.data(), host.size() - 1);
    std::string key =
        cat(version.output, join(compiler_, "\n"), join(flags_, "\n"), host.data(), text.output);
    std::multiset<std::string> own;
    const std::optional<std::set<fs::path>> files = files_read();
    for (const fs::path& file : files.value_or(std::set<fs::path>{})) {
      // A shared library is read when the kernel is loaded.
      const bool is_shared = file.filename().string().find(".so.") != std::string::npos;
      const bool is_systems =
          std::ranges::any_of(std::array{"/usr/include/", "/usr/lib", "/lib", "/usr/local/cuda"},
                              [&](const char* start) { return file.string().starts_with(start); });
      std::error_code ignored;
      if (is_systems || is_shared) {
        key += cat(file, fs::file_size(file, ignored), " ",
                   fs::last_write_time(file, ignored).time_since_epoch().count());
      } else {
        key += cat(file, *own.insert(file_sha256(file)));
      }
    }
    target.sources_hash = sha256(join(own));
    target.library = cache_ / (sha256(key) + ".so");
    if (files && fs::exists(target.library)) return;
    link();
    fs::rename(unfinished(".so"), target.library);
  }

 private:
  // Two runs may share the cache, so each builds under a name of its own.
  fs::path unfinished(const char* extension) const {
    return cache_ / cat("unfinished-", getpid(), "-", gettid(), extension);
  }

  Finished run(const fs::path& source, const Words& flags, const Words& more) const {
    Command command{compiler_, folder_};
    command.words.push_back(source);
    for (const Words* words : {&flags, &more})
      command.words.insert(command.words.end(), words->begin(), words->end());
    return run_to_end(command);
  }

  [[noreturn]] void refuse(const Finished& finished) const {
    if (is_emulated_) require_no_newer_feature(finished.output);
    throw Error(cat(name_.text, " does not compile:\n", finished.output));
  }

  Words linking() const {
    Words words = is_cuda_ ? architectures(flags_) : Words{"-pthread", "-lm"};
    // The kernel's own functions come before the C library's of the same name, as in a program.
    words.insert(words.end(),
                 {"-Xlinker", "-Bsymbolic-functions", "-shared", "-o", unfinished(".so")});
    return words;
  }

  void link() const {
    if (const Finished built = run(name_.file, flags_, linking()); built.status != 0) refuse(built);
  }

  // Nothing if the tools do not tell. They are asked each time, since a new file may hide an old.
  std::optional<std::set<fs::path>> files_read() const {
    Words listing = is_cuda_ ? architectures(flags_) : Words{};
    listing.insert(listing.end(), {"-M", "-MP", "-w"});
    const Finished headers = run(name_.file, flags_, listing);
    if (headers.status != 0) return std::nullopt;
    std::set<fs::path> files = files_of_rule(headers.output, folder_);
    files.insert(name_.file);
    // The linker opens the same files for an empty source.
    Words others;
    for (const std::string& flag : flags_) {
      std::error_code ignored;
      const fs::path named = folder_ / flag.substr(flag.starts_with('@') ? 1 : 0);
      if (fs::is_regular_file(named, ignored)) files.insert(fs::canonical(named));
      if (!is_source(flag) || (!others.empty() && others.back() == "-include"))
        others.push_back(flag);
    }
    if (others.empty()) return files;
    const fs::path empty = unfinished(name_.file.extension() == ".c" ? ".c" : ".cpp");
    write_file(empty, "typedef int nothing;\n");
    others.insert(others.end(), {"-Xlinker", "--dependency-file=/dev/stdout"});
    const Finished linked = run(empty, others, linking());
    if (linked.status != 0) return std::nullopt;
    for (const fs::path& file : files_of_rule(linked.output, folder_)) {
      // A thin archive only names its objects.
      std::string start;
      if (std::ifstream(file) >> std::setw(7) >> start && start == "!<thin>") return std::nullopt;
      files.insert(file);
    }
    return files;
  }

  const ImplementationName& name_;
  Words compiler_;
  Words flags_;
  fs::path folder_;
  bool is_cuda_;
  bool is_emulated_;
  fs::path cache_;
};

void add_stand_ins(Target& target, const fs::path& folder) {
  const std::string source = stand_ins_for(target.library, target.name.text);
  if (source.empty()) return;
  const ImplementationName name{.text = "the stand-ins for NVIDIA's libraries",
                                .file = cache_folder() / (sha256(source) + ".cpp")};
  if (!fs::exists(name.file)) write_file(name.file, source);
  Target built;
  Build(name, {}, folder, Device::kCpu).make(built);
  target.stand_ins = built.library;
}

}  // namespace

Target prepare(const ImplementationName& name, const Words& flags, const fs::path& folder,
               Device device) {
  using Kind = ImplementationName::Kind;
  Target target{.name = name, .device = device};
  if (name.name == "onednn") {
    target.library = installed("lib/opcheck/onednn.so");
    if (!fs::exists(target.library)) target.missing = "this opcheck was built without oneDNN";
  }
  if (name.file.empty()) return target;
  target.hash = sha256(read_file(name.file));
  if (name.kind == Kind::kFramework) return target;
  try {
    target.library = name.file;
    if (is_source(name.file)) Build(name, flags, folder, device).make(target);
    if (device == Device::kEmulated) add_stand_ins(target, folder);
  } catch (const CannotEmulate& error) {
    target.missing = error.what();
  } catch (const CannotStart& error) {
    if (name.file.extension() != ".cu") throw;
    target.missing = cat("no CUDA toolkit: ", error.what(), " ", kWhereToGetNvcc);
  }
  return target;
}

std::string sha256(std::string_view bytes) {
  std::array<char, SHA256_DIGEST_STRING_LENGTH> digits{};
  return SHA256Data(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(), digits.data());
}

std::string file_sha256(const fs::path& file) {
  std::array<char, SHA256_DIGEST_STRING_LENGTH> digits{};
  SHA256File(file.c_str(), digits.data());
  return digits.data();
}

}  // namespace opcheck
