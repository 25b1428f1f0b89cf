#include "ops/implementations/plugin/shared_library.h"

#include <dlfcn.h>
#include <elf.h>

#include <cstring>
#include <fstream>

#include "ops/support/error.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

std::string bytes_at(std::ifstream& file, uint64_t offset, uint64_t size) {
  constexpr uint64_t kLargestTable = uint64_t{1} << 28;
  std::string bytes(std::min(size, kLargestTable), '\0');
  file.seekg(static_cast<std::streamoff>(offset));
  file.read(bytes.data(), std::ssize(bytes));
  return file ? bytes : "";
}

template <class Record>
std::vector<Record> records_at(std::ifstream& file, uint64_t offset, uint64_t count) {
  const std::string bytes = bytes_at(file, offset, count * sizeof(Record));
  std::vector<Record> records(bytes.size() / sizeof(Record));
  if (!records.empty()) std::memcpy(records.data(), bytes.data(), records.size() * sizeof(Record));
  return records;
}

std::vector<Elf64_Shdr> sections_of(std::ifstream& file) {
  const auto header = records_at<Elf64_Ehdr>(file, 0, 1);
  if (header.empty()) return {};
  return records_at<Elf64_Shdr>(file, header[0].e_shoff, header[0].e_shnum);
}

}  // namespace

std::vector<std::string> defined_functions(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::vector<std::string> names;
  const std::vector<Elf64_Shdr> sections = sections_of(file);
  for (const Elf64_Shdr& table : sections) {
    if (table.sh_type != SHT_SYMTAB && table.sh_type != SHT_DYNSYM) continue;
    if (table.sh_link >= sections.size()) continue;
    const Elf64_Shdr& strings = sections[table.sh_link];
    const std::string text = bytes_at(file, strings.sh_offset, strings.sh_size);
    for (const Elf64_Sym& symbol :
         records_at<Elf64_Sym>(file, table.sh_offset, table.sh_size / sizeof(Elf64_Sym))) {
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF &&
          symbol.st_name < text.size()) {
        names.emplace_back(&text[symbol.st_name]);
      }
    }
  }
  return names;
}

std::vector<std::string> imports_of(const std::filesystem::path& library) {
  std::ifstream file(library, std::ios::binary);
  std::vector<std::string> names;
  const std::vector<Elf64_Shdr> sections = sections_of(file);
  for (const Elf64_Shdr& table : sections) {
    if (table.sh_type != SHT_DYNAMIC && table.sh_type != SHT_DYNSYM) continue;
    if (table.sh_link >= sections.size()) continue;
    const Elf64_Shdr& strings = sections[table.sh_link];
    const std::string text = bytes_at(file, strings.sh_offset, strings.sh_size);
    const auto add = [&](uint64_t at) {
      if (at < text.size()) names.emplace_back(&text[at]);
    };
    if (table.sh_type == SHT_DYNAMIC) {
      for (const Elf64_Dyn& entry :
           records_at<Elf64_Dyn>(file, table.sh_offset, table.sh_size / sizeof(Elf64_Dyn))) {
        if (entry.d_tag == DT_NEEDED) add(entry.d_un.d_val);
      }
      continue;
    }
    for (const Elf64_Sym& symbol :
         records_at<Elf64_Sym>(file, table.sh_offset, table.sh_size / sizeof(Elf64_Sym))) {
      if (symbol.st_shndx == SHN_UNDEF && ELF64_ST_BIND(symbol.st_info) == STB_GLOBAL)
        add(symbol.st_name);
    }
  }
  return names;
}

SharedLibrary::SharedLibrary(const std::filesystem::path& path, std::string name,
                             const std::vector<std::string>& defined)
    : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)), name_(std::move(name)) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): a worker loads on one thread.
  if (handle_ == nullptr) throw Error(cat("cannot load ", name_, ": ", dlerror()));
  functions_ = defined_functions(path);
  functions_.insert(functions_.end(), defined.begin(), defined.end());
}

void* SharedLibrary::find(const std::string& function) const {
  if (void* address = dlsym(handle_, function.c_str())) return address;
  // C++ spells a name with its length in front.
  const std::string mangled = cat(function.size(), function);
  for (const std::string& symbol : functions_) {
    const bool is_mangled = symbol.starts_with("_Z") && symbol.find(mangled) != std::string::npos;
    if (symbol != function && !is_mangled) continue;
    throw Error(
        cat(name_, " defines ", function, " but does not export it: ",
            is_mangled ? "its name is mangled as C++" : "it is hidden or static",
            ".\nPut OPCHECK_EXPORT in front of it (extern \"C\", with default visibility), ",
            "outside any class."));
  }
  return nullptr;
}

}  // namespace opcheck
