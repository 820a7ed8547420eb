// Attention for one block of queries at a time, out of matrix products and a few row ops. The
// weights of a block are computed again in the backward pass, and the keys after it are skipped.
// The CPU runs this for one unit in each thread, and a GPU for many units at once.
#pragma once

#include "kernels/ops/attention.h"
#include "kernels/ops/lanes.h"

namespace tandem::ops {

// One fp32 matrix for each unit.
struct Matrices {
  float* data;
  // From one matrix to the next, and from one stored row to the next.
  int64_t stride;
  int row_stride;
  bool transposed = false;

  Matrices FromRow(int row) const { return {data + int64_t{row} * row_stride, stride, row_stride}; }
  Matrices Transposed() const { return {data, stride, row_stride, !transposed}; }
};

// c[m, n] = a[m, k] * b[k, n] for each of `count` units. `c` is not transposed.
struct BatchedGemm {
  int count;
  int m;
  int n;
  int k;
  Matrices a;
  Matrices b;
  Matrices c;
  // Adds to `c`.
  bool accumulate = false;
};

// Consecutive units of an attention op.
struct UnitRange {
  AttentionShape shape;
  int64_t first;
  int count;
};

// One head for each unit, within the rows of a tensor.
struct Heads {
  // At the column of a sequence's first unit.
  Tensor tensor;
  int row_width;
  // The columns from one unit's head to the next one's.
  int head_stride;

  TANDEM_OP int64_t OffsetOf(const AttentionShape& s, int unit, int position) const {
    return (int64_t{unit / s.kv_heads} * s.length + position) * row_width +
           unit % s.kv_heads * head_stride;
  }
};

// Copies those heads to or from a matrix[length, head_size] for each unit.
struct CopyHeads {
  UnitRange units;
  Heads heads;
  Matrices matrices;
  bool to_tensor;

  DType type() const { return heads.tensor.type; }

  template <typename Lanes, typename T>
  TANDEM_OP void CopyRow(T* head, float* row) const {
    const int size = units.shape.head_size;
    if (to_tensor) {
      ForRow<Lanes>(size, [&](int d) TANDEM_INLINE_LAMBDA { Write(head + d, row[d]); });
    } else {
      ForRow<Lanes>(size, [&](int d) TANDEM_INLINE_LAMBDA { row[d] = Widen(head[d]); });
    }
  }
};

TANDEM_OP int64_t Items(const CopyHeads& op) {
  return int64_t{op.units.count} * op.units.shape.length;
}
template <typename Lanes = SerialLanes, typename T>
TANDEM_OP void Apply(const Typed<CopyHeads, T>& op, int64_t item) {
  const AttentionShape& s = op.units.shape;
  // One call has far fewer than 2^31 rows, and 32-bit division is faster.
  const int matrix = static_cast<int>(item) / s.length;
  const int position = static_cast<int>(item) % s.length;
  T* head = op.Of(op.heads.tensor) +
            op.heads.OffsetOf(s, static_cast<int>(op.units.first + matrix), position);
  float* row = op.matrices.data + matrix * op.matrices.stride + position * op.matrices.row_stride;
  op.template CopyRow<Lanes>(head, row);
}

// The scores of the queries from `begin` to `end`, of one head of each unit, with the keys before
// `end`. An item is a query.
struct ScoreBlock {
  UnitRange units;
  int member;
  int begin;
  int end;
  Matrices scores;
  float* log_sums;
  DropoutMask dropout;
  const int32_t* positions;

  struct Row {
    // In the matrices, and in `log_sums`.
    int64_t offset;
    int64_t query;
    // The keys that the query sees, and their end rounded up to whole vectors, which with a mask
    // are faster than a ragged end.
    int first;
    int end;
    int span;

    TANDEM_OP bool Sees(int key) const {
      return static_cast<unsigned>(key - first) < static_cast<unsigned>(end - first);
    }
  };

  TANDEM_OP int64_t Queries() const { return int64_t{units.count} * (end - begin); }
  TANDEM_OP Row RowOf(int64_t item) const {
    const int matrix = static_cast<int>(item) / (end - begin);
    const int row = static_cast<int>(item) % (end - begin);
    return {matrix * scores.stride + int64_t{row} * scores.row_stride,
            units.shape.QueryOf(units.first + matrix, member, begin + row),
            units.shape.FirstSeen(positions, units.first + matrix, begin + row), begin + row + 1,
            Min(DivideUp(begin + row + 1, 16) * 16, end)};
  }

  // Sets values[j] = weight(j) for the keys that the query sees, and 0 for the rest.
  template <typename Lanes, typename Weight>
  TANDEM_OP void Fill(const Row& row, float* values, Weight&& weight) const {
    const int span = row.span;
    ForRow<Lanes>(span, [&](int j) TANDEM_INLINE_LAMBDA {
      values[j] = Masked(weight(j), row.Sees(j) ? 1 : 0);
    });
    ForRow<Lanes>(end - span, [&](int j) TANDEM_INLINE_LAMBDA { values[span + j] = 0; });
    Lanes::Meet();
  }

  template <typename Lanes>
  TANDEM_OP void Drop(const Row& row, float* values) const {
    if (dropout.rate == 0) return;
    const uint64_t seed = dropout.SeedOf(row.query);
    ForRow<Lanes>(end, [&](int j) TANDEM_INLINE_LAMBDA { values[j] *= dropout.Factor(seed, j); });
  }
};

// Turns the scores into weights, in place.
struct BlockSoftmax {
  ScoreBlock block;
};

TANDEM_OP int64_t Items(const BlockSoftmax& op) { return op.block.Queries(); }
template <typename Lanes = SerialLanes>
TANDEM_OP void Apply(const BlockSoftmax& op, int64_t item) {
  const ScoreBlock& block = op.block;
  const ScoreBlock::Row row = block.RowOf(item);
  const float scale = block.units.shape.Scale();
  float* scores = block.scores.data + row.offset;
  const float largest = Lanes::Largest(row.span, [&](int j) TANDEM_INLINE_LAMBDA {
    const float score = scores[j];
    return row.Sees(j) ? score : -INFINITY;
  });
  block.Fill<Lanes>(row, scores, [&](int j) TANDEM_INLINE_LAMBDA {
    return SoftmaxWeight((scores[j] - largest) * scale);
  });
  const float sum = Lanes::Sum(row.span, [=](int j) { return scores[j]; });
  const float inverse = 1 / sum;
  ForRow<Lanes>(row.span, [&](int j) TANDEM_INLINE_LAMBDA { scores[j] *= inverse; });
  block.Drop<Lanes>(row, scores);
  if (Lanes::First() == 0) block.log_sums[row.query] = largest * scale + logf(sum);
}

// Turns the scores into weights, and the weights' gradient into the scores', both in place.
struct BlockSoftmaxBackward {
  ScoreBlock block;
  // Laid out as the scores are.
  float* gradient;
};

TANDEM_OP int64_t Items(const BlockSoftmaxBackward& op) { return op.block.Queries(); }
template <typename Lanes = SerialLanes>
TANDEM_OP void Apply(const BlockSoftmaxBackward& op, int64_t item) {
  const ScoreBlock& block = op.block;
  const ScoreBlock::Row row = block.RowOf(item);
  const float scale = block.units.shape.Scale();
  const float log_sum = block.log_sums[row.query];
  float* weights = block.scores.data + row.offset;
  float* gradient = op.gradient + row.offset;
  block.Fill<Lanes>(row, weights, [&](int j) TANDEM_INLINE_LAMBDA {
    return SoftmaxWeight(weights[j] * scale - log_sum);
  });
  block.Drop<Lanes>(row, gradient);
  const float mean = Lanes::Sum(row.span, [=](int j) { return gradient[j] * weights[j]; });
  ForRow<Lanes>(block.end, [&](int j) TANDEM_INLINE_LAMBDA {
    gradient[j] = scale * weights[j] * (gradient[j] - mean);
  });
  block.Drop<Lanes>(row, weights);
}

// `Run` is called with BatchedGemm and the three ops above, in the order in which they must run.
template <typename Run>
class BlockwiseAttention {
 public:
  // The floats of scratch space that one unit needs, with blocks of that many queries.
  static int64_t ScratchSize(const AttentionShape& shape, int block) {
    return kHeadMatrices * HeadSize(shape) + 2 * BlockSize(shape, block);
  }

  BlockwiseAttention(UnitRange units, int block, float* scratch, Run run)
      : units_(units), s_(units.shape), block_(block), scratch_(scratch), run_(run) {}

  void operator()(const Attention& op) const {
    const Matrices keys = Load(KeyHeads(op.qkv + s_.KeysAt()), kKeys);
    const Matrices values = Load(KeyHeads(op.qkv + s_.ValuesAt()), kValues);
    for (int member = 0; member < s_.Group(); ++member) {
      const Matrices queries = Load(QueryHeads(op.qkv, s_.InputWidth(), member), kQueries);
      const Heads y = QueryHeads(op.y, s_.OutputWidth(), member);
      for (int begin = 0; begin < s_.length; begin += block_) {
        const ScoreBlock block = BlockAt(op, member, begin);
        IntoScores(block, queries, keys, block.scores);
        run_(BlockSoftmax{block});
        IntoQueries(block, block.scores, values, Place(y, kOutput));
      }
      Store(y, kOutput);
    }
  }

  void operator()(const AttentionBackward& op) const {
    const ConstTensor qkv = op.forward.qkv;
    const Matrices keys = Load(KeyHeads(qkv + s_.KeysAt()), kKeys);
    const Matrices values = Load(KeyHeads(qkv + s_.ValuesAt()), kValues);
    const Heads dkeys = KeyHeads(op.dqkv + s_.KeysAt());
    const Heads dvalues = KeyHeads(op.dqkv + s_.ValuesAt());
    const Matrices dscores = Scores(1);
    const int last_block = (s_.length - 1) / block_ * block_;
    for (int member = 0; member < s_.Group(); ++member) {
      const Matrices queries = Load(QueryHeads(qkv, s_.InputWidth(), member), kQueries);
      const Matrices dy = Load(QueryHeads(op.dy, s_.OutputWidth(), member), kOutput);
      const Heads dqueries = QueryHeads(op.dqkv, s_.InputWidth(), member);
      // The last block sees all keys, so it goes first and writes all of their gradients.
      for (int begin = last_block; begin >= 0; begin -= block_) {
        const bool accumulate = member > 0 || begin < last_block;
        const ScoreBlock block = BlockAt(op.forward, member, begin);
        IntoScores(block, queries, keys, block.scores);
        IntoScores(block, dy, values, dscores);
        run_(BlockSoftmaxBackward{block, dscores.data});
        IntoQueries(block, dscores, keys, Place(dqueries, kQueryGradient));
        IntoKeys(block, dscores, queries, Place(dkeys, kKeyGradient), accumulate);
        IntoKeys(block, block.scores, dy, Place(dvalues, kValueGradient), accumulate);
      }
      Store(dqueries, kQueryGradient);
    }
    Store(dkeys, kKeyGradient);
    Store(dvalues, kValueGradient);
  }

 private:
  enum HeadMatrix : uint8_t {
    kQueries,
    kKeys,
    kValues,
    // Or its gradient.
    kOutput,
    kQueryGradient,
    kKeyGradient,
    kValueGradient,
    kHeadMatrices
  };

  // Rows are padded, so that every matrix is aligned for vectors.
  static int Padded(int width) { return DivideUp(width, 4) * 4; }
  // With a power of two, a column of scores would fall into one set of a CPU's cache.
  static int ScoreStride(const AttentionShape& s) { return Padded(s.length) + 16; }
  static int64_t HeadSize(const AttentionShape& s) {
    return int64_t{s.length} * Padded(s.head_size);
  }
  static int64_t BlockSize(const AttentionShape& s, int block) {
    return int64_t{Min(block, s.length)} * ScoreStride(s);
  }

  Matrices Head(int index) const {
    return {scratch_ + index * HeadSize(s_), ScratchSize(s_, block_), Padded(s_.head_size)};
  }
  Matrices Scores(int index) const {
    return {Head(kHeadMatrices).data + index * BlockSize(s_, block_), ScratchSize(s_, block_),
            ScoreStride(s_)};
  }

  // An input is only ever read through these.
  Heads QueryHeads(ConstTensor tensor, int row_width, int member) const {
    return {Tensor(const_cast<void*>(tensor.data), tensor.type) + member * s_.head_size, row_width,
            s_.Group() * s_.head_size};
  }
  Heads KeyHeads(ConstTensor tensor) const {
    return {QueryHeads(tensor, 0, 0).tensor, s_.InputWidth(), s_.head_size};
  }

  // The products work on a lone unit in fp32 where it lies, and otherwise on a copy.
  bool NeedsCopy(const Heads& heads) const {
    return units_.count > 1 || heads.tensor.type != DType::kFp32;
  }
  Matrices Place(const Heads& heads, HeadMatrix copy) const {
    if (NeedsCopy(heads)) return Head(copy);
    return {heads.tensor.As<float>() + heads.OffsetOf(s_, static_cast<int>(units_.first), 0), 0,
            heads.row_width};
  }
  Matrices Load(const Heads& heads, HeadMatrix copy) const {
    if (NeedsCopy(heads)) Specialize(CopyHeads{units_, heads, Head(copy), false}, run_);
    return Place(heads, copy);
  }
  void Store(const Heads& heads, HeadMatrix copy) const {
    if (NeedsCopy(heads)) Specialize(CopyHeads{units_, heads, Head(copy), true}, run_);
  }

  ScoreBlock BlockAt(const Attention& op, int member, int begin) const {
    return {units_,    member,      begin,      Min(begin + block_, s_.length),
            Scores(0), op.log_sums, op.dropout, op.positions};
  }

  // The three shapes of product. `queries` and `keys` are matrices with a row for each of those.
  void IntoScores(const ScoreBlock& b, Matrices queries, Matrices keys, Matrices scores) const {
    run_(BatchedGemm{units_.count, b.end - b.begin, b.end, s_.head_size, queries.FromRow(b.begin),
                     keys.Transposed(), scores});
  }
  void IntoQueries(const ScoreBlock& b, Matrices scores, Matrices keys, Matrices queries) const {
    run_(BatchedGemm{units_.count, b.end - b.begin, s_.head_size, b.end, scores, keys,
                     queries.FromRow(b.begin)});
  }
  void IntoKeys(const ScoreBlock& b, Matrices scores, Matrices queries, Matrices keys,
                bool accumulate) const {
    run_(BatchedGemm{units_.count, b.end, s_.head_size, b.end - b.begin, scores.Transposed(),
                     queries.FromRow(b.begin), keys, accumulate});
  }

  UnitRange units_;
  AttentionShape s_;
  int block_;
  float* scratch_;
  Run run_;
};

}  // namespace tandem::ops
