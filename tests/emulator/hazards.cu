// Kernels that subtract the mean from each row, in many ways. The attribute `way` chooses one.
// `faulty` plants its fault. tests/end_to_end/test_emulation.py says what each must give.
#include <cuda_pipeline.h>
#include <opcheck/view.h>

#include <cassert>
#include <map>

extern "C" int cublasCreate_v2(void**);
extern "C" int cublasSscal_v2(void*, int, const float*, float*, int);

namespace {

constexpr int kThreads = 64;

struct Rows {
  const float* x;
  float* out;
  int n;
  float* scratch;  // 64 numbers for each row, which nothing has written
  int* flags;      // 2 zeros for each row
  bool is_faulty;

  __device__ float own_sum(int row) const {
    float sum = 0;
    for (int i = threadIdx.x; i < n; i += blockDim.x) sum += x[row * n + i];
    return sum;
  }

  __device__ void finish(int row, float sum) const {
    for (int i = threadIdx.x; i < n; i += blockDim.x) out[row * n + i] = x[row * n + i] - sum / n;
  }

  __device__ float whole_sum(int row) const {
    float sum = 0;
    for (int i = 0; i < n; ++i) sum += x[row * n + i];
    return sum;
  }
};

__device__ float sum_of(const volatile float* parts, int count) {
  float sum = 0;
  for (int i = 0; i < count; ++i) sum += const_cast<const float*>(parts)[i];
  return sum;
}

__device__ float warp_sum(float value) {
  for (int distance = 16; distance > 0; distance /= 2)
    value += __shfl_xor_sync(~0U, value, distance);
  return value;
}

__global__ void barrier_before_reading(Rows r) {
  __shared__ float parts[kThreads];
  parts[threadIdx.x] = r.own_sum(blockIdx.x);
  if (!r.is_faulty) __syncthreads();
  r.finish(blockIdx.x, sum_of(parts, kThreads));
}

// Without the second barrier, the values are right in either order of warps.
__global__ void barrier_before_reuse(Rows r) {
  __shared__ float parts[kThreads], spare;
  parts[threadIdx.x] = r.own_sum(blockIdx.x);
  if (threadIdx.x == 0) spare = 1;
  __syncthreads();
  const float sum = sum_of(parts, kThreads) + 0 * spare;
  if (!r.is_faulty) __syncthreads();
  if (threadIdx.x == 0) spare = 2;
  r.finish(blockIdx.x, sum);
}

// Threads without an element of their own read the last one, while its owner writes it.
__global__ void clamped_read(Rows r) {
  float* row = r.out + blockIdx.x * r.n;
  for (int i = threadIdx.x; i < r.n; i += kThreads) row[i] = r.x[blockIdx.x * r.n + i];
  const float mean = r.whole_sum(blockIdx.x) / r.n;
  __syncthreads();
  for (int i = threadIdx.x; i < r.n + kThreads - 1; i += kThreads) {
    const float value = __ldcg(row + min(i, r.n - 1));
    if (i < r.n) row[i] = value - mean;
    if (i >= r.n && r.is_faulty && value > 1e30F) r.flags[0] = 1;
  }
}

// All lanes store the same value, which is no race by itself.
__global__ void equal_stores(Rows r) {
  __shared__ float parts[2];
  parts[threadIdx.x / 32] = warp_sum(r.own_sum(blockIdx.x));
  r.scratch[blockIdx.x * kThreads + threadIdx.x] = sum_of(parts + threadIdx.x / 32, r.n > 0);
  if (!r.is_faulty) __syncthreads();
  r.finish(blockIdx.x, sum_of(parts, 2));
}

// All lanes store at once. It matters which one wins only if their sums differ by more than
// rounding.
__global__ void colliding_lanes(Rows r) {
  __shared__ float parts[2];
  const float own = r.own_sum(blockIdx.x);
  parts[threadIdx.x / 32] = r.is_faulty ? own : (warp_sum(own) - own) + own;
  __syncthreads();
  r.finish(blockIdx.x, sum_of(parts, 2));
}

__global__ void warp_in_lockstep(Rows r) {
  __shared__ volatile float parts[kThreads];
  parts[threadIdx.x] = r.own_sum(blockIdx.x);
  __syncthreads();
  for (int distance = 32; distance > 0 && threadIdx.x < 32; distance /= 2) {
    const float sum = parts[threadIdx.x] + parts[threadIdx.x + distance];
    if (!r.is_faulty) __syncwarp();
    parts[threadIdx.x] = sum;
    if (!r.is_faulty) __syncwarp();
  }
  __syncthreads();
  r.finish(blockIdx.x, parts[0]);
}

// Each half of a warp waits for itself alone.
__global__ void half_warps(Rows r) {
  __shared__ float parts[kThreads], halves[4];
  parts[threadIdx.x] = r.own_sum(blockIdx.x);
  __syncwarp(0xFFFFU << (threadIdx.x & 16));
  const int half = threadIdx.x / 16;
  if (threadIdx.x % 16 == 0) halves[half] = sum_of(parts + 16 * (half ^ r.is_faulty), 16);
  __syncthreads();
  r.finish(blockIdx.x, sum_of(halves, 4));
}

// Neighbouring lanes write the halves of one word.
__global__ void narrow_neighbours(Rows r) {
  __shared__ short marks[kThreads];
  marks[threadIdx.x] = threadIdx.x;
  if (r.is_faulty && threadIdx.x == 31) marks[32] = 1;
  __syncthreads();
  r.finish(blockIdx.x, r.whole_sum(blockIdx.x) + (marks[5] - 5));
}

__global__ void shared_atomics(Rows r) {
  __shared__ float total;
  if (threadIdx.x == 0) total = 0;
  if (!r.is_faulty) __syncthreads();
  atomicAdd(&total, r.own_sum(blockIdx.x));
  __syncthreads();
  r.finish(blockIdx.x, total);
}

__global__ void lost_update(Rows r) {
  __shared__ float total;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  const float sum = warp_sum(r.own_sum(blockIdx.x));
  if (threadIdx.x % 32 == 0 && r.is_faulty) total += sum;
  if (threadIdx.x % 32 == 0 && !r.is_faulty) {
    int* bits = reinterpret_cast<int*>(&total);
    for (int old = *bits, assumed = ~old; assumed != old;) {
      assumed = old;
      old = atomicCAS(bits, assumed, __float_as_int(__int_as_float(assumed) + sum));
    }
  }
  __syncthreads();
  r.finish(blockIdx.x, total);
}

// From here on, two blocks share a row. Gives this one's part of the sum to its first thread.
__device__ float half_of_row(const Rows& r) {
  float sum = 0;
  for (int i = blockIdx.x % 2; i < r.n && threadIdx.x == 0; i += 2)
    sum += r.x[blockIdx.x / 2 * r.n + i];
  return sum;
}

template <bool kFencesBlock>
__global__ void last_block_finishes(Rows r) {
  __shared__ bool is_last;
  const int row = blockIdx.x / 2;
  if (threadIdx.x == 0) r.scratch[blockIdx.x] = half_of_row(r);
  if (!r.is_faulty) __threadfence();
  if (kFencesBlock) __threadfence_block();
  __syncthreads();
  if (threadIdx.x == 32) is_last = atomicAdd(&r.flags[row], 1) == 1;
  __syncthreads();
  if (is_last) r.finish(row, sum_of(r.scratch + 2 * row, 2));
  if (is_last && threadIdx.x == 0) r.flags[row] = 0;
}

// The first block waits for the second.
__global__ void flag_between_blocks(Rows r) {
  const int row = blockIdx.x / 2;
  volatile int* ready = &r.flags[row];
  if (threadIdx.x == 0) r.scratch[blockIdx.x] = half_of_row(r);
  if (blockIdx.x % 2 == 1) {
    if (!r.is_faulty) __threadfence();
    if (threadIdx.x == 0) *ready = 1;
    return;
  }
  while (threadIdx.x == 0 && *ready == 0) continue;
  __syncthreads();
  r.finish(row, sum_of(r.scratch + 2 * row, 2));
}

// All accesses are atomic, but the second block takes for granted that the first has run.
__global__ void order_of_blocks(Rows r) {
  __shared__ float total;
  float* sum = reinterpret_cast<float*>(&r.flags[blockIdx.x / 2 * 2]);
  int* count = &r.flags[blockIdx.x / 2 * 2 + 1];
  if (threadIdx.x == 0) {
    atomicAdd(sum, half_of_row(r));
    __threadfence();
    atomicAdd(count, 1);
    while (!r.is_faulty && atomicAdd(count, 0) < 2) continue;
    total = atomicAdd(sum, 0);
  }
  __syncthreads();
  if (blockIdx.x % 2 == 1) r.finish(blockIdx.x / 2, total);
}

__global__ void atomics_of_one_block(Rows r) {
  if (r.is_faulty) atomicAdd_block(r.flags, 1);
  if (!r.is_faulty) atomicAdd(r.flags, 1);
  r.finish(blockIdx.x, r.whole_sum(blockIdx.x));
}

// Reading garbage is no fault if it is discarded.
__global__ void unwritten_shared(Rows r) {
  __shared__ float parts[32];
  const float sum = warp_sum(r.own_sum(blockIdx.x));
  if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = sum;
  __syncthreads();
  const float part = const_cast<volatile float*>(parts)[threadIdx.x % 32];
  r.finish(blockIdx.x, warp_sum(threadIdx.x % 32 < 2 + r.is_faulty ? part : 0));
}

// A maximum hides NaN.
__global__ void unwritten_scratch(Rows r) {
  float* own = &r.scratch[blockIdx.x * kThreads + threadIdx.x];
  if (!r.is_faulty) *own = -INFINITY;
  r.finish(blockIdx.x, fmaxf(*own, r.whole_sum(blockIdx.x)));
}

__global__ void shuffle_from_the_gone(Rows r) {
  const float sum = r.whole_sum(blockIdx.x);
  if (threadIdx.x >= 48) return;
  const float got = __shfl_sync(~0U, sum, r.is_faulty ? 20 : 10);
  for (int i = threadIdx.x; i < r.n; i += 48)
    r.out[blockIdx.x * r.n + i] = r.x[blockIdx.x * r.n + i] - got / r.n;
}

template <bool kSkipsWait>
__global__ void asynchronous_copy(Rows r) {
  extern __shared__ float row[];
  for (int i = threadIdx.x; i < r.n; i += kThreads)
    __pipeline_memcpy_async(row + i, r.x + blockIdx.x * r.n + i, 4);
  __pipeline_commit();
  if (r.is_faulty && !kSkipsWait) __syncthreads();
  if (!r.is_faulty || !kSkipsWait) __pipeline_wait_prior(0);
  if (!r.is_faulty || kSkipsWait) __syncthreads();
  r.finish(blockIdx.x, sum_of(row, r.n));
}

__global__ void past_the_input(Rows r) {
  const volatile float* last = r.x + gridDim.x * r.n - 1;
  r.scratch[blockIdx.x * kThreads + threadIdx.x] = last[r.is_faulty];
  r.finish(blockIdx.x, r.whole_sum(blockIdx.x));
}

__global__ void past_a_shared_array(Rows r) {
  __shared__ float parts[kThreads], next[kThreads];
  parts[threadIdx.x + r.is_faulty] = next[threadIdx.x] = r.own_sum(blockIdx.x);
  __syncthreads();
  r.finish(blockIdx.x, sum_of(next, kThreads) + 0 * parts[9]);
}

__global__ void vector_store(Rows r) {
  if (threadIdx.x == 0)
    *reinterpret_cast<float4*>(r.scratch + blockIdx.x * kThreads + r.is_faulty) = {};
  r.finish(blockIdx.x, r.whole_sum(blockIdx.x));
}

// Threads may return before a barrier, but not go round it.
__global__ void barrier_of_some(Rows r) {
  const float sum = r.whole_sum(blockIdx.x);
  if (threadIdx.x >= 40 && !r.is_faulty) return;
  if (threadIdx.x < 40) __syncthreads();
  for (int i = threadIdx.x; i < r.n; i += r.is_faulty ? kThreads : 40)
    r.out[blockIdx.x * r.n + i] = r.x[blockIdx.x * r.n + i] - sum / r.n;
}

__global__ void different_barriers(Rows r) {
  if (r.is_faulty && threadIdx.x < 32) __syncthreads();
  r.finish(blockIdx.x, r.whole_sum(blockIdx.x));
  __syncthreads();
}

__global__ void shuffle_of_some(Rows r) {
  float sum = r.whole_sum(blockIdx.x);
  if (threadIdx.x < 8) sum = __shfl_sync(r.is_faulty ? ~0U : 0xFF, sum, 0);
  __syncthreads();
  r.finish(blockIdx.x, sum);
}

__global__ void endless_loop(Rows r) {
  for (int i = 0; r.x[i] != 12345 && i < r.n - 1;) i += !r.is_faulty;
  while (r.is_faulty && atomicAdd(r.flags, 0) == 0) continue;
  r.finish(blockIdx.x, r.whole_sum(blockIdx.x));
}

__global__ void assertion(Rows r) {
  assert(!r.is_faulty || threadIdx.x != 7);
  r.finish(blockIdx.x, r.whole_sum(blockIdx.x));
}

__global__ void texture_fetch(Rows r) {
  r.finish(blockIdx.x,
           r.is_faulty ? tex1Dfetch<float>(cudaTextureObject_t{1}, 0) : r.whole_sum(blockIdx.x));
}

__global__ void plain(Rows r) { r.finish(blockIdx.x, r.whole_sum(blockIdx.x)); }

__global__ void many_registers(Rows r) {
  float kept[96];
#pragma unroll
  for (int i = 0; i < 96; ++i) kept[i] = const_cast<const volatile float*>(r.x)[i];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 96; ++i) const_cast<volatile float*>(r.scratch)[i] = kept[i];
  r.finish(blockIdx.x, r.whole_sum(blockIdx.x));
}

__global__ void store_sums(Rows r) { r.scratch[blockIdx.x] = r.whole_sum(blockIdx.x); }
__global__ void use_sums(Rows r) { r.finish(blockIdx.x, r.scratch[blockIdx.x]); }

void wait_for(cudaStream_t waiting, cudaStream_t other) {
  cudaEvent_t event;
  cudaEventCreate(&event);
  cudaEventRecord(event, other);
  cudaStreamWaitEvent(waiting, event);
  cudaEventDestroy(event);
}

// The ways in which it is the host code that may be wrong.
void launch_oddly(const std::string& way, const Rows& r, int rows, cudaStream_t stream) {
  cudaStream_t other;
  cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking);
  if (way == "large_block") plain<<<rows, r.is_faulty ? 1025 : 1024, 0, stream>>>(r);
  if (way == "many_registers") many_registers<<<rows, r.is_faulty ? 1024 : 256, 0, stream>>>(r);
  if (way == "much_shared_memory") {
    if (!r.is_faulty)
      cudaFuncSetAttribute(plain, cudaFuncAttributeMaxDynamicSharedMemorySize, 65536);
    (r.is_faulty ? assertion : plain)<<<rows, kThreads, 65536, stream>>>(r);
  }
  if (way == "default_stream") {
    if (!r.is_faulty) cudaStreamSynchronize(stream);
    plain<<<rows, kThreads>>>(r);
    cudaDeviceSynchronize();
  }
  if (way == "side_stream") {
    wait_for(other, stream);
    plain<<<rows, kThreads, 0, other>>>(r);
    if (!r.is_faulty) wait_for(stream, other);
  }
  if (way == "two_streams") {
    wait_for(other, stream);
    store_sums<<<rows, 1, 0, other>>>(r);
    if (!r.is_faulty) wait_for(stream, other);
    use_sums<<<rows, kThreads, 0, stream>>>(r);
    wait_for(stream, other);
  }
  if (way == "freed_memory") {
    Rows own = r;
    cudaMalloc(&own.scratch, rows * sizeof(float));
    store_sums<<<rows, 1, 0, stream>>>(own);
    if (r.is_faulty) cudaFree(own.scratch);
    use_sums<<<rows, kThreads, 0, stream>>>(own);
    if (!r.is_faulty) cudaFree(own.scratch);
  }
  if (way == "host_reads_device") {
    float first = 0;
    if (r.is_faulty) first = *const_cast<const volatile float*>(r.x);
    if (!r.is_faulty) cudaMemcpyAsync(&first, r.x, sizeof first, cudaMemcpyDeviceToHost, stream);
    plain<<<rows, kThreads, 0, stream>>>(r);
  }
  if (way == "library_call") {
    void* handle = nullptr;
    const float one = 1;
    if (cublasCreate_v2(&handle) != 0) exit(1);
    plain<<<rows, kThreads, 0, stream>>>(r);
    if (r.is_faulty && cublasSscal_v2(handle, 1, &one, r.out, 1) != 0) exit(1);
  }
}

}  // namespace

OPCHECK_EXPORT int opcheck_centre(const opcheck_call* raw) {
  const opcheck::KernelCall call(*raw);
#define WAY(NAME, BLOCKS)   \
  {                         \
    #NAME, { NAME, BLOCKS } \
  }
  static const std::map<std::string, std::pair<void (*)(Rows), int>> kernels{
      WAY(barrier_before_reading, 1),
      WAY(barrier_before_reuse, 1),
      WAY(clamped_read, 1),
      WAY(equal_stores, 1),
      WAY(colliding_lanes, 1),
      WAY(warp_in_lockstep, 1),
      WAY(half_warps, 1),
      WAY(narrow_neighbours, 1),
      WAY(shared_atomics, 1),
      WAY(lost_update, 1),
      WAY(last_block_finishes<false>, 2),
      WAY(last_block_finishes<true>, 2),
      WAY(flag_between_blocks, 2),
      WAY(order_of_blocks, 2),
      WAY(atomics_of_one_block, 1),
      WAY(unwritten_shared, 1),
      WAY(unwritten_scratch, 1),
      WAY(shuffle_from_the_gone, 1),
      WAY(asynchronous_copy<true>, 1),
      WAY(asynchronous_copy<false>, 1),
      WAY(past_the_input, 1),
      WAY(past_a_shared_array, 1),
      WAY(vector_store, 1),
      WAY(barrier_of_some, 1),
      WAY(different_barriers, 1),
      WAY(shuffle_of_some, 1),
      WAY(endless_loop, 1),
      WAY(assertion, 1),
      WAY(texture_fetch, 1)};
  const int rows = call["R"];
  const auto stream = static_cast<cudaStream_t>(call.stream);
  const Rows r{call["x"],
               call["out"],
               call["N"],
               static_cast<float*>(raw->scratch(raw, rows * kThreads * sizeof(float))),
               static_cast<int*>(raw->scratch(raw, 2 * rows * sizeof(int))),
               call.number("faulty") != 0};
  cudaMemsetAsync(r.flags, 0, 2 * rows * sizeof(int), stream);
  const auto found = kernels.find(call.text("way"));
  if (found == kernels.end()) launch_oddly(call.text("way"), r, rows, stream);
  if (found != kernels.end())
    found->second.first<<<rows * found->second.second, kThreads, r.n * sizeof(float), stream>>>(r);
  return cudaGetLastError();
}
