// Asks a GPU what cuBLASLt's documents leave open, and prints a Markdown table.
// Usage: probes MODULE. It exits 1 if a result contradicts the interpreter, and 3 without a GPU.
#include <cstring>
#include <iostream>
#include <list>

#include "ops/implementations/cuda/gpu.h"
#include "ops/support/text.h"
#include "ops/tensor/algebra.h"
#include "ops/tensor/fill.h"
#include "tests/gpu/interpreter.h"

namespace opcheck::cuda {
namespace {

using enum LtEpilogue;

struct Problem {
  DType in = DType::kF32;
  DType out = DType::kF32;
  LtEpilogue epilogue = kDefault;
  bool trans_a = false;
  bool trans_b = false;
  int64_t m = 48, n = 24, k = 32;
  int32_t batch = 1;  // all share A
  bool tf32 = false;
  bool fenced = false;
  Values a;  // with k = m = n = 1 and B = 1, D is epilogue(a)
};

// D, the bias and the auxiliary output after a call.
struct Results {
  Values d, bias, aux;
};

// One call's memory on the host. C holds NaN, and beta is 0.
class Trial {
 public:
  explicit Trial(const Problem& p) : p_(p) {
    const auto matrix = [&](const char* name, DType dtype, int64_t rows, int64_t columns,
                            int64_t batch, const Values& given = {}) {
      const Values values =
          given ? given : draw({Fill::Kind::kIntegers, -2, 2}, {batch, rows, columns}, 1, name);
      const LtMatrix x{room(batch * rows * columns * byte_size(dtype)),
                       dtype,
                       rows,
                       columns,
                       rows,
                       batch > 1 ? rows * columns : 0};
      store(values.expanded({batch, rows, columns}), view_of(x, batch));
      return x;
    };
    const auto all = [](double x) { return Values::constant({}, x); };
    call_ = {matrix("a", p.in, p.trans_a ? p.k : p.m, p.trans_a ? p.m : p.k, 1, p.a),
             matrix("b", p.in, p.trans_b ? p.n : p.k, p.trans_b ? p.k : p.n, p.batch,
                    p.a ? all(1) : Values()),
             matrix("c", p.out, p.m, p.n, p.batch, all(kNaN)),
             matrix("d", p.out, p.m, p.n, p.batch, all(kNaN)),
             p.trans_a,
             p.trans_b,
             p.batch,
             p.in == DType::kF64 ? LtCompute::kF64 : (p.tf32 ? LtCompute::kTF32 : LtCompute::kF32),
             1,
             0,
             p.epilogue};
    // Halves keep ReLU's argument off zero.
    if (p.epilogue != kDefault)
      bias_ = matrix("bias", p.out, p.epilogue == kBgradB ? p.n : p.m, 1, 1, all(p.a ? 0 : 0.5));
    if (p.epilogue == kReluAuxBias) aux_ = matrix("aux", DType::kBool, 16, p.n, 1, all(0));
    if (p.epilogue == kGeluAuxBias) aux_ = matrix("aux", p.out, p.m, p.n, 1, all(0));
    call_.bias = bias_.data;
    call_.aux = aux_.data;
    call_.aux_leading = p.epilogue == kReluAuxBias ? 128 : p.m;
    if (p.epilogue == kReluAuxBias) aux_.rows = (p.m + 7) / 8;
  }

  Results expected() {
    interpret(call_, false);
    return results();
  }

  std::optional<Results> on(Gpu& gpu) {
    LtCall call = call_;
    std::vector<std::shared_ptr<std::byte>> copies;
    for (std::vector<std::byte>& block : blocks_) {
      std::byte* copy = copies
                            .emplace_back(p_.fenced ? gpu.allocate_fenced(block.size())
                                                    : gpu.allocate(block.size()))
                            .get();
      gpu.copy(copy, block.data(), block.size());
      for (void** pointer :
           {&call.a.data, &call.b.data, &call.c.data, &call.d.data, &call.bias, &call.aux}) {
        if (*pointer == block.data()) *pointer = copy;
      }
    }
    if (!gpu.multiply(call)) return std::nullopt;
    for (size_t i = 0; std::vector<std::byte> & block : blocks_)
      gpu.copy(block.data(), copies[i++].get(), block.size());
    gpu.wait();
    return results();
  }

 private:
  void* room(int64_t bytes) { return blocks_.emplace_back(bytes).data(); }
  Results results() const {
    return {load<double>(view_of(call_.d, p_.batch)), load<double>(view_of(bias_, 1)),
            load<double>(view_of(aux_, 1))};
  }

  Problem p_;
  std::list<std::vector<std::byte>> blocks_;
  LtCall call_;
  LtMatrix bias_;
  LtMatrix aux_;
};

double largest_gap(const Values& a, const Values& b) {
  if (!a) return 0;
  return max_over(
      map([](double x, double y) { return std::abs(x - y) / std::max(1.0, std::abs(y)); }, a, b),
      all_axes(a.shape()))[0];
}

class Prober {
 public:
  explicit Prober(Gpu& gpu) : gpu_(gpu) {}

  bool run() {
    std::cout << "| Probe | On " << gpu_.name() << " |\n|---|---|\n";
    for (const int turn : {0, 1, 2, 3})
      compare(cat("f32 ", "NT"[turn / 2], "NT"[turn % 2], ", NaN in C with beta 0"),
              {.trans_a = turn / 2 == 1, .trans_b = turn % 2 == 1});
    for (const DType dtype : {DType::kF64, DType::kF32, DType::kF16, DType::kBF16}) {
      for (const LtEpilogue epilogue :
           {kDefault, kBias, kReluBias, kGeluBias, kReluAuxBias, kGeluAuxBias, kBgradA, kBgradB}) {
        compare(cat(dtype_name(dtype), " ", epilogue_name(epilogue)),
                {dtype, dtype, epilogue, false, epilogue == kBgradB});
      }
      if (byte_size(dtype) != 2) continue;
      compare(cat(dtype_name(dtype), " to f32 BIAS"), {dtype, DType::kF32, kBias});
      compare(cat("fp8 to ", dtype_name(dtype), " BIAS"), {DType::kF8E4M3, dtype, kBias, true});
    }
    compare("m = 1, BIAS", {.epilogue = kBias, .m = 1});
    compare("n = 1, BIAS", {.epilogue = kBias, .n = 1});
    compare("k = 1, BIAS", {.epilogue = kBias, .k = 1});
    compare("a batch with stride 0", {.batch = 3});
    measure_gelu(DType::kF32);
    measure_gelu(DType::kF64);
    show("ReLU of 0, and its bit", {.epilogue = kReluAuxBias}, 0);
    show("ReLU of NaN, and its bit", {.epilogue = kReluAuxBias}, kNaN);
    show("TF32 of 1 + 0.75 × 2^-10 (1 if cut, 1.00098 if rounded)", {.tf32 = true}, 1 + 0x3p-12);
    // Last, since a hit ends the use of the device.
    compare("unmapped pages after every operand", {.in = DType::kF16,
                                                   .out = DType::kF16,
                                                   .m = 40,
                                                   .n = 9,
                                                   .k = 24,
                                                   .batch = 3,
                                                   .fenced = true});
    return agrees_;
  }

 private:
  template <class Judge>
  void probe(const std::string& name, const Problem& problem, const Judge& judge) {
    std::string finding = "no algorithm";
    try {
      if (const std::optional<Results> got = Trial(problem).on(gpu_))
        finding = judge(*got, Trial(problem).expected());
    } catch (const std::runtime_error& error) {
      finding = cat("**", error.what(), "**");
    }
    agrees_ = agrees_ && !finding.starts_with("**");
    std::cout << "| " << name << " | " << finding << " |\n";
  }

  // Sums of small integers are exact, so only GELU may differ.
  void compare(const std::string& name, const Problem& problem) {
    probe(name, problem, [&](const Results& got, const Results& wanted) {
      const bool has_gelu = problem.epilogue == kGeluBias || problem.epilogue == kGeluAuxBias;
      const double allowed = has_gelu ? 0x1p-9 + (2 * format_of(problem.out).unit()) : 0;
      const bool agrees = largest_gap(got.d, wanted.d) <= allowed &&
                          largest_gap(got.bias, wanted.bias) == 0 &&
                          largest_gap(got.aux, wanted.aux) == 0;
      return agrees ? "as documented" : "**differs from the interpreter**";
    });
  }

  void measure_gelu(DType dtype) {
    const Values sweep =
        generate({1, 1024, 1}, [](int64_t i) { return (static_cast<double>(i) / 128) - 4; });
    probe(cat("GELU's largest error in ", dtype_name(dtype), " on [-4, 4]"),
          {.in = dtype,
           .out = dtype,
           .epilogue = kGeluBias,
           .m = 1024,
           .k = 8,
           .a = map([](double x) { return x / 8; }, sweep)},
          [](const Results& got, const Results& wanted) {
            return cat(largest_gap(got.d, wanted.d));
          });
  }

  // Each element of the product is the mean of 32 copies of x.
  void show(const std::string& name, Problem problem, double x) {
    problem.a = Values::constant({}, x / static_cast<double>(problem.k));
    probe(name, problem, [](const Results& got, const Results&) {
      return cat(got.d[0], got.aux ? cat(", ", static_cast<int>(got.aux[0]) & 1) : "");
    });
  }

  Gpu& gpu_;
  bool agrees_ = true;
};

}  // namespace
}  // namespace opcheck::cuda

int main(int count, char** words) {
  try {
    const auto gpu = opcheck::cuda::load_module(count > 1 ? words[1] : "").open(0);
    return opcheck::cuda::Prober(*gpu).run() ? 0 : 1;
  } catch (const std::exception& error) {
    std::cout << "The probes did not run: " << error.what() << "\n";
    return 3;
  }
}
