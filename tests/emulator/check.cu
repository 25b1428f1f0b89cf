// opcheck::Check on the emulator. It prints what each of three checks says.
#include <opcheck/check.h>

#include <iostream>

__global__ void reverse_twice(const float* x, float* out, bool waits) {
  __shared__ float reversed[64];
  reversed[63 - threadIdx.x] = x[threadIdx.x];
  if (waits) __syncthreads();
  out[63 - threadIdx.x] = fmaxf(reversed[threadIdx.x], 0);
}

void check(bool waits, const char* stream) {
  const auto result = opcheck::Check("relu")
                          .input("x", {64})
                          .device("emulated")
                          .stream(stream)
                          .order(0)
                          .forward([=](const opcheck::KernelCall& call) {
                            reverse_twice<<<1, 64>>>(call["x"], call["out"], waits);
                          })
                          .run();
  std::cout << (result.passed() ? "passed" : result.note()) << "\n---\n";
}

int main() {
  check(true, "default");
  check(false, "default");
  check(true, "given");
}
