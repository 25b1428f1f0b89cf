// What every generated kernel is given. The host and NVRTC both compile this text.
#ifndef OPCHECK_CUDA_ARGUMENTS_H
#define OPCHECK_CUDA_ARGUMENTS_H

// NOLINTBEGIN(modernize-avoid-c-arrays): NVRTC has no std::array.
namespace opcheck::cuda {

constexpr int kMostAxes = 24;
constexpr int kOperands = 5;

struct KernelOperand {
  void* data;  // null if it is not used
  long long strides[kMostAxes];
  long long step;  // between the terms of a fold
  long long terms;
  int bytes;
  int bits;  // fewer than 8 still take a byte
  bool is_float;
  int fraction_bits;
  int min_exponent;
  bool has_infinity;
  bool has_nan;
  bool is_signed;
};

// For each element of `shape`: total = start, then `length` times total = step(total, a, b, c).
struct KernelArguments {
  long long count;
  long long length;
  long long shape[kMostAxes];
  int rank;
  double start;
  double number;
  KernelOperand operands[kOperands];  // the result, a, b, c, and a line to get from and put to
};

}  // namespace opcheck::cuda
// NOLINTEND(modernize-avoid-c-arrays)

#endif
