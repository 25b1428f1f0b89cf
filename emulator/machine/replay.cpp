#include "emulator/machine/replay.h"

namespace opcheck::emulator {

void RacingReads::add(uint32_t instruction, uint64_t place, uint64_t bytes, ThreadNumber writer) {
  auto& writers = writers_[instruction];
  for (uint64_t i = 0; i < bytes; ++i)
    size_ += writers.try_emplace(place + i, writer).second ? 1 : 0;
}

bool RacingReads::has(const Stamp& read, uint64_t place) const {
  const auto writers = writers_.find(read.instruction);
  if (writers == writers_.end()) return false;
  const auto writer = writers->second.find(place);
  return writer != writers->second.end() && writer->second != read.thread;
}

Journal::Contents Journal::contents_of(const std::byte* data, const ByteState* states,
                                       size_t size) {
  return {{data, data + size}, {states, states != nullptr ? states + size : nullptr}};
}

void Journal::add_page(const Region& region, uint64_t offset) {
  const uint64_t first = offset / kPageBytes * kPageBytes;
  latest_ = region.data + first;
  const auto [place, is_new] = pages_.try_emplace(region.data + first);
  if (!is_new) return;
  ByteState* states = region.states != nullptr ? region.states + first : nullptr;
  place->second = {states, region.storage,
                   contents_of(latest_, states, std::min(kPageBytes, region.size - first))};
}

void Journal::keep_result() {
  for (auto& [data, page] : pages_)
    page.result = contents_of(data, page.states, page.start.bytes.size());
}

bool Journal::is_result_unchanged() const {
  return std::ranges::all_of(pages_, [](const auto& each) {
    const std::vector<std::byte>& bytes = each.second.as_left().bytes;
    return std::equal(bytes.begin(), bytes.end(), each.first);
  });
}

void Journal::restore(bool to_start) const {
  for (const auto& [data, page] : pages_) {
    const Contents& contents = to_start ? page.start : page.as_left();
    std::ranges::copy(contents.bytes, data);
    std::ranges::copy(contents.states, page.states);
  }
}

}  // namespace opcheck::emulator
