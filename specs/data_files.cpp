#include "specs/data_files.h"

#include <minizip/unzip.h>

#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "ops/support/text.h"
#include "ops/tensor/storage.h"

namespace opcheck {

class TensorFile::Reader {
 public:
  Reader() = default;
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  virtual ~Reader() = default;

  virtual Header header(size_t i) const = 0;
  virtual NpyArray read(size_t i, DType raw, bool as_bits) const = 0;

  std::vector<std::string> names;
};

namespace {

constexpr size_t kNpyHeaderBytes = 65536;

std::string file_part(const std::filesystem::path& path, uint64_t start, uint64_t length) {
  std::string bytes(length, '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.seekg(static_cast<std::streamoff>(start))
           .read(bytes.data(), static_cast<std::streamsize>(length)))
    throw Error("it is unreadable");
  return bytes;
}

TensorFile::Header npy_header(std::string_view bytes) {
  const NpyHeader header = parse_npy_header(bytes);
  return {header.shape, contains(std::array{"f8", "f4", "f2", "V2"}, header.code)};
}

class NpyFiles : public TensorFile::Reader {
 public:
  explicit NpyFiles(const std::filesystem::path& path) {
    if (!std::filesystem::is_directory(path)) {
      files_ = {path};
      names = {path.stem()};
      return;
    }
    for (const auto& entry : std::filesystem::recursive_directory_iterator(path)) {
      const std::filesystem::path& file = entry.path();
      if (lower_case(file.extension().string()) == ".npy" && entry.is_regular_file() &&
          !file.filename().string().starts_with("._"))
        files_.push_back(file);
    }
    std::ranges::sort(files_);
    for (const std::filesystem::path& file : files_)
      names.push_back(file.lexically_relative(path).replace_extension());
  }

  TensorFile::Header header(size_t i) const override {
    const uint64_t size = std::filesystem::file_size(files_[i]);
    return npy_header(file_part(files_[i], 0, std::min(size, kNpyHeaderBytes)));
  }
  NpyArray read(size_t i, DType raw, bool as_bits) const override {
    return parse_npy(read_file(files_[i]), raw, as_bits);
  }

 private:
  std::vector<std::filesystem::path> files_;
};

class NpzArchive : public TensorFile::Reader {
 public:
  explicit NpzArchive(const std::filesystem::path& path)
      : archive_(unzOpen64(path.c_str()), unzClose) {
    if (!archive_) throw Error("it is not a .npz file; save it with numpy.savez");
    for (int at = unzGoToFirstFile(archive_.get()); at == UNZ_OK;
         at = unzGoToNextFile(archive_.get())) {
      std::array<char, 1024> name{};
      unzGetCurrentFileInfo64(archive_.get(), nullptr, name.data(), name.size() - 1, nullptr, 0,
                              nullptr, 0);
      const std::string entry = name.data();
      if (!entry.ends_with(".npy")) continue;
      unzGetFilePos64(archive_.get(), &places_.emplace_back());
      names.push_back(entry.substr(0, entry.size() - 4));
    }
  }

  TensorFile::Header header(size_t i) const override { return npy_header(start_of(i, 1)); }
  NpyArray read(size_t i, DType raw, bool as_bits) const override {
    return parse_npy(start_of(i, SIZE_MAX), raw, as_bits);
  }

 private:
  // Up to this many blocks of an entry.
  std::string start_of(size_t i, size_t blocks) const {
    int count = unzGoToFilePos64(archive_.get(), &places_[i]) == UNZ_OK
                    ? unzOpenCurrentFile(archive_.get())
                    : -1;
    std::string bytes;
    std::array<char, kNpyHeaderBytes> buffer;
    while (count >= 0 && blocks-- > 0 &&
           (count = unzReadCurrentFile(archive_.get(), buffer.data(), buffer.size())) > 0)
      bytes.append(buffer.data(), count);
    if (count < 0 || unzCloseCurrentFile(archive_.get()) != UNZ_OK)
      throw Error(cat("its entry ", names[i], ".npy is damaged"));
    return bytes;
  }

  std::unique_ptr<void, int (*)(unzFile)> archive_;
  std::vector<unz64_file_pos> places_;
};

NpyArray two_to_a_byte(std::string& data, const Shape& shape) {
  if (std::cmp_less(data.size(), bytes_for(DType::kF4E2M1, element_count(shape))))
    throw Error(cat("it is truncated: too few bytes for the shape ", shape_text(shape)));
  return {load<double>({reinterpret_cast<std::byte*>(data.data()), DType::kF4E2M1, shape,
                        dense_strides(shape)}),
          DType::kF4E2M1};
}

// Eight bytes give the length of a JSON header, which says where each tensor lies behind it.
class Safetensors : public TensorFile::Reader {
 public:
  explicit Safetensors(const std::filesystem::path& path) try
      : path_(path), size_(std::filesystem::file_size(path)) {
    uint64_t length = 0;
    std::memcpy(&length, part(0, sizeof length).data(), sizeof length);
    nlohmann::json header = nlohmann::json::parse(part(sizeof length, length));
    header.erase("__metadata__");
    for (const auto& [name, entry] : header.items()) {
      const std::array<uint64_t, 2> ends = entry.at("data_offsets");
      names.push_back(name);
      entries_.push_back({entry.at("dtype"), entry.at("shape"),
                          sizeof length + length + std::min(ends[0], size_), ends[1] - ends[0]});
      if (std::ranges::any_of(entries_.back().shape, [](int64_t each) { return each < 0; }))
        throw Error("its header has a negative size");
    }
  } catch (const nlohmann::json::exception&) {
    throw Error("its header is not that of a safetensors file");
  }

  TensorFile::Header header(size_t i) const override {
    require_within(entries_[i].start, entries_[i].length);
    return {entries_[i].shape, contains(std::array{"F64", "F32", "F16", "BF16"}, entries_[i].type)};
  }

  NpyArray read(size_t i, DType raw, bool as_bits) const override {
    static const std::map<std::string, std::pair<std::string, std::optional<DType>>> codes{
        {"F64", {"f8", {}}},
        {"F32", {"f4", {}}},
        {"C64", {"c8", {}}},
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
    const Entry& entry = entries_[i];
    if (!codes.contains(entry.type) && entry.type != "F4")
      throw Error(cat("opcheck has no dtype for its ", entry.type));
    std::string data = part(entry.start, entry.length);
    if (entry.type == "F4") return two_to_a_byte(data, entry.shape);
    const auto& [code, own] = codes.at(entry.type);
    return decode_array(code, std::move(data), entry.shape, own.value_or(raw), as_bits);
  }

 private:
  struct Entry {
    std::string type;
    Shape shape;
    uint64_t start = 0;
    uint64_t length = 0;
  };

  void require_within(uint64_t start, uint64_t length) const {
    if (start > size_ || length > size_ - start)
      throw Error("it is truncated, or not a safetensors file");
  }
  std::string part(uint64_t start, uint64_t length) const {
    require_within(start, length);
    return file_part(path_, start, length);
  }

  std::filesystem::path path_;
  uint64_t size_;
  std::vector<Entry> entries_;
};

// Gives an Error from `work` the name of the file.
template <class Work>
auto in_file(const std::filesystem::path& path, const Work& work) try {
  return work();
} catch (const std::filesystem::filesystem_error& error) {
  throw Error(cat("cannot read ", path.string(), ": ", error.code().message()));
} catch (const Error& error) {
  std::string message = error.what();
  if (message.ends_with('.') || message.ends_with('?')) message.pop_back();
  throw Error(message.starts_with("cannot read")
                  ? message
                  : cat("cannot read ", path.string(), ": ", message));
}

bool has_several(const std::filesystem::path& path) {
  std::error_code ignored;
  return contains(std::array{".npz", ".safetensors"}, lower_case(path.extension().string())) &&
         std::filesystem::is_regular_file(path, ignored);
}

size_t chosen_tensor(const TensorInFile& wanted, const std::vector<std::string>& names) {
  const auto found = std::ranges::find(names, wanted.name);
  if (found != names.end()) return found - names.begin();
  if (names.size() == 1 && !wanted.is_stated) return 0;
  throw Error(cat("it has no tensor \"", wanted.name, "\". ",
                  wanted.is_stated ? "" : "Name one with \"tensor\". ",
                  suggestion(wanted.name, names).substr(0, 1000)));
}

}  // namespace

TensorFile::TensorFile(std::filesystem::path path) : path_(std::move(path)) {
  reader_ = in_file(path_, [&]() -> std::shared_ptr<const Reader> {
    if (!has_several(path_)) return std::make_shared<NpyFiles>(path_);
    if (lower_case(path_.extension().string()) == ".npz")
      return std::make_shared<NpzArchive>(path_);
    return std::make_shared<Safetensors>(path_);
  });
  names_ = reader_->names;
}

std::filesystem::path TensorFile::file_of(size_t i) const {
  return std::filesystem::is_directory(path_) ? path_ / (names_[i] + ".npy") : path_;
}

TensorFile::Header TensorFile::header(size_t i) const {
  return in_file(file_of(i), [&] { return reader_->header(i); });
}

NpyArray TensorFile::read(size_t i, DType raw, bool as_bits) const {
  return in_file(file_of(i), [&] { return reader_->read(i, raw, as_bits); });
}

NpyArray read_tensor_file(const TensorInFile& wanted) {
  if (has_several(wanted.file)) {
    const TensorFile file(wanted.file);
    return file.read(in_file(wanted.file, [&] { return chosen_tensor(wanted, file.names()); }),
                     wanted.raw, wanted.as_bits);
  }
  const std::string bytes = read_file(wanted.file);
  return in_file(wanted.file, [&] {
    if (wanted.is_stated) throw Error("\"tensor\" is for .npz and .safetensors files");
    return parse_npy(bytes, wanted.raw, wanted.as_bits);
  });
}

}  // namespace opcheck
