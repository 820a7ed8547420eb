// A kernel's threads on the CPU. They are fibers, which give way only at a barrier or at an
// exchange within a warp. The runtime's lock is held while they run.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>
#include <functional>

namespace tandem::emulator {

struct Position {
  uint3 thread;
  uint3 block;
  dim3 block_size;
};

// Of the thread that is running.
extern Position position;

void RunGrid(unsigned blocks, unsigned threads, const std::function<void()>& kernel);

// `line` is that of the call in the kernels' source.
void BlockBarrier(int line);
void WarpBarrier(int line);
// Waits for all lanes of the warp, and returns what each gave.
const std::array<uint64_t, 32>& ExchangeInWarp(uint64_t value);

}  // namespace tandem::emulator
