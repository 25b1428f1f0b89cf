// Memory that both sides can use, and a way to run a lambda on the device.
#pragma once

#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <random>
#include <span>
#include <string_view>

template <class T>
class Managed {
 public:
  explicit Managed(size_t size, T value = {}) : size_(size) {
    EXPECT_EQ(cudaMallocManaged(&data_, size * sizeof(T)), cudaSuccess);
    std::fill_n(data_, size, value);
  }
  Managed(const Managed&) = delete;
  ~Managed() { cudaFree(data_); }

  T* data() const { return data_; }
  size_t size() const { return size_; }
  T* begin() const { return data_; }
  T* end() const { return data_ + size_; }
  T& operator[](size_t i) const { return data_[i]; }

 private:
  T* data_ = nullptr;
  size_t size_;
};

// The emulator reports a race or any other fault as an error of the launch.
inline void finish() {
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

template <class Body>
__global__ void run_body(Body body) {
  body(blockIdx.x * blockDim.x + threadIdx.x);
}

template <class Body>
void on_device(int blocks, int threads, Body body) {
  run_body<<<blocks, threads>>>(body);
  finish();
}

// The GPU bundle compares these lines between the emulator and a card. Only an A100 must agree on
// those that are marked so.
template <class T>
void print_bits(const Managed<T>& values, const char* name = "", bool is_for_a100 = false) {
  const testing::TestInfo* test = testing::UnitTest::GetInstance()->current_test_info();
  const std::string_view bytes(reinterpret_cast<const char*>(values.data()),
                               values.size() * sizeof(T));
  std::printf("%s %s.%s/%s %zx\n", is_for_a100 ? "a100-bits" : "bits", test->test_suite_name(),
              test->name(), name, std::hash<std::string_view>()(bytes));
}

template <class To, class From>
__host__ __device__ To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}
