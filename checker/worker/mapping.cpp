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

int64_t span_of(const Shape& shape, const Shape& strides) {
  if (element_count(shape) == 0) return 0;
  int64_t span = 1;
  for (size_t i = 0; i < shape.size(); ++i) span += (shape[i] - 1) * strides[i];
  return span;
}

}  // namespace opcheck
