// At an owner, finds joiners a worker that has the model. It only keeps lists.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>

namespace tandem {

class SnapshotDonorPicker {
 public:
  // That worker has an open stream, and the model.
  void OnHolder(int rank) {
    joiners_.erase(rank);
    holders_.insert(rank);
  }
  // Its stream has ended, with whatever was on its way.
  void OnGone(int rank) {
    holders_.erase(rank);
    joiners_.erase(rank);
    if (donor_ == rank) donor_.reset();
  }
  void OnRequest(int rank, int64_t version) {
    joiners_.insert(rank);
    version_ = std::max(version_, version);
    donor_.reset();
  }

  // The worker to ask now for a snapshot of at least version(), if one is to be asked.
  std::optional<int> NewDonor() {
    if (joiners_.empty() || holders_.empty() || donor_.has_value()) return std::nullopt;
    return donor_ = *holders_.begin();
  }
  int64_t version() const { return version_; }
  const std::set<int>& joiners() const { return joiners_; }

 private:
  std::set<int> holders_;
  std::set<int> joiners_;
  std::optional<int> donor_;
  int64_t version_ = 0;
};

}  // namespace tandem
