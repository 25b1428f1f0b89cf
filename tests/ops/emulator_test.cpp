// The emulator on PTX that is written by hand, so these tests need no CUDA. tests/emulator has
// those that nvcc compiles. The fuzzer starts from the instructions here.
#include <gmock/gmock.h>

#include "ops/implementations/cuda/emulated_gpu.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

struct Emulated {
  std::array<uint32_t, 32> lanes{};
  std::string fault;
};

// One warp runs the statements with its lane's number in %r0, and then stores %r1.
Emulated emulated(const std::string& statements) {
  emulator::Emulator& card = cuda::load_emulator(OPCHECK_EMULATOR);
  const std::string ptx = cat(R"(.version 9.0 .target sm_80 .address_size 64
    .shared .align 16 .b8 tile[512];
    .visible .entry k(.param .u64 .ptr .global .align 1 out) {
      .reg .b32 %r<9>; .reg .b64 %rd<4>; .reg .pred %p<3>; .reg .b16 h<3>;
      ld.param.u64 %rd0, [out]; mov.u32 %r0, %laneid;
    )",
                              statements, R"(
      mad.wide.u32 %rd1, %r0, 4, %rd0; st.global.b32 [%rd1], %r1; })");
  Emulated result;
  card.begin({});
  void* out = card.lend("out", std::as_writable_bytes(std::span(result.lanes)));
  std::array<void*, 1> arguments{static_cast<void*>(&out)};
  try {
    card.launch(ptx, "k", {1}, {32}, arguments.data());
  } catch (const emulator::Stopped& stopped) {
    result.fault = cat(kind_name(stopped.kind), ": ", stopped.what());
  }
  card.end();
  return result;
}

TEST(Emulator, InstructionsThatOnlyAssemblyReaches) {
  // What lane 5 must get.
  const std::vector<std::pair<std::string, uint32_t>> cases{
      {"lop3.b32 %r1, 0xF0, 0xCC, 0xAA, 0x6A;", 0x6A},
      {"prmt.b32 %r1, 0x80017F02, 0, 0xB930;", 0xFF008002},
      {"prmt.b32.b4e %r1, 0x33221100, 0x77665544, 1;", 0x66770011},
      {"prmt.b32.ecr %r1, 0x33221100, 0, 1;", 0x11111100},
      {"bfe.s32 %r1, 0x0F00, 8, 4;", 0xFFFFFFFF},
      {"bfi.b32 %r1, 0xFF, 0, 28, 8;", 0xF0000000},
      {"bfind.s32 %r1, -9;", 3},
      {"szext.clamp.s32 %r1, 0x17, 3;", 0xFFFFFFFF},
      {"shr.s32 %r1, -8, 99;", 0xFFFFFFFF},
      {"add.cc.u32 %r2, -1, %r0; addc.u32 %r1, 10, 0;", 11},
      {"sub.cc.u32 %r2, 4, %r0; subc.u32 %r1, 10, 0;", 9},
      {"add.sat.s32 %r1, 0x7FFFFFFE, %r0;", 0x7FFFFFFF},
      {"div.s32 %r1, -2147483648, -1;", 0x80000000},
      {"dp2a.hi.s32.u32 %r1, 0xFFFF0002, 0x05030000, 100;", 101},
      {"cvt.pack.sat.s8.s32.b32 %r1, 300, -300, 0x1234;", 0x12347F80},
      {"cvt.sat.u8.s32 %r1, -7;", 0},
      {"cvt.rna.tf32.f32 %r1, 0f3F801000;", 0x3F802000},
      {"cvt.rn.relu.f16x2.f32 %r1, 1.5, -2.0;", 0x3E000000},
      {"add.ftz.f32 %r1, 0f00000001, 0f00000001;", 0},
      {"min.f32 %r1, 0f00000000, 0f80000000;", 0x80000000},
      {"max.NaN.f32 %r1, 0f7FC00001, 1.0;", 0x7FFFFFFF},
      {"div.approx.f32 %r1, 0f7F000000, 0f7F000000;", 0},
      {"div.full.f32 %r1, 0f7F000000, 0f7F000000;", 0x3F800000},
      {"slct.u32.f32 %r1, 1, 2, 0f80000000;", 1},
      {"setp.eq.u32 %p0, 1, 1; setp.lt.and.s32 %p1|%p2, %r0, 3, %p0; selp.u32 %r1, 7, 8, %p2;", 7},
      {"mov.b32 {h0, h1}, 0x12345678; mov.b32 %r1, {h1, h0};", 0x56781234},
      {"{ .reg .b32 %r1; mov.b32 %r1, 9; } mov.b32 %r1, 010;", 8},
      {"and.b32 %r2, %r0, 1; t: .branchtargets a, b; brx.idx %r2, t; a: mov.b32 %r0, %r0; b: "
       "mov.b32 %r1, %r2;",
       1},
      {"mov.b32 %r1, 0; mov.b32 %r2, %r0; l: add.u32 %r1, %r1, %r2; sub.u32 %r2, %r2, 1;"
       "setp.gt.s32 %p0, %r2, 0; @%p0 bra l; activemask.b32 %r3; add.u32 %r1, %r1, %r3;",
       14},
      {"mad.lo.u32 %r2, %r0, 0x20002, 0x10000; movmatrix.sync.aligned.m8n8.trans.b16 %r1, %r2;",
       0x00190011},
      {"mma.sync.aligned.m8n8k32.row.col.s32.s4.u4.s32 {%r1, %r2}, {0xFFFFFFFF}, {0x22222222}, "
       "{%r0, 0};",
       0xFFFFFFC5},
      {"st.global.b32 [%rd0], 0x44332211; bar.sync 0; mad.lo.u32 %r2, %r0, 4, tile;"
       "cp.async.ca.shared.global [%r2], [%rd0], 4, 3; cp.async.wait_all; ld.shared.b32 %r1, "
       "[%r2]; bar.sync 0;",
       0x332211},
  };
  for (const auto& [statements, expected] : cases) {
    const Emulated result = emulated(statements);
    EXPECT_EQ(result.fault, "") << statements;
    EXPECT_EQ(result.lanes[5], expected) << statements;
  }
}

TEST(Emulator, WhatItDoesNotKnowIsNamedAndNeverGuessed) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"elect.sync %r1|%p0, -1;", "instruction elect.sync"},
      {"min.xorsign.abs.f32 %r1, %r0, %r0;", "instruction min.xorsign.abs.f32"},
      {"cvt.rn.satfinite.e4m3x2.f32 h0, %r0, %r0;", "e4m3x2"},
      {"mov.u32 %r1, %clusterid.x;", "%clusterid.x"},
      {"add.u32 %r1, %r0, (1 << 4);", "instruction add.u32"},
      {".reg .v4 .b32 v;", "cannot read line 6 of the PTX"},
  };
  for (const auto& [statements, words] : cases) {
    EXPECT_THAT(emulated(statements).fault,
                testing::AllOf(testing::StartsWith("unsupported"), testing::HasSubstr(words)));
  }
  EXPECT_EQ(emulated("mov.b32 %r1, 1; bra end; wgmma.fence.sync.aligned; end:").fault, "");
}

TEST(Emulator, ALoopThatNeverEndsIsStopped) {
  EXPECT_THAT(emulated("l: bra l;").fault,
              testing::StartsWith("timeout: in the kernel k, thread 0 of block 0"));
}

}  // namespace
}  // namespace opcheck
