// The emulator's time for a tiled product, with all its checks, beside plain loops on one core.
#include <cuda_runtime.h>

#include <chrono>
#include <cstdio>
#include <vector>

constexpr int kSide = 256;
constexpr int kTile = 16;

__global__ void tiled_product(const float* a, const float* b, float* c) {
  __shared__ float left[kTile][kTile], right[kTile][kTile];
  const int row = blockIdx.y * kTile + threadIdx.y, column = blockIdx.x * kTile + threadIdx.x;
  float total = 0;
  for (int first = 0; first < kSide; first += kTile) {
    left[threadIdx.y][threadIdx.x] = a[row * kSide + first + threadIdx.x];
    right[threadIdx.y][threadIdx.x] = b[(first + threadIdx.y) * kSide + column];
    __syncthreads();
    for (int k = 0; k < kTile; ++k) total += left[threadIdx.y][k] * right[k][threadIdx.x];
    __syncthreads();
  }
  c[row * kSide + column] = total;
}

// The side is no constant to the compiler, as in most code.
__attribute__((noinline)) void plain_product(const float* a, const float* b, float* c, int side) {
  for (int i = 0; i < side; ++i) {
    for (int j = 0; j < side; ++j) {
      float total = 0;
      for (int k = 0; k < side; ++k) total += a[i * side + k] * b[k * side + j];
      c[i * side + j] = total;
    }
  }
}

template <class Work>
double best_seconds(Work work) {
  double best = 1e9;
  for (int i = 0; i < 5; ++i) {
    const auto start = std::chrono::steady_clock::now();
    work();
    best = std::min(
        best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

int main() {
  constexpr size_t kCount = kSide * kSide, kBytes = kCount * sizeof(float);
  std::vector<float> x(kCount), expected(kCount), got(kCount);
  for (size_t i = 0; i < kCount; ++i) x[i] = i * 7 % 11;
  float *in, *out;
  cudaMalloc(&in, kBytes);
  cudaMalloc(&out, kBytes);
  cudaMemcpy(in, x.data(), kBytes, cudaMemcpyHostToDevice);
  const volatile int side = kSide;
  const double plain =
      best_seconds([&] { plain_product(x.data(), x.data(), expected.data(), side); });
  const double emulated = best_seconds([&] {
    tiled_product<<<dim3(kSide / kTile, kSide / kTile), dim3(kTile, kTile)>>>(in, in, out);
    cudaMemcpy(got.data(), out, kBytes, cudaMemcpyDeviceToHost);
  });
  std::printf("A tiled 256³ product on the emulator: %.0f ms, %.0f times a plain loop (%.1f ms).\n",
              1e3 * emulated, emulated / plain, 1e3 * plain);
  return got == expected && cudaGetLastError() == cudaSuccess ? 0 : 1;
}
