// Splits a loop between OpenMP's threads, the same ones that oneDNN computes on.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"

namespace tandem::cpu {

// Calls body(begin, end) on disjoint ranges that cover [0, items), each of at least `grain` items
// if there is more than one.
void ParallelFor(int threads, int64_t items, int64_t grain,
                 absl::FunctionRef<void(int64_t, int64_t)> body);

}  // namespace tandem::cpu
