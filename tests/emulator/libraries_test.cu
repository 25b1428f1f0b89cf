// CUB's and Thrust's algorithms, against the standard library's. None may raise an alarm.
#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/sort.h>

#include <cub/device/device_histogram.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <numeric>

#include "tests/emulator/support.cuh"

namespace {

// Enough for several tiles, so that blocks look back at each other.
constexpr int kCount = 30011;

std::vector<int> draw_into(const Managed<int>& values, unsigned below) {
  std::mt19937 random(below);
  for (int& each : values) each = random() % below;
  return {values.begin(), values.end()};
}

// CUB is first asked how much scratch memory it needs.
template <class Algorithm>
void run_twice(Algorithm algorithm) {
  size_t bytes = 0;
  void* scratch = nullptr;
  ASSERT_EQ(algorithm(scratch, bytes), cudaSuccess);
  ASSERT_EQ(cudaMalloc(&scratch, bytes), cudaSuccess);
  ASSERT_EQ(algorithm(scratch, bytes), cudaSuccess);
  finish();
  cudaFree(scratch);
}

TEST(Libraries, ScanAndReduce) {
  const Managed<int> in(kCount), out(kCount), sum(1);
  std::vector<int> expected = draw_into(in, 1000);
  std::partial_sum(expected.begin(), expected.end(), expected.begin());
  run_twice([&](void* scratch, size_t& bytes) {
    return cub::DeviceScan::InclusiveSum(scratch, bytes, in.data(), out.data(), kCount);
  });
  run_twice([&](void* scratch, size_t& bytes) {
    return cub::DeviceReduce::Sum(scratch, bytes, in.data(), sum.data(), kCount);
  });
  EXPECT_TRUE(std::ranges::equal(out, expected));
  EXPECT_EQ(sum[0], expected.back());
  print_bits(out);
}

TEST(Libraries, RadixSort) {
  const Managed<int> in(kCount), out(kCount);
  std::vector<int> expected = draw_into(in, 1 << 30);
  std::ranges::sort(expected);
  run_twice([&](void* scratch, size_t& bytes) {
    return cub::DeviceRadixSort::SortKeys(scratch, bytes, in.data(), out.data(), kCount);
  });
  EXPECT_TRUE(std::ranges::equal(out, expected));
  print_bits(out);
}

TEST(Libraries, Histogram) {
  const Managed<int> in(kCount), out(50);
  std::vector<int> expected(50);
  for (const int each : draw_into(in, 100)) ++expected[each / 2];
  run_twice([&](void* scratch, size_t& bytes) {
    return cub::DeviceHistogram::HistogramEven(scratch, bytes, in.data(), out.data(), 51, 0, 100,
                                               kCount);
  });
  EXPECT_TRUE(std::ranges::equal(out, expected));
  print_bits(out);
}

struct IsOdd {
  __host__ __device__ bool operator()(int x) const { return x % 2 != 0; }
};

struct ByLastDigits {
  __host__ __device__ bool operator()(int a, int b) const { return a % 100 < b % 100; }
};

TEST(Libraries, ThrustSelectsAndMerges) {
  const Managed<int> in(kCount), out(kCount);
  std::vector<int> expected = draw_into(in, 1 << 20);
  const thrust::device_vector<int> all(expected.begin(), expected.end());
  thrust::device_vector<int> odd(kCount);
  const auto end = thrust::copy_if(all.begin(), all.end(), odd.begin(), IsOdd());
  thrust::stable_sort(odd.begin(), end, ByLastDigits());
  std::vector<int> got(end - odd.begin());
  thrust::copy(odd.begin(), end, got.begin());
  finish();
  std::erase_if(expected, std::not_fn(IsOdd()));
  std::ranges::stable_sort(expected, ByLastDigits());
  EXPECT_EQ(got, expected);
}

}  // namespace
