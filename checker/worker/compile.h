// Turns an implementation's name into something that a worker can load.
#pragma once

#include "specs/case.h"

namespace opcheck {

struct Target {
  ImplementationName name;
  Device device = Device::kCpu;
  std::filesystem::path library;     // of a plug-in or an aot kernel
  std::filesystem::path stand_ins;   // see emulated_build.h
  std::string hash;                  // SHA-256 of the user's file
  std::string sources_hash;          // of all that it was built from, but for the system's files
  std::vector<std::string> defined;  // the kernels that its source defines, exported or not
  std::string missing;               // why it cannot run on this machine

  // Whether it is called as a function of plugin.h or an aot kernel is, and so needs no program.
  bool is_plain_function() const { return name.fills_buffers() || !library.empty(); }
};

// Compiles source on demand, in `folder`. The cache is keyed by the compiler, the flags, and each
// file that the compiler and the linker say that they read. Throws Error with the compiler's words.
Target prepare(const ImplementationName& name, const std::vector<std::string>& flags,
               const std::filesystem::path& folder, Device device);

// As 64 hexadecimal digits.
std::string sha256(std::string_view bytes);
std::string file_sha256(const std::filesystem::path& file);  // empty if it cannot be read

}  // namespace opcheck
