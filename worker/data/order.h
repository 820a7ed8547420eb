// Seeded orders of examples that take no memory and can be entered anywhere.
#pragma once

#include <cstdint>

namespace tandem {

// The element at `index` of a pseudo-random permutation of [0, size).
int64_t Permute(int64_t index, int64_t size, uint64_t seed);

// The example at `position` of an endless order in which each epoch is a new permutation. It is the
// same for any number of workers, who take turns at its batches.
int64_t ExampleAt(int64_t position, int64_t size, uint64_t seed);

}  // namespace tandem
