#include "tests/support.h"

namespace opcheck {
namespace {

Signature gemm_with(double alpha) {
  Signature signature = case_of(R"("op": "gemm", "dims": {"M": 2, "N": 3, "K": 4})").signature;
  signature.attributes["alpha"] = alpha;
  return signature;
}

bool is_given_again(const Signature& first, const Signature& second,
                    const std::function<void(const Program&)>& use = std::identity()) {
  const std::weak_ptr<const Program> before = Program::of(first);
  use(*before.lock());
  const std::shared_ptr<const Program> after = Program::of(second);
  return after == before.lock();
}

TEST(Programs, AreSharedOnlyByEqualSignatures) {
  const Signature first = gemm_with(0);
  EXPECT_TRUE(is_given_again(first, gemm_with(0)));
  EXPECT_FALSE(is_given_again(first, gemm_with(2)));
  EXPECT_FALSE(is_given_again(first, gemm_with(-0.0)));
  for (const auto& change : std::vector<std::function<void(Signature&)>>{
           [](Signature& x) { x.op = std::make_shared<const Op>(*x.op); },
           [](Signature& x) { x.dtype = DType::kF16; },
           [](Signature& x) { x.out_dtype = DType::kF16; },
           [](Signature& x) { x.dtypes["da"] = DType::kF16; },
           [](Signature& x) { x.is_forward = true; },
           [](Signature& x) { x.inputs[0].dtype = DType::kF16; },
           [](Signature& x) { x.inputs[0].wants_gradient = false; },
           [](Signature& x) { x.inputs[0].shape[1] = x.inputs[1].shape[0] = 5; }}) {
    Signature other = first;
    change(other);
    EXPECT_FALSE(is_given_again(first, other));
  }
}

TEST(Programs, AreNotSharedWhileInUseOrOnceGrown) {
  const Signature signature = gemm_with(1);
  EXPECT_FALSE(is_given_again(signature, signature, [](const Program& x) { x.level(1); }));
  const std::shared_ptr<const Program> held = Program::of(signature);
  EXPECT_NE(Program::of(signature), held);
}

}  // namespace
}  // namespace opcheck
