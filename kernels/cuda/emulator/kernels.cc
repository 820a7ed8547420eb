// The plug-in's kernels, compiled as ordinary C++ with the part of CUDA's language that they use.

#include <cstring>

#include "kernels/cuda/emulator/emulator.h"
#include "kernels/cuda/emulator/threads.h"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): these are CUDA's names.
#undef __global__
#undef __device__
#undef __shared__
#undef __launch_bounds__
#define __global__
#define __device__
// One block runs at a time.
#define __shared__ static
#define __launch_bounds__(threads, blocks)

#define threadIdx tandem::emulator::position.thread
#define blockIdx tandem::emulator::position.block
#define blockDim tandem::emulator::position.block_size
#define __syncthreads() tandem::emulator::BlockBarrier(__LINE__)
#define __syncwarp() tandem::emulator::WarpBarrier(__LINE__)

namespace tandem::cuda {

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline void atomicAdd(int* sum, int value) { *sum += value; }

template <typename T>
T __shfl_sync(unsigned mask, T value, int lane) {
  emulator::Require(mask == ~0U, "only whole warps are emulated");
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  std::memcpy(&value, &emulator::ExchangeInWarp(bits)[lane], sizeof(T));
  return value;
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int flipped) {
  return __shfl_sync(mask, value, static_cast<int>(threadIdx.x % 32) ^ flipped);
}

template <typename T>
T __shfl_up_sync(unsigned mask, T value, int distance) {
  const auto lane = static_cast<int>(threadIdx.x % 32);
  return __shfl_sync(mask, value, lane < distance ? lane : lane - distance);
}

inline uint32_t __ballot_sync(unsigned /*mask*/, int bit) {
  uint32_t word = 0;
  int lane = 0;
  for (const uint64_t given : emulator::ExchangeInWarp(bit != 0 ? 1 : 0)) word |= given << lane++;
  return word;
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

template <typename Argument>
void LaunchKernel(void (*kernel)(Argument), unsigned blocks, unsigned threads, cudaStream_t stream,
                  const Argument& argument) {
  emulator::Require(blocks > 0 && blocks < 1U << 31 && threads % 32 == 0 && threads <= 1024,
                    "a grid must have 1 to 2^31 - 1 blocks, of up to 32 whole warps");
  emulator::QueueLaunch(stream,
                        [=] { emulator::RunGrid(blocks, threads, [&] { kernel(argument); }); });
}

}  // namespace tandem::cuda

#include "kernels/cuda/launch.cu"  // NOLINT(bugprone-suspicious-include)
