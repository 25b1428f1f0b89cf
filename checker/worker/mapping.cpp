#include "checker/worker/mapping.h"

#include <sys/mman.h>

namespace opcheck {

void Mapping::cover(int descriptor, int64_t bytes) {
  if (bytes == size_) return;
  unmap();
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (address == MAP_FAILED) throw std::bad_alloc();
  data_ = static_cast<std::byte*>(address);
  size_ = bytes;
}

void Mapping::unmap() {
  if (data_ != nullptr) munmap(data_, size_);
  data_ = nullptr;
  size_ = 0;
}

Descriptor anonymous_file() { return {memfd_create("opcheck", MFD_CLOEXEC), "make shared memory"}; }

}  // namespace opcheck
