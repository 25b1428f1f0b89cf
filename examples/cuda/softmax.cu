// Softmax with one warp for each row.
#include <cuda_runtime.h>
#include <opcheck/view.h>

using opcheck::View;
using opcheck::Wide;

template <class T>
__global__ void softmax_rows(View<const T> x, View<T> out) {
  const int64_t row = blockIdx.x, n = x.size(1);
  Wide<T> top = -INFINITY, sum = 0;
  for (int64_t j = threadIdx.x; j < n; j += 32) top = fmax(top, Wide<T>(x(row, j)));
  for (int lane = 16; lane > 0; lane /= 2) top = fmax(top, __shfl_xor_sync(~0U, top, lane));
  for (int64_t j = threadIdx.x; j < n; j += 32) sum += exp(x(row, j) - top);
  for (int lane = 16; lane > 0; lane /= 2) sum += __shfl_xor_sync(~0U, sum, lane);
  for (int64_t j = threadIdx.x; j < n; j += 32) out(row, j) = exp(x(row, j) - top) / sum;
}

template <class T>
int forward(const opcheck::KernelCall& call) {
  const auto x = call.input<T>(0);
  opcheck::require(x.rank() == 2 && call.number("axis") == -1, "the rows of a matrix");
  // The inputs are ready only on the call's stream.
  const auto stream = static_cast<cudaStream_t>(call.stream);
  if (x.size() > 0) softmax_rows<<<x.size(0), 32, 0, stream>>>(x, call.output<T>(0));
  return cudaGetLastError();
}

OPCHECK_KERNEL(opcheck_softmax, forward)
