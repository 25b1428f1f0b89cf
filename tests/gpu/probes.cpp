// Asks a GPU what cuBLASLt's documents leave open, and prints a Markdown table.
// Usage: probes MODULE [nvrtc|name|time N]. With `nvrtc` it only compiles a kernel, with `name` it
// names the GPU, and with `time` it times the epilogues at N^3. It exits 1 if a result contradicts
// the interpreter or the GPU fails, and 3 without one.
#include <iostream>

#include "ops/support/text.h"
#include "ops/tensor/algebra.h"
#include "tests/gpu/trial.h"

namespace opcheck::cuda {
namespace {

using enum LtEpilogue;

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
    measure_promotion();
    try_long_thin_product();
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
    std::cout << "| " << name << " | " << finding << " |\n" << std::flush;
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

  // Beside 256, a term of 2^-6 is lost, until a promotion starts the total anew.
  void measure_promotion() {
    constexpr int64_t kLength = 4096;
    const Values terms = generate({1, kLength, 1}, [](int64_t k) { return k == 0 ? 256 : 0x1p-6; });
    probe(cat("fp8 terms before the first promotion, of ", kLength),
          {.in = DType::kF8E4M3, .trans_a = true, .m = 16, .n = 16, .k = kLength, .a = terms},
          [](const Results& got, const Results& wanted) {
            return cat(1 + ((wanted.d[0] - got.d[0]) * 64));
          });
  }

  // Reported to lose its last 8 terms. That is no fault of ours, so it fails nothing.
  void try_long_thin_product() {
    for (const auto& [m, n] : {std::pair{1, 8}, {8, 1}}) {
      for (const int turn : {0, 1, 2, 3}) {
        probe(cat("f16 to f32 ", "NT"[turn / 2], "NT"[turn % 2], ", m = ", m, ", n = ", n,
                  ", k = 11,528, on ones"),
              {.in = DType::kF16,
               .trans_a = turn / 2 == 1,
               .trans_b = turn % 2 == 1,
               .m = m,
               .n = n,
               .k = 11528,
               .a = Values::constant({}, 1)},
              [](const Results& got, const Results& wanted) {
                const double lost = largest_size(std::minus(), got.d, wanted.d);
                return lost == 0 ? std::string("no term is lost") : cat(lost, " terms are lost");
              });
      }
    }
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

void time_epilogues(Gpu& gpu, int64_t size) {
  std::cout << "| bf16, " << size << "^3, on " << gpu.name()
            << " | ms | Against plain cuBLASLt |\n|---|---|---|\n";
  double plain = kNaN;
  for (const LtEpilogue epilogue : {kDefault, kBias, kReluBias, kGeluBias}) {
    const double seconds =
        Trial({DType::kBF16, DType::kBF16, epilogue, true, false, size, size, size})
            .seconds_on(gpu)
            .value_or(kNaN);
    if (epilogue == kDefault) plain = seconds;
    std::cout << "| " << epilogue_name(epilogue) << " | " << 1000 * seconds << " | "
              << seconds / plain << " |\n";
  }
}

int probe(const std::vector<std::string>& words) {
  const Module& module = load_module(words.at(1));
  const std::string part = words.size() > 2 ? words[2] : "";
  if (part == "nvrtc") {
    if (module.compile != nullptr) module.compile("extern \"C\" __global__ void kernel() {}", 90);
    return 0;
  }
  const std::unique_ptr<Gpu> gpu = module.open(0);
  if (part == "name") std::cout << gpu->name() << "\n";
  if (part == "time") time_epilogues(*gpu, std::stoi(words.at(3)));
  return !part.empty() || Prober(*gpu).run() ? 0 : 1;
}

}  // namespace
}  // namespace opcheck::cuda

int main(int count, char** words) try {
  return opcheck::cuda::probe({words, words + count});
} catch (const opcheck::cuda::NoGpu& error) {
  std::cout << error.what() << "\n";
  return 3;
} catch (const std::exception& error) {
  std::cout << error.what() << "\n";
  return 1;
}
