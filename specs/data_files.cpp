#include "specs/data_files.h"

#include <minizip/unzip.h>

#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "ops/support/text.h"
#include "ops/tensor/storage.h"

namespace opcheck {
namespace {

size_t chosen_tensor(const TensorInFile& wanted, const std::vector<std::string>& names) {
  const auto found = std::ranges::find(names, wanted.name);
  if (found != names.end()) return found - names.begin();
  if (names.size() == 1 && !wanted.is_stated) return 0;
  throw Error(cat("it has no tensor \"", wanted.name, "\". ",
                  wanted.is_stated ? "" : "Name one with \"tensor\". ",
                  suggestion(wanted.name, names).substr(0, 1000)));
}

NpyArray read_npz(const TensorInFile& wanted) {
  const std::unique_ptr<void, int (*)(unzFile)> archive(unzOpen64(wanted.file.c_str()), unzClose);
  if (!archive) throw Error("it is not a .npz file; save it with numpy.savez");
  std::vector<std::string> entries;
  std::vector<std::string> names;
  for (int at = unzGoToFirstFile(archive.get()); at == UNZ_OK;
       at = unzGoToNextFile(archive.get())) {
    std::array<char, 1024> name{};
    unzGetCurrentFileInfo64(archive.get(), nullptr, name.data(), name.size() - 1, nullptr, 0,
                            nullptr, 0);
    const std::string entry = name.data();
    if (!entry.ends_with(".npy")) continue;
    entries.push_back(entry);
    names.push_back(entry.substr(0, entry.size() - 4));
  }
  const std::string& entry = entries[chosen_tensor(wanted, names)];
  int count = unzLocateFile(archive.get(), entry.c_str(), 1) == UNZ_OK
                  ? unzOpenCurrentFile(archive.get())
                  : -1;
  std::string bytes;
  std::array<char, 65536> buffer;
  while (count >= 0 &&
         (count = unzReadCurrentFile(archive.get(), buffer.data(), buffer.size())) > 0)
    bytes.append(buffer.data(), count);
  if (count < 0 || unzCloseCurrentFile(archive.get()) != UNZ_OK)
    throw Error(cat("its entry ", entry, " is damaged"));
  return parse_npy(bytes, wanted.raw, wanted.as_bits);
}

NpyArray two_to_a_byte(std::string& data, const Shape& shape) {
  if (std::cmp_less(data.size(), bytes_for(DType::kF4E2M1, element_count(shape))))
    throw Error(cat("it is truncated: too few bytes for the shape ", shape_text(shape)));
  return {load<double>({reinterpret_cast<std::byte*>(data.data()), DType::kF4E2M1, shape,
                        dense_strides(shape)}),
          DType::kF4E2M1};
}

// Eight bytes give the length of a JSON header, which says where each tensor lies behind it.
NpyArray read_safetensors(const TensorInFile& wanted) try {
  static const std::map<std::string, std::pair<std::string, std::optional<DType>>> codes{
      {"F64", {"f8", {}}},
      {"F32", {"f4", {}}},
      {"F16", {"f2", {}}},
      {"BF16", {"V2", {}}},
      {"F8_E4M3", {"V1", DType::kF8E4M3}},
      {"F8_E5M2", {"V1", DType::kF8E5M2}},
      {"F8_E8M0", {"V1", DType::kF8E8M0}},
      {"I64", {"i8", {}}},
      {"I32", {"i4", {}}},
      {"I16", {"i2", {}}},
      {"I8", {"i1", {}}},
      {"U64", {"u8", {}}},
      {"U32", {"u4", {}}},
      {"U16", {"u2", {}}},
      {"U8", {"u1", {}}},
      {"BOOL", {"b1", {}}}};
  const uint64_t size = std::filesystem::file_size(wanted.file);
  std::ifstream file(wanted.file, std::ios::binary);
  const auto part = [&](uint64_t start, uint64_t length) {
    if (start > size || length > size - start)
      throw Error("it is truncated, or not a safetensors file");
    std::string bytes(length, '\0');
    if (!file.seekg(static_cast<std::streamoff>(start))
             .read(bytes.data(), static_cast<std::streamsize>(length)))
      throw Error("it is unreadable");
    return bytes;
  };
  uint64_t length = 0;
  std::memcpy(&length, part(0, sizeof length).data(), sizeof length);
  nlohmann::json header = nlohmann::json::parse(part(sizeof length, length));
  header.erase("__metadata__");
  std::vector<std::string> names;
  for (const auto& [name, entry] : header.items()) names.push_back(name);
  const nlohmann::json& entry = header.at(names[chosen_tensor(wanted, names)]);
  const std::string type = entry.at("dtype");
  if (!codes.contains(type) && type != "F4")
    throw Error(cat("opcheck has no dtype for its ", type));
  const std::array<uint64_t, 2> ends = entry.at("data_offsets");
  const Shape shape = entry.at("shape");
  if (std::ranges::any_of(shape, [](int64_t each) { return each < 0; }))
    throw Error("its header has a negative size");
  std::string data = part(sizeof length + length + std::min(ends[0], size), ends[1] - ends[0]);
  if (type == "F4") return two_to_a_byte(data, shape);
  const auto& [code, own] = codes.at(type);
  return decode_array(code, std::move(data), shape, own.value_or(wanted.raw), wanted.as_bits);
} catch (const nlohmann::json::exception&) {
  throw Error("its header is not that of a safetensors file");
}

}  // namespace

NpyArray read_tensor_file(const TensorInFile& wanted) {
  const std::string extension = lower_case(wanted.file.extension().string());
  std::error_code ignored;
  const bool has_several = (extension == ".npz" || extension == ".safetensors") &&
                           std::filesystem::is_regular_file(wanted.file, ignored);
  const std::string bytes = has_several ? "" : read_file(wanted.file);
  try {
    if (has_several) return extension == ".npz" ? read_npz(wanted) : read_safetensors(wanted);
    if (wanted.is_stated) throw Error("\"tensor\" is for .npz and .safetensors files");
    return parse_npy(bytes, wanted.raw, wanted.as_bits);
  } catch (const Error& error) {
    std::string message = error.what();
    if (message.ends_with('.') || message.ends_with('?')) message.pop_back();
    throw Error(cat("cannot read ", wanted.file.string(), ": ", message));
  }
}

}  // namespace opcheck
