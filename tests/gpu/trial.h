// One call of cuBLASLt on small integers, on a GPU and on the interpreter.
#pragma once

#include <list>

#include "ops/implementations/cuda/gpu.h"
#include "ops/implementations/cuda/lt_model.h"

namespace opcheck::cuda {

struct Problem {
  DType in = DType::kF32;
  DType out = DType::kF32;
  LtEpilogue epilogue = LtEpilogue::kDefault;
  bool trans_a = false;
  bool trans_b = false;
  int64_t m = 48, n = 24, k = 32;
  int32_t batch = 1;  // all share A
  bool tf32 = false;
  bool fenced = false;
  Values a;  // as it is stored. With one, B is all ones and the bias is zero
};

// D, the bias and the auxiliary output after a call.
struct Results {
  Values d, bias, aux;
};

// The call's memory on the host. C holds NaN, and beta is 0.
class Trial {
 public:
  explicit Trial(const Problem& p);

  Results expected();
  // Nothing if cuBLASLt has no algorithm.
  std::optional<Results> on(Gpu& gpu);
  // The least that one call takes there.
  std::optional<double> seconds_on(Gpu& gpu);

 private:
  LtCall upload(Gpu& gpu, std::vector<std::shared_ptr<std::byte>>& copies) const;
  void* room(int64_t bytes) { return blocks_.emplace_back(bytes).data(); }
  Results results() const;

  Problem p_;
  std::list<std::vector<std::byte>> blocks_;
  LtCall call_;
  LtMatrix bias_;
  LtMatrix aux_;
};

}  // namespace opcheck::cuda
