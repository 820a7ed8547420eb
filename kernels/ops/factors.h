// The ops of a factorization machine on a batch's rows of an embedding table. A row is a weight and
// then a vector of factors.
#pragma once

#include "kernels/ops/linear.h"
#include "kernels/ops/portable.h"

namespace tandem::ops {

// x.indices name rows of table[x.columns, 1 + factors], and x.values multiply them.
struct Lookups {
  SparseRows x;
  const float* table;
  int factors;
};

TANDEM_OP const float* RowOf(const Lookups& in, int64_t entry) {
  return in.table + int64_t{in.x.indices[entry]} * (1 + in.factors);
}

// y = *bias + the entries' weights + the dot products of all pairs of their vectors, + `extra` if
// that is given. sums[x.rows, factors] gets each example's sum of vectors.
struct Interact {
  Lookups in;
  const float* bias;
  const float* extra;
  float* sums;
  float* y;
};

TANDEM_OP int64_t Items(const Interact& op) { return op.in.x.rows; }
TANDEM_OP void Apply(const Interact& op, int64_t example) {
  const int factors = op.in.factors;
  float* __restrict sums = op.sums + example * factors;
  for (int k = 0; k < factors; ++k) sums[k] = 0;
  float y = *op.bias + (op.extra == nullptr ? 0.0F : op.extra[example]);
  // Each vector meets the sum of those before it, which cancels nothing.
  for (int e = op.in.x.offsets[example]; e < op.in.x.offsets[example + 1]; ++e) {
    const float* row = RowOf(op.in, e);
    const float value = op.in.x.values[e];
    y += value * (row[0] + LaneSum(factors, [=](int k) { return row[1 + k] * sums[k]; }));
    for (int k = 0; k < factors; ++k) sums[k] += value * row[1 + k];
  }
  op.y[example] = y;
}

// vectors[entries, factors] = each entry's vector times its value.
struct GatherFactors {
  Lookups in;
  int64_t entries;
  float* vectors;
};

TANDEM_OP int64_t Items(const GatherFactors& op) { return op.entries; }
TANDEM_OP void Apply(const GatherFactors& op, int64_t entry) {
  const float* row = RowOf(op.in, entry);
  float* __restrict out = op.vectors + entry * op.in.factors;
  for (int k = 0; k < op.in.factors; ++k) out[k] = op.in.x.values[entry] * row[1 + k];
}

// The transpose of a batch's indices: row r is used by the entries at places starts[r] to
// starts[r + 1], each with its example.
struct Uses {
  const int32_t* starts;
  const int32_t* entries;
  const int32_t* examples;
};

// dtable = the gradient through Interact, and through GatherFactors if `dvectors` is given, plus
// `decay` times the row for each use. An item is a row, so no two write one place.
struct InteractBackward {
  Lookups in;
  Uses uses;
  const float* sums;
  const float* dy;
  const float* dvectors;
  float decay;
  float* dtable;
};

TANDEM_OP int64_t Items(const InteractBackward& op) { return op.in.x.columns; }
TANDEM_OP void Apply(const InteractBackward& op, int64_t r) {
  const int factors = op.in.factors;
  const float* row = op.in.table + r * (1 + factors);
  float* __restrict out = op.dtable + r * (1 + factors);
  const int first = op.uses.starts[r];
  const int end = op.uses.starts[r + 1];
  for (int k = 0; k <= factors; ++k) out[k] = op.decay * static_cast<float>(end - first) * row[k];
  for (int use = first; use < end; ++use) {
    const int64_t entry = op.uses.entries[use];
    const int64_t example = op.uses.examples[use];
    const float value = op.in.x.values[entry];
    const float slope = value * op.dy[example];
    const float* sums = op.sums + example * factors;
    out[0] += slope;
    for (int k = 0; k < factors; ++k) out[1 + k] += slope * (sums[k] - value * row[1 + k]);
    if (op.dvectors == nullptr) continue;
    for (int k = 0; k < factors; ++k) out[1 + k] += value * op.dvectors[entry * factors + k];
  }
}

}  // namespace tandem::ops
