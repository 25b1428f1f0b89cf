// The emulated card as a host sees it.
#pragma once

#include <list>
#include <mutex>

#include "emulator/emulator.h"
#include "emulator/machine/grid.h"
#include "emulator/runtime/image.h"

namespace opcheck::emulator {

// Its owner holds `mutex` around every use. The functions of Emulator take it themselves.
class Device final : public Emulator {
 public:
  // It lasts until the process ends, since destructors of the user's may still free memory.
  static Device& one();

  void begin(const Settings& settings) override;
  Report end() override;
  void* stream() override { return handle_of(own_stream_); }
  std::byte* lend(const std::string& name, std::span<std::byte> memory) override;
  std::byte* allocate(const std::string& name, size_t bytes) override;
  void free(void* memory) override;
  std::byte* view(const void* memory, size_t bytes, bool writes) override;
  void copy(void* to, const void* from, size_t bytes) override;
  void launch(const std::string& ptx, const std::string& kernel, Dim3 grid, Dim3 block,
              void** arguments) override;

  bool is_collecting() const { return is_collecting_; }
  LoadedImage& add_image(Image image) { return images_.emplace_back(std::move(image)); }
  // The same text gives the same image.
  LoadedImage& image_of(const std::string& ptx);
  // Lends memory at the host's own address.
  void share(const std::string& name, std::span<std::byte> memory);

  static void* handle_of(StreamNumber stream);
  std::optional<StreamNumber> stream_of(const void* handle) const;
  void wait_for(const StreamClock& event);

  // These are operations on a stream, and throw Stopped.
  void launch(Launch launch, void** arguments, bool is_cooperative);
  struct Rows {
    size_t count = 1;
    size_t to_pitch = 0;
    size_t from_pitch = 0;
  };
  void copy(void* to, const void* from, size_t bytes, Rows rows, StreamNumber stream);
  void fill(void* to, int byte, size_t bytes, Rows rows, StreamNumber stream);
  bool is_known_to_device(const void* pointer);

  std::recursive_mutex mutex;
  Machine machine;
  std::map<const Kernel*, uint64_t> dynamic_shared_limits;

 private:
  Device() = default;
  ~Device() = default;

  template <class Action>
  auto noting_faults(const Action& action);
  std::byte* reach(const void* pointer, size_t bytes, bool writes);

  StreamNumber own_stream_ = machine.streams.create(false);
  StreamNumber per_thread_stream_ = machine.streams.create(true);
  bool is_collecting_ = false;
  std::vector<uint64_t> lent_;
  std::list<LoadedImage> images_;
  std::map<std::string, LoadedImage*> images_by_text_;
};

inline uint64_t address_of(const void* pointer) { return std::bit_cast<uint64_t>(pointer); }
inline std::byte* pointer_to(uint64_t address) { return std::bit_cast<std::byte*>(address); }

}  // namespace opcheck::emulator

// Marks a function that the library exports.
#define OPCHECK_EMULATOR_API extern "C" __attribute__((visibility("default")))
