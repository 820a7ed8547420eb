// OrderedGemm on the CPU.
#pragma once

#include "kernels/ops/ordered_gemm.h"

namespace tandem::cpu {

void RunOrderedGemm(const ops::OrderedGemm& op, int threads);

}  // namespace tandem::cpu
