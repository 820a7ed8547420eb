// The right to lead a store's cluster, which one coordinator has at a time. Each takes the next
// epoch by creating epochs/N, which only one can. Thread-safe.
//
// A folder is also locked, so its next leader need not wait. In any other store the leader rewrites
// its blob every second and then looks for the next, which is good for 4 s. The next waits until
// the blob has not changed for 5 s. Only each host's own clock is read.
//
// A renewal that is late is not retried or waited for: further ones start beside it. Each writes
// other bytes, once, so a write that arrives late cannot make a renewed lease look unchanged.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "common/base/background_task.h"
#include "common/store/store.h"
#include "proto/record.pb.h"

namespace tandem {

class Leadership {
 public:
  // A renewal that takes this long is of no use.
  static constexpr double kGoodSeconds = 4;

  // `renewals` is the same store, opened so that it sends each request once, or null if the store
  // is a locked folder. With `renewals` the call blocks for as long as another leads, or until the
  // process is asked to stop, which is a Cancelled error.
  static absl::StatusOr<std::unique_ptr<Leadership>> Acquire(Store& store,
                                                             std::unique_ptr<Store> renewals);

  uint64_t cluster() const { return cluster_; }
  uint64_t epoch() const { return epoch_; }
  // Unavailable unless no other coordinator can be leading now.
  absl::Status Check() const;
  // Another has taken over. This one then requests that the process stop.
  bool replaced() const { return replaced_; }
  void StepDown();

 private:
  Leadership(std::unique_ptr<Store> renewals, uint64_t cluster, uint64_t epoch)
      : renewals_(std::move(renewals)), cluster_(cluster), epoch_(epoch) {}
  void KeepRenewing(const Cancelled& cancelled);
  void Renew();

  const std::unique_ptr<Store> renewals_;
  const uint64_t cluster_;
  const uint64_t epoch_;
  std::atomic<uint64_t> beat_ = 0;
  std::atomic<double> good_until_ = 0;
  std::atomic<bool> replaced_ = false;
  BackgroundTask renewal_;
};

}  // namespace tandem
