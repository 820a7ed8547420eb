// How each op is spread over a GPU. An op's own items suit a CPU, whose loops run along memory; a
// GPU wants neighbouring threads on neighbouring values. This names nothing of CUDA's, so it is
// tested on the CPU.
#pragma once

#include <type_traits>

#include "kernels/ops/ops.h"

namespace tandem::cuda {

// The bias and activation of an op whose product a library has already left in `out`.
template <typename Op>
struct EpilogueOf {
  Op op;
  float* out;
};

template <typename Op>
TANDEM_OP int64_t Items(const EpilogueOf<Op>& epilogue) {
  return ops::Items(epilogue.op);
}
template <typename Op>
TANDEM_OP void Apply(const EpilogueOf<Op>& epilogue, int64_t i) {
  epilogue.out[i] = ops::Epilogue(epilogue.op, i, epilogue.out[i]);
}

// To the nearest bf16, and back.
struct Narrow {
  const float* x;
  uint16_t* y;
  int64_t n;
};

TANDEM_OP int64_t Items(const Narrow& op) { return op.n; }
TANDEM_OP void Apply(const Narrow& op, int64_t i) {
  const float x = op.x[i];
  op.y[i] = ops::IsFinite(x) ? ops::ToBf16(x) : static_cast<uint16_t>(ops::BitsOf(x) >> 16);
}

struct Widen {
  const uint16_t* x;
  float* y;
  int64_t n;
};

TANDEM_OP int64_t Items(const Widen& op) { return op.n; }
TANDEM_OP void Apply(const Widen& op, int64_t i) { op.y[i] = ops::FromBf16(op.x[i]); }

// The same op, with an item for each value that it writes.
template <typename Op>
struct ByValue {
  Op op;
};

TANDEM_OP int64_t Items(const ByValue<ops::Transpose>& by) {
  return ops::Items(by.op) * by.op.rows;
}
TANDEM_OP void Apply(const ByValue<ops::Transpose>& by, int64_t i) {
  const ops::Transpose& op = by.op;
  const int64_t line = i / op.rows;
  op.y[i] = op.x[(line / op.columns * op.rows + i % op.rows) * op.columns + line % op.columns];
}

TANDEM_OP int64_t Items(const ByValue<ops::ChannelSums>& by) {
  return ops::Items(by.op) * by.op.out.channels;
}
TANDEM_OP void Apply(const ByValue<ops::ChannelSums>& by, int64_t i) {
  const ops::GroupSums& out = by.op.out;
  const int64_t group = i / out.channels;
  const int64_t c = i % out.channels;
  const int64_t end = ops::Min((group + 1) * ops::GroupSums::kRows, out.rows);
  float first = 0;
  float second = 0;
  for (int64_t row = group * ops::GroupSums::kRows; row < end; ++row)
    by.op.Add(row * out.channels + c, c, first, second);
  out.sums[2 * group * out.channels + c] = first;
  out.sums[(2 * group + 1) * out.channels + c] = second;
}

// An item is one column of the ids with one remainder, so the sums need no atomics and keep their
// order.
struct EmbedBackwardByIds {
  static constexpr int kRemainders = 64;

  ops::EmbedBackward op;
};

TANDEM_OP int64_t Items(const EmbedBackwardByIds& by) {
  return int64_t{EmbedBackwardByIds::kRemainders} * by.op.width;
}
TANDEM_OP void Apply(const EmbedBackwardByIds& by, int64_t i) {
  const ops::EmbedBackward& op = by.op;
  const int64_t c = i % op.width;
  const int64_t remainder = i / op.width;
  for (int64_t token = 0; token < op.tokens; ++token) {
    const int32_t id = op.ids[token];
    if (id % EmbedBackwardByIds::kRemainders == remainder)
      op.dtable[int64_t{id} * op.width + c] += op.dy[token * op.width + c];
  }
}

// parts[groups, columns]: part g is the sum of the rows g, g + groups, and so on.
struct SumRowGroups {
  ops::SumRows op;
  int64_t groups;
  float* parts;
};

TANDEM_OP int64_t Items(const SumRowGroups& by) { return by.groups * by.op.columns; }
TANDEM_OP void Apply(const SumRowGroups& by, int64_t i) {
  float sum = 0;
  for (int64_t at = i; at < by.op.rows * by.op.columns; at += Items(by)) sum += by.op.values[at];
  by.parts[i] = sum;
}

// The floats that a grid keeps for such parts.
inline constexpr int64_t kParts = 1 << 18;

template <typename Op>
concept RunsInLanes = requires(const Op op) { ops::Apply<ops::SerialLanes>(op, 0); };

// A grid has Threads(op) and Warps(op), which give each item a thread or a warp, and `parts`. Of a
// product or a convolution, only what follows the library's work is spread.
template <typename Op, typename Grid>
void Spread(const Op& op, const Grid& grid) {
  if constexpr (RunsInLanes<Op>) {
    grid.Warps(op);
  } else if constexpr (std::is_same_v<Op, ops::Gemm>) {
    if (op.bias != nullptr || op.relu) grid.Threads(EpilogueOf<Op>{op, op.c});
  } else if constexpr (std::is_same_v<Op, ops::Convolve>) {
    if (op.bias != nullptr || op.relu) grid.Threads(EpilogueOf<Op>{op, op.y});
  } else if constexpr (std::is_same_v<Op, ops::Transpose> || std::is_same_v<Op, ops::ChannelSums>) {
    grid.Threads(ByValue<Op>{op});
  } else if constexpr (std::is_same_v<Op, ops::EmbedBackward>) {
    grid.Threads(EmbedBackwardByIds{op});
  } else if constexpr (std::is_same_v<Op, ops::SumRows>) {
    const int64_t groups = ops::Min(static_cast<int64_t>(std::sqrt(op.rows)),
                                    kParts / ops::Max<int64_t>(op.columns, 1));
    if (groups < 8) return grid.Threads(op);
    grid.Threads(SumRowGroups{op, groups, grid.parts});
    grid.Threads(ops::SumRows{grid.parts, groups, op.columns, op.sums});
  } else if constexpr (!ops::IsProduct<Op>) {
    grid.Threads(op);
  }
}

}  // namespace tandem::cuda
