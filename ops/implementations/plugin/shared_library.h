#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace opcheck {

// A library that stays loaded until the process ends, since kernels may leave threads behind.
class SharedLibrary {
 public:
  // `name` is what the user called it. Throws Error if it cannot be loaded.
  // `defined` are functions that its source is known to have.
  SharedLibrary(const std::filesystem::path& path, std::string name,
                const std::vector<std::string>& defined = {});

  const std::string& name() const { return name_; }

  // Null if there is no such function. Throws Error if it is there but is not exported.
  void* find(const std::string& function) const;

 private:
  void* handle_;
  std::string name_;
  std::vector<std::string> functions_;  // every one that its symbol tables define
};

// Exported or not. The library is not loaded for this.
std::vector<std::string> defined_functions(const std::filesystem::path& path);

// The libraries and the symbols that a library cannot do without. It is not loaded for this.
std::vector<std::string> imports_of(const std::filesystem::path& library);

}  // namespace opcheck
