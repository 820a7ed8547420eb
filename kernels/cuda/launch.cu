#include "kernels/cuda/launch.h"

#include "kernels/cuda/ordered_gemm.h"
#include "kernels/cuda/ordered_sums.h"
#include "kernels/cuda/spread.h"
#include "kernels/cuda/top_k.h"
#include "kernels/cuda/warp_lanes.h"

namespace tandem::cuda {

#ifdef __CUDACC__
// Every launch comes here. The emulated GPU has its own version.
template <typename Argument>
void LaunchKernel(void (*kernel)(Argument), unsigned blocks, unsigned threads, cudaStream_t stream,
                  const Argument& argument) {
  kernel<<<blocks, threads, 0, stream>>>(argument);
}
#endif

TANDEM_OP int64_t Items(const WriteSeed& /*op*/) { return 1; }
TANDEM_OP void Apply(const WriteSeed& op, int64_t /*item*/) {
  *op.out = static_cast<int64_t>(op.mask.SeedOf(op.part) >> 1);
}

TANDEM_OP int64_t Items(const WriteDocumentBias& op) { return op.tokens; }

namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / ops::kLanes;
// The fewest blocks on a multiprocessor, which allows 80 registers. With no bound, ptxas spills to
// fit more.
constexpr int kBlocksAtOnce = 3;

// Sums of columns, which load ahead, need more registers.
template <typename Op>
__global__ void __launch_bounds__(kThreads, kBlocksAtOnce - 1) ApplyInThreads(const Op op) {
  const int64_t item = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (item < Items(op)) Apply(op, item);
}

__device__ inline int64_t WarpIndex() {
  return int64_t{blockIdx.x} * (blockDim.x / ops::kLanes) + threadIdx.x / ops::kLanes;
}

template <typename V, typename Op>
__global__ void __launch_bounds__(kThreads, kBlocksAtOnce) ApplyInWarps(const Op op) {
  if (WarpIndex() < Items(op)) ops::Apply<WarpLanes<V>>(op, WarpIndex());
}

template <typename V>
__global__ void __launch_bounds__(kThreads, kBlocksAtOnce)
    WriteBiasRows(const WriteDocumentBias op) {
  const int64_t token = WarpIndex();
  if (token >= op.tokens) return;
  const int first_seen = static_cast<int>(token % op.length) - op.positions[token];
  ops::ForRow<WarpLanes<V>>(op.length, [&](int key) {
    ops::Write(op.bias + token * op.length + key, ops::Generate<V>([&](int j) {
                 return key + j < first_seen ? WriteDocumentBias::kHidden : 0.0F;
               }));
  });
}

template <typename Op>
__global__ void __launch_bounds__(kThreads, kBlocksAtOnce)
    AddByIds(const EmbedBackwardByIds<Op> by) {
  if (WarpIndex() < Items(by)) AddGradientsOfIds(by.op, WarpIndex());
}

template <typename Sums>
__global__ void __launch_bounds__(kThreads, kBlocksAtOnce - 1) SumInOrder(const Sums sums) {
  static_assert(kWarps == TermTile::kWarps);
  __shared__ TermTile tile;
  SumColumnsOfBlock(sums, tile);
}

// The codecs' kernels have a warp for each block of their format, and top-k a whole thread block.
template <typename F>
__global__ void __launch_bounds__(kThreads, kBlocksAtOnce) EncodeBlocks(const ops::EncodeAs<F> op) {
  const int64_t index = ops::SparseFormat<F> ? blockIdx.x : WarpIndex();
  if (index >= Items(op)) return;
  const ops::Block block = ops::BlockAt(op.format, op.n, index);
  float* values = op.values + block.first;
  uint8_t* out = op.bytes + block.byte_offset;
  if constexpr (ops::SparseFormat<F>) {
    __shared__ Selection selection;
    SelectTopK(values, block.size, op.format.Kept(block.size), selection);
    if (threadIdx.x < ops::kLanes)
      Pack(op.format, values, block.size, selection.indices, op.BlockSeed(index), out);
  } else if constexpr (std::is_same_v<F, ops::CasqFormat>) {
    __shared__ ops::CasqFormat::Scratch scratch[kWarps];
    op.format.template EncodeWith<Warp>(values, block.size, op.BlockSeed(index),
                                        scratch[threadIdx.x / ops::kLanes], out);
  } else {
    op.format.template Encode<Warp>(values, block.size, op.BlockSeed(index), out);
  }
}

template <typename F>
__global__ void __launch_bounds__(kThreads, kBlocksAtOnce)
    DecodeBlocks(const ops::DecodeAddAs<F> op) {
  if (WarpIndex() >= Items(op)) return;
  const ops::Block block = ops::BlockAt(op.format, op.n, WarpIndex());
  const uint8_t* in = op.bytes + block.byte_offset;
  float* out = op.out + block.first;
  if constexpr (ops::SparseFormat<F>) {
    DecodeAdd(op.format, in, block.size, op.scale, out);
  } else if constexpr (std::is_same_v<F, ops::CasqFormat>) {
    __shared__ ops::CasqFormat::Scratch scratch[kWarps];
    op.format.template DecodeAddWith<Warp>(in, block.size, op.scale,
                                           scratch[threadIdx.x / ops::kLanes], out);
  } else {
    op.format.template DecodeAdd<Warp>(in, block.size, op.scale, out);
  }
}

__global__ void __launch_bounds__(kThreads, kBlocksAtOnce - 1)
    MultiplyTiles(const OrderedGemmByTiles by) {
  static_assert(kThreads == OrderedGemmByTiles::kSide * OrderedGemmByTiles::kSide);
  __shared__ OrderedGemmByTiles::Slab left;
  __shared__ OrderedGemmByTiles::Slab right;
  MultiplyTile(by.op, left, right);
}

// Chooses the kernel and the grid for a specialised op.
class Launcher {
 public:
  explicit Launcher(cudaStream_t stream, float* partial_sums = nullptr)
      : stream_(stream), partial_sums_(partial_sums) {}

  template <typename Op>
  void operator()(const Op& op) const {
    if constexpr (ops::RunsInLanes<Op>) {
      WithWidestValue(op, [&]<typename V>(V) { Grid(ApplyInWarps<V, Op>, op, kWarps, kThreads); });
    } else if constexpr (ops::SumsColumns<Op>) {
      SumColumns(op);
    } else if constexpr (ops::SumsGroups<Op>) {
      const ops::GroupSums& out = op.groups;
      SumInGroups(op, {out.rows, out.channels, out.sums, out.sums + out.channels},
                  ops::GroupSums::kRows);
    } else if constexpr (std::is_base_of_v<ops::EmbedBackward, Op>) {
      Grid(AddByIds<Op>, EmbedBackwardByIds<Op>{op}, kWarps, kThreads);
    } else if constexpr (!ops::UsesLibrary<Op>) {
      Threads(op);
    }
  }

  void operator()(const ops::Transpose& op) const { Threads(TransposeByValue{op}); }
  void operator()(const ops::SumSquares& op) const { InOrder(SquareSums{op}); }
  void operator()(const WriteDocumentBias& op) const {
    WithWidestValue(op, [&]<typename V>(V) { Grid(WriteBiasRows<V>, op, kWarps, kThreads); });
  }
  void operator()(const ops::OrderedGemm& op) const {
    Grid(MultiplyTiles, OrderedGemmByTiles{op}, 1, kThreads);
  }

  template <typename F>
    requires(F::kBlock > 1)
  void operator()(const ops::EncodeAs<F>& op) const {
    static_assert(kThreads == kSelectThreads);
    Grid(EncodeBlocks<F>, op, ops::SparseFormat<F> ? 1 : kWarps, kThreads);
  }
  template <typename F>
    requires(F::kBlock > 1)
  void operator()(const ops::DecodeAddAs<F>& op) const {
    Grid(DecodeBlocks<F>, op, kWarps, kThreads);
  }

 private:
  template <typename Op>
  void Grid(void (*kernel)(Op), const Op& op, int64_t items_in_block, int threads) const {
    const auto blocks = static_cast<unsigned>(ops::DivideUp(Items(op), items_in_block));
    if (blocks > 0) LaunchKernel(kernel, blocks, threads, stream_, op);
  }

  template <typename Op>
  void Threads(const Op& op) const {
    // Few items are heavy ones, which small blocks spread over more multiprocessors.
    const int threads = Items(op) < 16384 ? ops::kLanes : kThreads;
    Grid(ApplyInThreads<Op>, op, threads, threads);
  }

  template <typename Sums>
  void InOrder(const Sums& sums) const {
    Grid(SumInOrder<Sums>, sums, ops::kLanes, kThreads);
  }

  template <typename Op, typename Use>
  static void WithWidestValue(const Op& op, Use&& use) {
    if constexpr (requires { op.Vectorizes(); }) {
      if (op.Vectorizes()) return use(ops::Floats{});
    }
    use(0.0F);
  }

  template <typename Op>
  void SumInGroups(const Op& op, const ops::ColumnSums& out, int64_t group_rows) const {
    WithWidestValue(op, [&]<typename V>(V) {
      Threads(SumGroups<Op, V>{op, out, group_rows, Op::kSums * out.columns});
    });
  }

  // Groups of rows are summed side by side, and then added up in their order.
  template <typename Op>
  void SumColumns(const Op& op) const {
    const ops::ColumnSums out = op.sums();
    const int64_t most =
        ops::Min<int64_t>(ops::Min<int64_t>(out.rows / 32, 1024),
                          kPartialSums / ops::Max<int64_t>(Op::kSums * out.columns, 1));
    if (most < 2) return SumInGroups(op, out, ops::Max<int64_t>(out.rows, 1));
    const int64_t group_rows = ops::DivideUp(out.rows, most);
    SumInGroups(op, {out.rows, out.columns, partial_sums_, partial_sums_ + out.columns},
                group_rows);
    InOrder(AddGroups{partial_sums_, ops::DivideUp(out.rows, group_rows), Op::kSums, out});
  }

  cudaStream_t stream_;
  float* partial_sums_;
};

}  // namespace

void Launch(const ops::Op& op, cudaStream_t stream, float* partial_sums) {
  ops::VisitOp(op, Launcher(stream, partial_sums));
}

void Launch(const ops::CopyHeads& op, cudaStream_t stream) { Specialize(op, Launcher(stream)); }
void Launch(const ops::BlockSoftmax& op, cudaStream_t stream) { Launcher{stream}(op); }
void Launch(const ops::BlockSoftmaxBackward& op, cudaStream_t stream) { Launcher{stream}(op); }
void Launch(const WriteSeed& op, cudaStream_t stream) { Launcher{stream}(op); }
void Launch(const WriteDocumentBias& op, cudaStream_t stream) { Launcher{stream}(op); }

}  // namespace tandem::cuda
