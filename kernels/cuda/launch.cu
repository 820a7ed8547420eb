#include <cub/block/block_scan.cuh>

#include "kernels/cuda/launch.h"
#include "kernels/cuda/warp_lanes.h"

namespace tandem::cuda {
namespace {

constexpr int kThreads = 256;

// The ops that call this are compiled for the host too, where they are never run.
struct CudaWarp {
#ifdef __CUDA_ARCH__
  TANDEM_OP static int Lane() { return static_cast<int>(threadIdx.x % ops::kLanes); }
  TANDEM_OP static void Meet() { __syncwarp(); }
  template <typename T>
  TANDEM_OP static T Swap(T value, int mask) {
    return __shfl_xor_sync(~0U, value, mask);
  }
  TANDEM_OP static uint32_t Ballot(int bit) { return __ballot_sync(~0U, bit); }
#endif
};

#ifdef __CUDA_ARCH__
using Lanes = WarpLanes<CudaWarp>;
#else
using Lanes = ops::SerialLanes;
#endif

template <typename Op>
__global__ void __launch_bounds__(kThreads) ApplyInWarps(const Op op, int64_t items) {
  constexpr int kWarps = kThreads / ops::kLanes;
  for (int64_t i = int64_t{blockIdx.x} * kWarps + threadIdx.x / ops::kLanes; i < items;
       i += int64_t{gridDim.x} * kWarps) {
    ops::Apply<Lanes>(op, i);
  }
}

template <typename Op>
__global__ void ApplyItems(const Op op, int64_t items) {
  const int64_t stride = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < items; i += stride) {
    Apply(op, i);
  }
}

// One thread block selects in one codec block, as SelectAndPack does alone. Each thread holds
// a run of consecutive keys, so prefix sums over the threads give ascending positions.
template <typename F>
__global__ void __launch_bounds__(kThreads) EncodeTopK(const ops::EncodeAs<F> op) {
  constexpr int kBlock = F::kBlock;
  constexpr int kRun = kBlock / kThreads;
  using Scan = cub::BlockScan<int, kThreads>;
  __shared__ Scan::TempStorage scan_space;
  __shared__ int32_t indices[kBlock];

  const ops::Block block = ops::BlockAt(op.format, op.n, blockIdx.x);
  float* values = op.values + block.first;
  const int kept = op.format.Kept(block.size);
  const int first = static_cast<int>(threadIdx.x) * kRun;
  int32_t keys[kRun];
  for (int j = 0; j < kRun; ++j) {
    keys[j] = first + j < block.size ? ops::MagnitudeKey(values[first + j]) : -1;
  }

  // Counts the keys from `least` to `most`: those in earlier threads, and those in the whole block.
  const auto count = [&](int32_t least, int32_t most, int& before) {
    int own = 0;
    for (int j = 0; j < kRun; ++j) own += keys[j] >= least && keys[j] <= most ? 1 : 0;
    int total = 0;
    Scan(scan_space).ExclusiveSum(own, before, total);
    __syncthreads();
    return total;
  };

  int32_t threshold = 0;
  int above_before = 0;
  for (int32_t bit = 1 << 30; bit > 0; bit >>= 1) {
    if (count(threshold | bit, INT32_MAX, above_before) >= kept) threshold |= bit;
  }
  const int ties = kept - count(threshold + 1, INT32_MAX, above_before);
  int ties_before = 0;
  count(threshold, threshold, ties_before);

  int position = above_before + ops::Min(ties_before, ties);
  for (int j = 0; j < kRun; ++j) {
    if (keys[j] > threshold || (keys[j] == threshold && ties_before++ < ties)) {
      indices[position++] = first + j;
    }
  }
  __syncthreads();
  if (threadIdx.x != 0) return;
  op.format.Pack(values, block.size, indices, ops::BlockSeed(op.seed, blockIdx.x),
                 op.bytes + block.byte_offset);
}

__global__ void EncodeCasq(const ops::EncodeAs<ops::CasqFormat> op) {
  __shared__ ops::CasqFormat::Scratch scratch;
  const ops::Block block = ops::BlockAt(op.format, op.n, blockIdx.x);
  op.format.EncodeWith<Lanes>(op.values + block.first, block.size,
                              ops::BlockSeed(op.seed, blockIdx.x), scratch,
                              op.bytes + block.byte_offset);
}

__global__ void DecodeCasq(const ops::DecodeAddAs<ops::CasqFormat> op) {
  __shared__ ops::CasqFormat::Scratch scratch;
  const ops::Block block = ops::BlockAt(op.format, op.n, blockIdx.x);
  op.format.DecodeAddWith<Lanes>(op.bytes + block.byte_offset, block.size, op.scale, scratch,
                                 op.out + block.first);
}

unsigned BlocksFor(int64_t items, int each) {
  return static_cast<unsigned>(ops::Min<int64_t>(ops::DivideUp<int64_t>(items, each), 1 << 20));
}

struct Launcher {
  template <typename Op>
  void Threads(const Op& op) const {
    const int64_t items = Items(op);
    // Few items are heavy ones, which small blocks spread over more multiprocessors.
    const int threads = items < 16384 ? 32 : kThreads;
    if (items > 0) ApplyItems<<<BlocksFor(items, threads), threads, 0, stream>>>(op, items);
  }

  template <typename Op>
  void Warps(const Op& op) const {
    const int64_t items = Items(op);
    if (items > 0)
      ApplyInWarps<<<BlocksFor(items, kThreads / ops::kLanes), kThreads, 0, stream>>>(op, items);
  }

  template <typename Op>
  void operator()(const Op& op) const {
    Spread(op, *this);
  }

  void operator()(const ops::EncodeAs<ops::CasqFormat>& op) const {
    if (op.n > 0) EncodeCasq<<<static_cast<unsigned>(Items(op)), ops::kLanes, 0, stream>>>(op);
  }
  void operator()(const ops::DecodeAddAs<ops::CasqFormat>& op) const {
    if (op.n > 0) DecodeCasq<<<static_cast<unsigned>(Items(op)), ops::kLanes, 0, stream>>>(op);
  }

  template <ops::SparseFormat F>
  void operator()(const ops::EncodeAs<F>& op) const {
    if (op.n > 0) EncodeTopK<<<static_cast<unsigned>(Items(op)), kThreads, 0, stream>>>(op);
  }

  cudaStream_t stream;
  float* parts = nullptr;
};

}  // namespace

cudaError_t Launch(const ops::Op& op, cudaStream_t stream, float* parts) {
  ops::VisitOp(op, Launcher{stream, parts});
  return cudaGetLastError();
}

cudaError_t Launch(const Narrow& op, cudaStream_t stream) {
  Launcher{stream}.Threads(op);
  return cudaGetLastError();
}

cudaError_t Launch(const Widen& op, cudaStream_t stream) {
  Launcher{stream}.Threads(op);
  return cudaGetLastError();
}

}  // namespace tandem::cuda
