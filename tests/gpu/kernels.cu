// One matmul for the GPU, and its faults. As on the CPU, the name of the link chooses the variant.
#include <cuda_runtime.h>
#include <dlfcn.h>
#include <opcheck/view.h>

#include <filesystem>

namespace {

enum Fault {
  kNone,
  kWrongStream,
  kIllegalAddress,
  kPastTheEnd,
  kLastTile,
  kHalfSums,
  kAddsToOutput,
  kChangesInput,
  kScratchOverflow,
  kIgnoresStrides
};

Fault fault() {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(&fault), &info);
  const std::string name = std::filesystem::path(info.dli_fname).stem();
  int index = 0;
  for (const char* each :
       {"wrong_stream", "illegal_address", "past_the_end", "last_tile", "half_sums",
        "adds_to_output", "changes_input", "scratch_overflow", "ignores_strides"}) {
    if (++index, name == each) return static_cast<Fault>(index);
  }
  return kNone;
}

template <class T>
__global__ void multiply(opcheck::View<const T> x, opcheck::View<const T> y, opcheck::View<T> out,
                         char* scratch, Fault fault) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i >= out.size()) return;
  const int64_t m = i / out.size(1), n = i % out.size(1);
  opcheck::Wide<T> sum = fault == kAddsToOutput ? opcheck::Wide<T>(out[i]) : 0;
  for (int64_t k = 0; k < (fault == kLastTile ? x.size(1) / 8 * 8 : x.size(1)); ++k) {
    sum += (fault == kIgnoresStrides ? x.data()[m * x.size(1) + k] : x(m, k)) * y(k, n);
    if (fault == kHalfSums) sum = opcheck::Half(sum);
  }
  out[i] = sum;
  if (i > 0) return;
  scratch[fault == kScratchOverflow ? 64 : 63] = 0;
  if (fault == kPastTheEnd) out.data()[out.size()] = 1;
  if (fault == kIllegalAddress) out.data()[int64_t{1} << 42] = 1;
  if (fault == kChangesInput) const_cast<T&>(x[0]) = 9;
}

template <class T>
int matmul(const opcheck::KernelCall& call) {
  const auto out = call.output<T>(0);
  const auto stream = fault() == kWrongStream ? nullptr : static_cast<cudaStream_t>(call.stream);
  auto* scratch = fault() == kWrongStream ? nullptr : static_cast<char*>(call.scratch(&call, 64));
  if (scratch == nullptr) cudaMalloc(&scratch, 64);
  multiply<<<out.size() / 128 + 1, 128, 0, stream>>>(call.input<T>(0), call.input<T>(1), out,
                                                     scratch, fault());
  return cudaGetLastError();
}

}  // namespace

OPCHECK_KERNEL(opcheck_matmul, matmul)
