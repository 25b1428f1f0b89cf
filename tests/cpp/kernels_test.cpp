// Right kernels pass and wrong ones fail, under each part of a contract.
#include <cfenv>
#include <csignal>
#include <future>
#include <set>
#include <thread>

#include "support.h"

namespace check_tests {
namespace {

Check scaled_tanh(bool adds) {
  return Check("scaled_tanh")
      .define("out = 2 * tanh(x)")
      .dtype<float>()
      .input("x", {"N"})
      .dim("N", 64)
      .accumulates("dx")
      .forward([](const KernelCall& call) {
        for (int64_t i = 0; i < call.dim("N"); ++i)
          call.output<float>("out")[i] = 2 * std::tanh(call.input<float>("x")[i]);
      })
      .backward([adds](const KernelCall& call) {
        const auto dx = call.output<float>("dx");
        for (int64_t i = 0; i < call.dim("N"); ++i) {
          const float y = std::tanh(call.input<float>("x")[i]);
          dx[i] = (adds ? dx[i] : 0) + call.input<float>("v_out")[i] * 2 * (1 - y * y);
        }
      });
}

TEST(Kernels, AGradientMustBeAddedTo) {
  EXPECT_THAT(scaled_tanh(true).run(), Passes());
  EXPECT_THAT(scaled_tanh(true).hunt(20), Passes());
  EXPECT_THAT(scaled_tanh(false).run(), Ends("failed", "dx is overwritten"));
}

TEST(Kernels, AHuntFindsAndShrinks) {
  Check check = cube_check(64).forward(
      [](const KernelCall& c) { cube(c["out"], c["x"], c.dim("N") / 4 * 4); });
  EXPECT_THAT(check.run(), Passes());
  EXPECT_THAT(check.hunt(50), Ends("failed", "found at: x [1]"));
  EXPECT_THAT(check.constraint("N", "multiple_of", 4).hunt(20), Passes());
}

// x^3 to order 3, with the last term of order `wrong` left out.
Check cube_to_order_3(int wrong) {
  const auto each = [wrong](auto body) {
    return [=](const KernelCall& c) {
      for (int64_t i = 0; i < c.dim("N"); ++i) {
        const auto in = [&](const char* name) { return c.input<float>(name)[i]; };
        const auto out = [&](const char* name) -> float& { return c.data<float>(name)[i]; };
        body(in, out, in("x"), in("v_out"), c.order == wrong ? 0.0F : 1.0F);
      }
    };
  };
  return cube_check()
      .backward(
          each([](auto, auto out, float x, float v, float k) { out("dx") = k * 3 * x * x * v; }))
      .backward(2, each([](auto in, auto out, float x, float v, float k) {
                  out("d2x") = 6 * x * v * in("v_dx");
                  out("d2v_out") = k * 3 * x * x * in("v_dx");
                }))
      .backward(3, each([](auto in, auto out, float x, float v, float k) {
                  const float w = in("v_dx"), a = in("v_d2x"), b = in("v_d2v_out");
                  out("d3x") = 6 * v * w * a + 6 * x * w * b;
                  out("d3v_out") = 6 * x * w * a;
                  out("d3v_dx") = 6 * x * v * a + k * 3 * x * x * b;
                }));
}

TEST(Kernels, EveryOrderIsChecked) {
  EXPECT_THAT(cube_to_order_3(0).run(), Ends("passed", "order 3"));
  EXPECT_THAT(cube_to_order_3(1).run(), Ends("failed", "dx: "));
  EXPECT_THAT(cube_to_order_3(2).run(), Ends("failed", "d2v_out: "));
  EXPECT_THAT(cube_to_order_3(3).run(), Ends("failed", "d3v_dx: "));
  EXPECT_THAT(cube_to_order_3(3).order(2).run(), Passes());
  EXPECT_THAT(cube_check().order(1).run(), Ends("inconclusive", "this check has no backward"));
}

TEST(Kernels, AJvpTurnsForwardModeOn) {
  const auto with_factor = [](float factor) {
    return cube_check().jvp([factor](const KernelCall& c) {
      const float *x = c["x"], *t = c["t_x"];
      for (int64_t i = 0; i < c.dim("N"); ++i)
        c.output<float>("jvp_out")[i] = factor * x[i] * x[i] * t[i];
    });
  };
  EXPECT_THAT(with_factor(3).run(), Passes());
  EXPECT_THAT(with_factor(2).run(), Ends("failed", "jvp_out: "));
}

TEST(Kernels, SavedBuffersComeBackBitForBit) {
  const auto relu = [](bool keeps_its_own) {
    const auto own = std::make_shared<uint64_t>();
    return Check("relu")
        .input("x", {64})
        .saved<int64_t>("mask", {1})
        .forward([own](const KernelCall& c) {
          *own = 0;
          for (int i = 0; i < 64; ++i) {
            const float x = c.input<float>("x")[i];
            c.output<float>("out")[i] = x > 0 ? x : 0;
            *own |= static_cast<uint64_t>(x > 0) << i;
          }
          c.output<int64_t>("mask")[0] = static_cast<int64_t>(*own);
        })
        .backward([own, keeps_its_own](const KernelCall& c) {
          const uint64_t mask = keeps_its_own ? *own : c.input<int64_t>("mask")[0];
          for (int i = 0; i < 64; ++i)
            c.output<float>("dx")[i] = (mask >> i) % 2 == 1 ? c.input<float>("v_out")[i] : 0;
        });
  };
  EXPECT_THAT(relu(false).run(), Passes());
  EXPECT_THAT(relu(true).run(), Ends("failed", "what the latest forward pass left behind"));
}

TEST(Kernels, AnUnwantedGradientHasMemoryOnlyAsAPointer) {
  Check check("product");
  check.define("x * y").input("x", {"N"}).input("y", {"N"}).dim("N", 33);
  check.forward([](const KernelCall& c) {
    for (int i = 0; i < 33; ++i)
      c.data<float>("out")[i] = c.data<float>("x")[i] * c.data<float>("y")[i];
  });
  const auto backward = [](float* dx, float* dy, const float* x, const float* y, const float* v) {
    for (int i = 0; dx != nullptr && i < 33; ++i) dx[i] = v[i] * y[i];
    for (int i = 0; dx != nullptr && dy != nullptr && i < 33; ++i) dy[i] = v[i] * x[i];
  };
  check.backward(
      [&](const KernelCall& c) { backward(c["dx"], c["dy"], c["x"], c["y"], c["v_out"]); });
  EXPECT_THAT(check.run(), Passes());
  check.backward([&](const KernelCall& c) {
    backward(c.output<float>("dx").data(), c["dy"], c["x"], c["y"], c["v_out"]);
  });
  EXPECT_THAT(check.run(), Ends("failed", "dy, with dx not wanted"));
}

TEST(Kernels, AnAbsentInputAndItsGradientAreNull) {
  int calls = 0;
  Check check("linear");
  check.dims({{"M", 2}, {"N", 2}, {"K", 2}}).forward([](const KernelCall&) {});
  check.backward([&calls](const KernelCall& c) {
    ++calls;
    EXPECT_EQ(c.data<float>("bias"), nullptr);
    EXPECT_EQ(c.data<float>("dbias"), nullptr);
    EXPECT_FALSE(c["bias"]);
  });
  EXPECT_THAT(check.run(), Fails());
  EXPECT_GT(calls, 0);
}

TEST(Kernels, AnInputMayBeOverwrittenIfItSaysSo) {
  Check check = cube_check().forward([](const KernelCall& c) {
    cube(c["out"], c["x"], c["N"]);
    c.data<float>("x")[3] = 7;
  });
  EXPECT_THAT(check.run(), Ends("failed", "changed its input x"));
  EXPECT_THAT(check.may_overwrite("x").run(), Passes());
}

// Not instrumented, as a library that a sanitized test links would be.
__attribute__((no_sanitize("address"))) void peek(const volatile float* address) { *address; }

Check reading_ahead(int64_t n) {
  return cube_check(n).forward([](const KernelCall& c) {
    cube(c["out"], c["x"], c["N"]);
    peek(c.data<float>("x") + c.dim("N"));
  });
}

TEST(Fences, ShowAReadWhoseValueIsNotUsed) {
  for (const int n : {67, 1024})
    EXPECT_THAT(reading_ahead(n).run(), Ends("failed", "read 1 element past the end of x"));
}

TEST(Fences, StandInAProcessWithThreads) {
  std::thread([] {
    EXPECT_THAT(reading_ahead(1024).run(), Fails());
    EXPECT_THAT(reading_ahead(67).layouts("unaligned").run(), Fails());
    EXPECT_THAT(cube_check().run(), Passes());
  }).join();
}

TEST(Fences, LeaveAKernelItsAlignment) {
  const auto misaligned = [](const KernelCall& c) {
    return reinterpret_cast<uintptr_t>(c.data<float>("x")) % 256 / sizeof(float);
  };
  Check check = cube_check().forward([&](const KernelCall& c) {
    if (misaligned(c) != 0) std::abort();
    cube(c["out"], c["x"], c["N"]);
  });
  EXPECT_THAT(check.run(), Passes());
  check.forward([&](const KernelCall& c) {
    const float* rounded_up = c.data<float>("x") + (64 - misaligned(c)) % 64;
    cube(c["out"], rounded_up, c["N"]);
  });
  EXPECT_THAT(check.run(), Passes());
}

TEST(Process, TheKernelRunsOnTheCallersThread) {
  std::set<std::thread::id> threads;
  const Check check = cube_check().forward([&threads](const KernelCall& c) {
    threads.insert(std::this_thread::get_id());
    cube(c["out"], c["x"], c["N"]);
    std::fesetround(FE_UPWARD);
  });
  EXPECT_THAT(check.run(), Passes());
  EXPECT_THAT(threads, testing::ElementsAre(std::this_thread::get_id()));
  EXPECT_EQ(std::fegetround(), FE_TONEAREST);
}

TEST(Process, ChecksRunSideBySide) {
  auto right = std::async(std::launch::async, [] { return cube_check().hunt(10); });
  EXPECT_THAT(reading_ahead(64).run(), Fails());
  EXPECT_THAT(right.get(), Passes());
}

TEST(Process, AFailureShowsWithoutAnExitCode) {
  const auto before = std::signal(SIGCHLD, SIG_IGN);
  EXPECT_THAT(scaled_tanh(false).run(), Fails());
  EXPECT_THAT(cube_check().order(1).run(), Ends("inconclusive", ""));
  EXPECT_THAT(cube_check().dim("M", 1).run(), Ends("refused", "no shape uses"));
  EXPECT_THAT(scaled_tanh(true).run(), Passes());
  static_cast<void>(std::signal(SIGCHLD, before));
}

TEST(ProcessDeathTest, ACrashSaysWhatTheCallWas) {
  const Check check = cube_check().forward([](const KernelCall&) { std::abort(); });
  EXPECT_DEATH(static_cast<void>(check.run()), "crashed at order 0, with x f32 \\[67\\]");
}

TEST(Devices, CudaMemoryArrivesOnTheCallsStream) {
  const auto on_gpu = [](bool waits) {
    return cube_check().device("cuda").forward([waits](const KernelCall& c) {
      EXPECT_EQ(c.tensor("x").device.type, OPCHECK_CUDA);
      if (waits) (*static_cast<std::function<void()>*>(c.stream))();  // as the mock launches
      cube(c["out"], c["x"], c["N"]);
    });
  };
#ifdef OPCHECK_MOCK
  setenv("OPCHECK_CUDA_MODULE", OPCHECK_MOCK, 1);
  EXPECT_THAT(on_gpu(true).run(), Passes());
  EXPECT_THAT(on_gpu(false).run(), Ends("failed", R"("stream": "default")"));
#endif
  EXPECT_THAT(on_gpu(true).device("emulated").run(), Ends("skipped", "opcheck::cudart"));
  setenv("OPCHECK_CUDA_MODULE", "absent.so", 1);
  EXPECT_THAT(on_gpu(true).run(), Ends("skipped", "CUDA"));
  unsetenv("OPCHECK_CUDA_MODULE");
}

}  // namespace
}  // namespace check_tests
