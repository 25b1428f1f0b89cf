// The interpreter vouches for the cuda implementation, so it is held to a product worked out on
// paper.
#include "ops/implementations/cuda/lt_model.h"

#include "tests/support.h"

namespace opcheck::cuda {
namespace {

class Interpreter : public testing::Test {
 protected:
  alignas(16) std::array<float, 6> a_{1, 2, 99, 3, 4, 99};  // [[1, 3], [2, 4]], padded
  alignas(16) std::array<float, 2> b_{10, -100};
  alignas(16) std::array<float, 2> d_{};
  alignas(16) std::array<float, 2> bias_{1000, 0};
  LtCall call_{{a_.data(), DType::kF32, 2, 2, 3},
               {b_.data(), DType::kF32, 2, 1, 2},
               {nullptr, DType::kF32, 2, 1, 2},
               {d_.data(), DType::kF32, 2, 1, 2}};
};

TEST_F(Interpreter, IsColumnMajor) {
  interpret(call_, Card{});
  EXPECT_THAT(d_, testing::ElementsAre(-290, -380));
  call_.trans_a = true;
  call_.epilogue = LtEpilogue::kReluBias;
  call_.bias = bias_.data();
  interpret(call_, Card{});
  EXPECT_THAT(d_, testing::ElementsAre(810, 0));
}

TEST_F(Interpreter, RefusesCallsThatBreakARule) {
  const auto refusal = [&](const std::function<void(LtCall&)>& change) {
    LtCall call = call_;
    change(call);
    return error_of([&] { require_valid(call); });
  };
  using testing::HasSubstr;
  EXPECT_THAT(refusal([](LtCall& call) { call.a.leading = 1; }), HasSubstr("leading dimension"));
  EXPECT_THAT(refusal([](LtCall& call) { call.trans_b = true; }), HasSubstr("sizes match"));
  EXPECT_THAT(refusal([](LtCall& call) { call.beta = 1; }), HasSubstr("only C may be null"));
  EXPECT_THAT(refusal([](LtCall& call) { call.c.dtype = call.d.dtype = DType::kF16; }),
              HasSubstr("inputs' type"));
  EXPECT_THAT(refusal([&](LtCall& call) { call.bias = bias_.data(); }),
              HasSubstr("exactly the pointers"));
  EXPECT_THAT(
      refusal([&](LtCall& call) { call.bias = bias_.data(), call.epilogue = LtEpilogue::kBgradB; }),
      HasSubstr("BGRADB"));
}

}  // namespace
}  // namespace opcheck::cuda
