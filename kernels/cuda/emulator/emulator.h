// An emulated GPU, for tests: stand-ins for CUDA's runtime, cuBLASLt and cuDNN behind NVIDIA's own
// headers, and the plug-in's kernels compiled for the CPU. It shows logic, never speed.
//
// - Work runs only when the host waits, and then only the work that the wait depends on.
// - Device memory starts as NaNs, ends at a guard page, and faults when the host touches it.
// - A kernel's threads run one at a time, each as far ahead of the others as its barriers allow.
// - A call that breaks a rule of CUDA's ends the process with a message.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <vector>

namespace tandem::emulator {

// Each starts from the variable TANDEM_EMULATOR_<NAME IN CAPITALS>, if that is set.
struct Settings {
  // Runs blocks, warps and lanes from the last to the first.
  int64_t reverse = 0;
  int64_t memory_mb = 16384;
  // As cudaDriverGetVersion gives it.
  int64_t driver = CUDART_VERSION;
  // The allocation of device memory, and the launch, that fails. Both count from 1. A launch fails
  // while it runs, and breaks the GPU for good.
  int64_t fail_allocation = 0;
  int64_t fail_launch = 0;
  // Libraries that are not installed, among "cublasLt" and "cudnn".
  std::string missing;
  // What the libraries have no support for, among "epilogues", "sdpa" and "graphs".
  std::string refuse;
  // Planted faults: the barrier on that line of the kernels' source does nothing, or no stream
  // waits for another.
  int64_t skip_barrier = 0;
  int64_t skip_stream_waits = 0;
  // Counts launches without running them.
  int64_t idle = 0;
  // Prints the counts when the process ends.
  int64_t report = 0;
};

struct Counts {
  // Of kernels, library calls and graphs. A graph is one launch.
  int64_t launches = 0;
  int64_t graph_launches = 0;
  int64_t allocations = 0;
  int64_t pinnings = 0;
  int64_t host_waits = 0;
  std::set<std::string> libraries;
  // The source lines of the barriers that have been met.
  std::set<int> barriers;
  // While idle: the input, the output and the log-sums of each forward pass of fused attention.
  std::vector<std::array<const void*, 3>> attended;
};

// A test may change these while no other thread uses the GPU.
Settings& settings();
Counts& counts();
// Restores both, and mends a broken GPU.
void Reset();

// The rest is for the emulator's own parts.

// Ends the process unless a rule holds.
void Require(bool holds, const char* rule);
bool IsOnDevice(const void* data, size_t bytes);
// Queues work that may touch device memory.
void QueueLaunch(cudaStream_t stream, std::function<void()> work);

}  // namespace tandem::emulator
