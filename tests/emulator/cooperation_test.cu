// Threads that work together: warps, blocks, grids, asynchronous copies and tensor cores.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_bf16.h>
#include <mma.h>

#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <numeric>

#include "tests/emulator/support.cuh"

namespace {

namespace cg = cooperative_groups;
namespace wmma = nvcuda::wmma;

template <class T, class Expected>
void expect_each(const Managed<T>& got, Expected expected, const char* name = "") {
  for (int i = 0; i < static_cast<int>(got.size()); ++i)
    ASSERT_EQ(got[i], static_cast<T>(expected(i))) << name << " at " << i;
  print_bits(got, name);
}

// What each thread of two blocks of 128 gives, and what it should. `t` is its number in its block.
#define EACH_THREAD(DEVICE, HOST)                                \
  {                                                              \
    const Managed<int> got(256);                                 \
    on_device(2, 128, [out = got.data()] __device__(int i) {     \
      [[maybe_unused]] const int t = i % 128, lane = i % 32;     \
      out[i] = DEVICE;                                           \
    });                                                          \
    expect_each(                                                 \
        got,                                                     \
        [](int i) {                                              \
          [[maybe_unused]] const int t = i % 128, lane = i % 32; \
          return HOST;                                           \
        },                                                       \
        #HOST);                                                  \
  }

__device__ int exchanged_across_branches(int t) {
  if (t % 2 == 0) return __shfl_xor_sync(~0U, 3 * t, 1) + 1;
  return __shfl_xor_sync(~0U, t * t, 1);
}

void check_warps() {
  EACH_THREAD(__shfl_down_sync(~0U, t, 3, 8), t % 8 < 5 ? t + 3 : t);
  EACH_THREAD(__shfl_up_sync(~0U, t, 2, 16), t % 16 >= 2 ? t - 2 : t);
  EACH_THREAD(__shfl_sync(~0U, t, 13, 4), t / 4 * 4 + 1);
  EACH_THREAD(__shfl_xor_sync(0xFFFFU << (lane & 16), t, 5), t ^ 5);
  EACH_THREAD(exchanged_across_branches(t), t % 2 == 0 ? (t + 1) * (t + 1) + 1 : 3 * (t - 1));
  EACH_THREAD(__ballot_sync(~0U, lane % 3 == 0), 0x49249249);
  EACH_THREAD(__all_sync(~0U, t < 40) + 2 * __any_sync(~0U, t < 40), t < 32 ? 3 : (t < 64 ? 2 : 0));
  EACH_THREAD(__match_any_sync(~0U, lane / 4), 0xFU << lane / 4 * 4);
  EACH_THREAD(__reduce_add_sync(~0U, lane) + __reduce_min_sync(~0U, -t), 496 - (t / 32 * 32 + 31));
  EACH_THREAD(__syncthreads_count(t % 5 == 0) + 100 * __syncthreads_and(i < 200),
              i < 128 ? 126 : 26);
}

TEST(Cooperation, Warps) { check_warps(); }

__device__ int sum_of_large_tile(int t) {
  __shared__ cg::block_tile_memory<128> memory;
  return cg::reduce(cg::tiled_partition<64>(cg::this_thread_block(memory)), t, cg::plus<int>());
}

void check_groups() {
  EACH_THREAD(
      cg::reduce(cg::tiled_partition<8>(cg::this_thread_block()), float(t), cg::plus<float>()),
      t / 8 * 64 + 28);
  EACH_THREAD(cg::inclusive_scan(cg::tiled_partition<32>(cg::this_thread_block()), 2),
              2 * lane + 2);
  EACH_THREAD(
      cg::binary_partition(cg::tiled_partition<32>(cg::this_thread_block()), lane % 4 == 0).size(),
      lane % 4 == 0 ? 8 : 24);
  EACH_THREAD(cg::labeled_partition(cg::tiled_partition<32>(cg::this_thread_block()), lane % 3)
                  .thread_rank(),
              lane / 3);
  EACH_THREAD(sum_of_large_tile(t), t < 64 ? 2016 : 6112);
}

TEST(Cooperation, Groups) { check_groups(); }

__global__ void rotate_across_grid(int* values, int rounds) {
  const cg::grid_group grid = cg::this_grid();
  for (int round = 0; round < rounds; ++round) {
    const int next = values[(grid.thread_rank() + 70) % grid.size()];
    grid.sync();
    values[grid.thread_rank()] = next;
    grid.sync();
  }
}

TEST(Cooperation, Grid) {
  const Managed<int> values(40 * 64);
  std::iota(values.begin(), values.end(), 0);
  int* data = values.data();
  int rounds = 3;
  void* arguments[] = {&data, &rounds};
  ASSERT_EQ(cudaLaunchCooperativeKernel(rotate_across_grid, 40, 64, arguments), cudaSuccess);
  finish();
  expect_each(values, [](int i) { return (i + 210) % (40 * 64); });
}

// One warp produces, and another consumes.
__global__ void hand_over(int* out) {
  __shared__ int slot[32];
  for (int round = 0; round < 4; ++round) {
    if (threadIdx.x < 32) {
      if (round > 0) asm volatile("bar.sync 2, 64;" ::: "memory");
      slot[threadIdx.x] = 100 * round + threadIdx.x;
      asm volatile("bar.arrive 1, 64;" ::: "memory");
    } else if (threadIdx.x < 64) {
      asm volatile("bar.sync 1, 64;" ::: "memory");
      out[32 * round + threadIdx.x - 32] = slot[63 - threadIdx.x];
      if (round < 3) asm volatile("bar.arrive 2, 64;" ::: "memory");
    }
  }
}

TEST(Cooperation, NamedBarriers) {
  const Managed<int> out(128);
  hand_over<<<1, 96>>>(out.data());
  finish();
  expect_each(out, [](int i) { return i / 32 * 100 + 31 - i % 32; });
}

struct Totals {
  int sum, least, locked, lock;
  unsigned wrapped, bits;
  unsigned long long wide;
  float single;
  double twice;
  __half2 halves;
  __nv_bfloat16 brain;
};

__global__ void add_up(Totals* totals) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  atomicAdd(&totals->sum, i);
  atomicMin(&totals->least, -i);
  atomicInc(&totals->wrapped, 99);
  atomicXor(&totals->bits, i * i);
  atomicMax(&totals->wide, 1ULL * i << 40);
  atomicAdd(&totals->single, 0.5F);
  atomicAdd(&totals->twice, 0.25);
  atomicAdd(&totals->halves, __floats2half2_rn(1, -2));
  if (i < 200) atomicAdd(&totals->brain, __float2bfloat16(1));
  cuda::atomic_ref<int, cuda::thread_scope_device> lock(totals->lock);
  while (lock.exchange(1, cuda::memory_order_acquire) == 1) continue;
  totals->locked += 3;
  lock.store(0, cuda::memory_order_release);
}

TEST(Cooperation, Atomics) {
  const Managed<Totals> totals(1);
  add_up<<<4, 96>>>(totals.data());
  finish();
  const Totals& got = totals[0];
  unsigned bits = 0;
  for (int i = 0; i < 384; ++i) bits ^= i * i;
  EXPECT_EQ(std::tuple(got.sum, got.least, got.wrapped, got.bits, got.wide, got.locked),
            std::tuple(383 * 192, -383, 84U, bits, 383ULL << 40, 3 * 384));
  EXPECT_EQ(
      std::tuple(got.single, got.twice, float(got.halves.x), float(got.halves.y), float(got.brain)),
      std::tuple(192.F, 96., 384.F, -768.F, 200.F));
}

// Each sums the tiles of `in`, reversed, through two stages of shared memory.
__global__ void through_pipeline(const int* in, int* out, int tiles) {
  __shared__ alignas(16) int stages[2][64];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
  const cg::thread_block block = cg::this_thread_block();
  auto pipeline = cuda::make_pipeline(block, &state);
  int total = 0;
  for (int used = 0, fetched = 0; used < tiles; ++used) {
    for (; fetched < tiles && fetched < used + 2; ++fetched) {
      pipeline.producer_acquire();
      cuda::memcpy_async(block, stages[fetched % 2], in + 64 * fetched,
                         cuda::aligned_size_t<16>(256), pipeline);
      pipeline.producer_commit();
    }
    pipeline.consumer_wait();
    total += stages[used % 2][63 - threadIdx.x];
    pipeline.consumer_release();
  }
  out[threadIdx.x] = total;
}

__global__ void through_barrier(const int* in, int* out, int tiles) {
  __shared__ int stage[64];
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  const cg::thread_block block = cg::this_thread_block();
  if (threadIdx.x == 0) init(&barrier, 64);
  block.sync();
  int total = 0;
  for (int tile = 0; tile < tiles; ++tile) {
    cuda::memcpy_async(block, stage, in + 64 * tile, sizeof stage, barrier);
    barrier.arrive_and_wait();
    total += stage[63 - threadIdx.x];
    barrier.arrive_and_wait();
  }
  out[threadIdx.x] = total;
}

__global__ void through_groups(const int* in, int* out, int tiles) {
  __shared__ int stage[64];
  const cg::thread_block block = cg::this_thread_block();
  int total = 0;
  for (int tile = 0; tile < tiles; ++tile) {
    cg::memcpy_async(block, stage, in + 64 * tile, sizeof stage);
    cg::wait(block);
    total += stage[63 - threadIdx.x];
    block.sync();
  }
  out[threadIdx.x] = total;
}

TEST(Cooperation, AsynchronousCopies) {
  const Managed<int> in(5 * 64);
  std::iota(in.begin(), in.end(), 0);
  for (const auto kernel : {through_pipeline, through_barrier, through_groups}) {
    const Managed<int> out(64);
    kernel<<<1, 64>>>(in.data(), out.data(), 5);
    finish();
    expect_each(out, [](int i) { return 5 * (63 - i) + 640; });
  }
}

struct Pair {
  char tag;
  double parts[3];
};

__constant__ int kTable[4] = {2, 3, 5, 7};
__device__ int counter = 40;
__device__ int* counter_pointer = &counter;
__managed__ int shared_with_host = 9;

__device__ __noinline__ int fibonacci(int n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}
__device__ __noinline__ int doubled(int n) { return 2 * n; }
__device__ int (*functions[2])(int) = {fibonacci, doubled};

__device__ __noinline__ Pair turned(Pair pair, int by, int* calls) {
  ++*calls;
  return {char(pair.tag + 1),
          {pair.parts[by % 3], pair.parts[(by + 1) % 3], pair.parts[(by + 2) % 3]}};
}

__device__ int through_structs(int t) {
  int calls = 0;
  const Pair pair = turned(turned({1, {10, 20, 30}}, t, &calls), 1, &calls);
  return pair.parts[0] + pair.tag + 1000 * calls;
}

__device__ int through_the_heap(int t) {
  int* memory = static_cast<int*>(malloc(8));
  memory[1] = t;
  const int value = *static_cast<volatile int*>(memory + 1);
  free(memory);
  return value;
}

void check_calls() {
  EACH_THREAD(functions[t % 2](t % 7),
              t % 2 ? t % 7 * 2 : (std::array{0, 1, 1, 2, 3, 5, 8}[t % 7]));
  EACH_THREAD(through_structs(t), 2003 + 10 * ((t + 1) % 3 + 1));
  EACH_THREAD(through_the_heap(t), t);
  EACH_THREAD(kTable[t % 4] + *counter_pointer + shared_with_host,
              (49 + std::array{2, 3, 5, 7}[t % 4]));
  const int other[4] = {1, 1, 1, 1};
  ASSERT_EQ(cudaMemcpyToSymbol(kTable, other, 8, 4), cudaSuccess);
  shared_with_host = 100;
  EACH_THREAD(kTable[t % 4] + shared_with_host, (100 + std::array{2, 1, 1, 7}[t % 4]));
  testing::internal::CaptureStdout();
  on_device(1, 1, [] __device__(int i) {
    printf("%d%% %5.2f %s %lld %c\n", i - 3, 2.5F, "text", 1LL << 40, 'x');
  });
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "-3%  2.50 text 1099511627776 x\n");
}

TEST(Cooperation, CallsAndVariables) { check_calls(); }

template <int M, int N, int K, class Operand, class In, class Out, class LayoutA, class LayoutB>
__global__ void multiply_tile(const In* a, const In* b, Out* c, wmma::layout_t layout) {
  wmma::fragment<wmma::matrix_a, M, N, K, Operand, LayoutA> x;
  wmma::fragment<wmma::matrix_b, M, N, K, Operand, LayoutB> y;
  wmma::fragment<wmma::accumulator, M, N, K, Out> total;
  wmma::load_matrix_sync(x, a, 32);
  wmma::load_matrix_sync(y, b, 32);
  wmma::load_matrix_sync(total, c, 32, layout);
  wmma::mma_sync(total, x, y, total);
  wmma::store_matrix_sync(c, total, 32, layout);
}

// Small integers must come out exactly. Other numbers show the tensor core's own rounding.
template <int M, int N, int K, class Operand, class In, class Out, class LayoutA, class LayoutB>
void check_wmma(wmma::layout_t layout) {
  const Managed<In> a(1024), b(1024);
  const Managed<Out> c(1024, Out(3));
  std::mt19937 random(M + K);
  for (const Managed<In>* each : {&a, &b})
    std::ranges::generate(*each, [&] { return In(int(random() % 9) - 4); });
  multiply_tile<M, N, K, Operand, In, Out, LayoutA, LayoutB>
      <<<1, 32>>>(a.data(), b.data(), c.data(), layout);
  finish();
  const auto at = [](bool is_by_rows, int row, int column) {
    return is_by_rows ? 32 * row + column : 32 * column + row;
  };
  for (int i = 0; i < M * N; ++i) {
    double total = 3;
    for (int k = 0; k < K; ++k) {
      total += float(a[at(std::is_same_v<LayoutA, wmma::row_major>, i / N, k)]) *
               float(b[at(std::is_same_v<LayoutB, wmma::row_major>, k, i % N)]);
    }
    ASSERT_EQ(float(c[at(layout == wmma::mem_row_major, i / N, i % N)]), total)
        << M << " x " << N << " x " << K;
  }
  for (const Managed<In>* each : {&a, &b})
    std::ranges::generate(*each, [&] { return In(float(random() % 9973) / 997); });
  multiply_tile<M, N, K, Operand, In, Out, LayoutA, LayoutB>
      <<<1, 32>>>(a.data(), b.data(), c.data(), layout);
  finish();
  print_bits(c, typeid(multiply_tile<M, N, K, Operand, In, Out, LayoutA, LayoutB>).name(),
             !std::is_integral_v<Out>);
}

TEST(Cooperation, Wmma) {
  using Rows = wmma::row_major;
  using Columns = wmma::col_major;
  check_wmma<16, 16, 16, __half, __half, float, Rows, Columns>(wmma::mem_row_major);
  check_wmma<32, 8, 16, __half, __half, __half, Columns, Rows>(wmma::mem_col_major);
  check_wmma<8, 32, 16, __nv_bfloat16, __nv_bfloat16, float, Rows, Rows>(wmma::mem_row_major);
  check_wmma<16, 16, 8, wmma::precision::tf32, float, float, Columns, Columns>(wmma::mem_col_major);
  check_wmma<16, 16, 16, signed char, signed char, int, Rows, Columns>(wmma::mem_row_major);
  check_wmma<8, 8, 4, double, double, double, Rows, Columns>(wmma::mem_row_major);
}

// A is 16 x 16 and B is 16 x 8, both by rows.
__global__ void multiply_by_mma(const __half* a, const __half* b, float* c) {
  __shared__ alignas(16) __half left[256], right[128];
  const int lane = threadIdx.x;
  for (int i = lane; i < 256; i += 32) left[i] = a[i];
  for (int i = lane; i < 128; i += 32) right[i] = b[i];
  __syncwarp();
  const auto address = [](const __half* x) { return unsigned(__cvta_generic_to_shared(x)); };
  unsigned x[4], y[2];
  float total[4] = {};
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
               : "r"(address(left + lane % 16 * 16 + lane / 16 * 8))
               : "memory");
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
               : "=r"(y[0]), "=r"(y[1])
               : "r"(address(right + lane % 16 * 8))
               : "memory");
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, "
      "%9}, {%0, %1, %2, %3};"
      : "+f"(total[0]), "+f"(total[1]), "+f"(total[2]), "+f"(total[3])
      : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
  for (int i = 0; i < 4; ++i) c[(lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2] = total[i];
}

TEST(Cooperation, MmaCutsItsSums) {
  const Managed<__half> a(256), b(128);
  const Managed<float> c(128);
  for (int i = 0; i < 256; ++i) a[i] = i * 7 % 11 - 5;
  for (int i = 0; i < 128; ++i) b[i] = i * 5 % 13 - 6;
  multiply_by_mma<<<1, 32>>>(a.data(), b.data(), c.data());
  finish();
  expect_each(c, [&](int i) {
    float total = 0;
    for (int k = 0; k < 16; ++k) total += float(a[i / 8 * 16 + k]) * float(b[k * 8 + i % 8]);
    return total;
  });
  // To nearest, 1 + 0.75 ulp would be 1 + 1 ulp.
  std::ranges::fill(a, __half(0));
  a[0] = b[0] = 1;
  a[1] = 0x1.8p-12F;
  b[8] = 0x1p-12F;
  multiply_by_mma<<<1, 32>>>(a.data(), b.data(), c.data());
  finish();
  EXPECT_EQ(c[0], 1);
}

}  // namespace
