// What a CUDA plug-in needs in order to run on the emulator.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "ops/support/error.h"

namespace opcheck {

// The case is skipped, with this reason.
class CannotEmulate : public Error {
 public:
  using Error::Error;
};

constexpr const char* kWhereToGetNvcc =
    "install nvcc with pip install 'cuda-toolkit[nvcc,cudart,cccl]==13.0.*' or from conda-forge, "
    "and set CUDACXX to its path";

bool chooses_architecture(const std::string& flag);

// nvcc's flags for PTX with source lines, and no CUDA runtime. It is for sm_80, unless the user's
// flags name only newer architectures.
std::vector<std::string> flags_for_emulation(const std::vector<std::string>& flags);

// Throws CannotEmulate if ptxas has refused an instruction of a newer architecture.
void require_no_newer_feature(const std::string& compiler_output);

// C++ source for each function of NVIDIA's that the library imports and the emulator lacks. A call
// of one skips the case, but a file may hold such calls beside the kernel that is checked. Empty if
// there are none. Throws CannotEmulate if the library has a CUDA runtime of its own.
std::string stand_ins_for(const std::filesystem::path& library, const std::string& name);

// For the libraries that are loaded afterwards. Does nothing if the path is empty.
void load_stand_ins(const std::filesystem::path& built);

}  // namespace opcheck
