#include "kernels/cpu/parallel.h"

#include <algorithm>
#include <atomic>

namespace tandem::cpu {
namespace {

// ThreadSanitizer cannot see into the OpenMP runtime. These atomics show it the fork and the join,
// and the function that only hands out the ranges is hidden from it.
struct Region {
  absl::FunctionRef<void(int64_t, int64_t)> body;
  std::atomic<int> forked{0};
  std::atomic<int> joined{0};
};

[[gnu::noinline]] void RunRange(Region& region, int64_t begin, int64_t end) {
  (void)region.forked.load(std::memory_order_acquire);
  region.body(begin, end);
  region.joined.fetch_add(1, std::memory_order_release);
}

// The team is always `threads` strong, since OpenMP ends and restarts threads when its size
// changes.
[[gnu::no_sanitize("thread")]] void Fork(Region& region, int threads, int64_t parts,
                                         int64_t items) {
#pragma omp parallel for num_threads(threads) schedule(static, 1)
  for (int64_t part = 0; part < parts; ++part) {
    RunRange(region, items * part / parts, items * (part + 1) / parts);
  }
}

}  // namespace

void ParallelFor(int threads, int64_t items, int64_t grain,
                 absl::FunctionRef<void(int64_t, int64_t)> body) {
  const int64_t parts = std::min<int64_t>(threads, items / grain);
  if (parts <= 1) {
    body(0, items);
    return;
  }
  Region region{body};
  region.forked.store(1, std::memory_order_release);
  Fork(region, threads, parts, items);
  (void)region.joined.load(std::memory_order_acquire);
}

}  // namespace tandem::cpu
