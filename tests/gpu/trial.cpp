#include "tests/gpu/trial.h"

#include <chrono>

#include "ops/tensor/fill.h"

namespace opcheck::cuda {

Trial::Trial(const Problem& p) : p_(p) {
  using enum LtEpilogue;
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

Results Trial::expected() {
  interpret(call_, std::nullopt);
  return results();
}

LtCall Trial::upload(Gpu& gpu, std::vector<std::shared_ptr<std::byte>>& copies) const {
  LtCall call = call_;
  for (const std::vector<std::byte>& block : blocks_) {
    copies.push_back(p_.fenced ? gpu.allocate_fenced(block.size()) : gpu.allocate(block.size()));
    gpu.copy(copies.back().get(), block.data(), block.size());
    for (void** pointer :
         {&call.a.data, &call.b.data, &call.c.data, &call.d.data, &call.bias, &call.aux}) {
      if (*pointer == block.data()) *pointer = copies.back().get();
    }
  }
  return call;
}

std::optional<Results> Trial::on(Gpu& gpu) {
  std::vector<std::shared_ptr<std::byte>> copies;
  if (!gpu.multiply(upload(gpu, copies))) return std::nullopt;
  for (size_t i = 0; std::vector<std::byte> & block : blocks_)
    gpu.copy(block.data(), copies[i++].get(), block.size());
  gpu.wait();
  return results();
}

std::optional<double> Trial::seconds_on(Gpu& gpu) {
  constexpr int kRounds = 5;
  constexpr int kCalls = 20;
  std::vector<std::shared_ptr<std::byte>> copies;
  const LtCall call = upload(gpu, copies);
  double least = kInfinity;
  for (int round = 0; round < kRounds; ++round) {
    gpu.wait();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kCalls; ++i) {
      if (!gpu.multiply(call)) return std::nullopt;
    }
    gpu.wait();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    least = std::min(least, taken.count() / kCalls);
  }
  return least;
}

Results Trial::results() const {
  return {load<double>(view_of(call_.d, p_.batch)), load<double>(view_of(bias_, 1)),
          load<double>(view_of(aux_, 1))};
}

}  // namespace opcheck::cuda
