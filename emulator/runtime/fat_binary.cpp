// The container in which nvcc embeds PTX and machine code for several architectures.
#include <elf.h>

#include <cstring>

#include "emulator/runtime/image.h"

namespace opcheck::emulator {
namespace {

constexpr uint32_t kArchitecture = 80;

struct Wrapper {
  uint32_t magic;
  uint32_t version;
  const char* container;
};

struct ContainerHeader {
  uint32_t magic;
  uint16_t version;
  uint16_t own_bytes;
  uint64_t entries_bytes;
};

struct EntryHeader {
  static constexpr uint16_t kPtx = 1;
  static constexpr uint16_t kCubin = 2;

  uint16_t kind;
  uint16_t version;
  uint32_t own_bytes;
  uint64_t payload_bytes;
  uint32_t compressed_bytes;
  std::array<uint32_t, 2> others;
  uint32_t architecture;
};

template <class Record>
Record record_at(const char* place) {
  Record record{};
  std::memcpy(&record, place, sizeof record);
  return record;
}

// The section of a kernel's code has its number of registers in the highest byte of sh_info.
void read_registers(const char* cubin, Image& image) {
  const auto header = record_at<Elf64_Ehdr>(cubin);
  const auto section = [&](size_t i) {
    return record_at<Elf64_Shdr>(cubin + header.e_shoff + (i * sizeof(Elf64_Shdr)));
  };
  for (size_t i = 0; i < header.e_shnum; ++i) {
    const std::string name = cubin + section(header.e_shstrndx).sh_offset + section(i).sh_name;
    if (name.starts_with(".text."))
      image.registers[name.substr(6)] = static_cast<int>(section(i).sh_info >> 24);
  }
}

// The newest that the card could run comes first, and then the oldest of the others.
uint32_t remoteness(uint32_t architecture) {
  return architecture <= kArchitecture ? kArchitecture - architecture : architecture;
}

}  // namespace

Image Image::of_fat_binary(const void* wrapper) {
  const char* container = static_cast<const Wrapper*>(wrapper)->container;
  const auto header = record_at<ContainerHeader>(container);
  Image image{.lack =
                  "this code has no PTX that the emulator can read. Build it with -arch=sm_80 "
                  "--no-compress, and without -rdc"};
  uint32_t least = UINT32_MAX;
  for (uint64_t at = 0; at < header.entries_bytes;) {
    const auto entry = record_at<EntryHeader>(container + header.own_bytes + at);
    const char* payload = container + header.own_bytes + at + entry.own_bytes;
    at += entry.own_bytes + entry.payload_bytes;
    if (entry.compressed_bytes != 0) continue;
    if (entry.kind == EntryHeader::kCubin && entry.architecture == kArchitecture)
      read_registers(payload, image);
    if (entry.kind != EntryHeader::kPtx || remoteness(entry.architecture) >= least) continue;
    least = remoteness(entry.architecture);
    image.ptx.assign(payload, strnlen(payload, entry.payload_bytes));
    image.lack.clear();
  }
  return image;
}

}  // namespace opcheck::emulator
