// The runtime's functions, as NVIDIA's headers declare them.
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <array>
#include <numeric>

namespace {

int attribute(cudaDeviceAttr name) {
  int value = -1;
  EXPECT_EQ(cudaDeviceGetAttribute(&value, name, 0), cudaSuccess);
  return value;
}

TEST(Runtime, PropertiesAgreeWithAttributes) {
  cudaDeviceProp p{};
  ASSERT_EQ(cudaGetDeviceProperties(&p, 0), cudaSuccess);
  const std::initializer_list<std::pair<size_t, cudaDeviceAttr>> pairs{
      {p.sharedMemPerBlock, cudaDevAttrMaxSharedMemoryPerBlock},
      {p.sharedMemPerBlockOptin, cudaDevAttrMaxSharedMemoryPerBlockOptin},
      {p.sharedMemPerMultiprocessor, cudaDevAttrMaxSharedMemoryPerMultiprocessor},
      {p.reservedSharedMemPerBlock, cudaDevAttrReservedSharedMemoryPerBlock},
      {p.regsPerBlock, cudaDevAttrMaxRegistersPerBlock},
      {p.regsPerMultiprocessor, cudaDevAttrMaxRegistersPerMultiprocessor},
      {p.warpSize, cudaDevAttrWarpSize},
      {p.maxThreadsPerBlock, cudaDevAttrMaxThreadsPerBlock},
      {p.maxThreadsDim[2], cudaDevAttrMaxBlockDimZ},
      {p.maxGridSize[0], cudaDevAttrMaxGridDimX},
      {p.maxGridSize[1], cudaDevAttrMaxGridDimY},
      {p.totalConstMem, cudaDevAttrTotalConstantMemory},
      {p.major, cudaDevAttrComputeCapabilityMajor},
      {p.multiProcessorCount, cudaDevAttrMultiProcessorCount},
      {p.maxThreadsPerMultiProcessor, cudaDevAttrMaxThreadsPerMultiProcessor},
      {p.maxBlocksPerMultiProcessor, cudaDevAttrMaxBlocksPerMultiprocessor},
      {p.l2CacheSize, cudaDevAttrL2CacheSize},
      {p.cooperativeLaunch, cudaDevAttrCooperativeLaunch},
      {p.managedMemory, cudaDevAttrManagedMemory},
      {p.unifiedAddressing, cudaDevAttrUnifiedAddressing}};
  for (const auto& [property, name] : pairs) {
    EXPECT_GT(property, 0) << name;
    EXPECT_EQ(property, attribute(name)) << name;
  }
  EXPECT_EQ(p.warpSize, 32);
  EXPECT_GT(p.totalGlobalMem, size_t{1} << 32);
}

TEST(Runtime, CopiesRowsAndFills) {
  std::array<char, 12> in{};
  std::array<char, 12> out{};
  std::iota(in.begin(), in.end(), 'a');
  void* rows = nullptr;
  size_t pitch = 0;
  ASSERT_EQ(cudaMallocPitch(&rows, &pitch, 4, 3), cudaSuccess);
  EXPECT_EQ(cudaMemcpy2D(rows, pitch, in.data(), 4, 4, 3, cudaMemcpyHostToDevice), cudaSuccess);
  EXPECT_EQ(cudaMemset2D(rows, pitch, '-', 1, 2), cudaSuccess);
  EXPECT_EQ(cudaMemcpy2D(out.data(), 4, rows, pitch, 4, 3, cudaMemcpyDeviceToHost), cudaSuccess);
  EXPECT_EQ(std::string(out.begin(), out.end()), "-bcd-fghijkl");
  cudaPointerAttributes where{};
  EXPECT_EQ(cudaPointerGetAttributes(&where, rows), cudaSuccess);
  EXPECT_EQ(where.type, cudaMemoryTypeDevice);
  EXPECT_EQ(cudaFree(rows), cudaSuccess);
}

TEST(Runtime, AnErrorLastsUntilItIsRead) {
  EXPECT_EQ(cudaSetDevice(1000), cudaErrorInvalidDevice);
  EXPECT_EQ(cudaPeekAtLastError(), cudaErrorInvalidDevice);
  EXPECT_STREQ(cudaGetErrorName(cudaGetLastError()), "cudaErrorInvalidDevice");
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  void* memory = nullptr;
  EXPECT_EQ(cudaMalloc(&memory, size_t{1} << 45), cudaErrorMemoryAllocation);
  EXPECT_EQ(cudaGetLastError(), cudaErrorMemoryAllocation);
}

}  // namespace
