// A shard's end of the streams on which other shards keep its backups up to date. A peer is the
// sender's index among the plan's owners. Not thread-safe.
#pragma once

#include <cstdint>
#include <map>

#include "common/aggregate/frame_handler.h"
#include "common/base/status.h"
#include "server/shard/table/held_ranges.h"

namespace tandem {

class BackupReceiver final : public FrameHandler {
 public:
  // All three outlive it. `plan` is always the present one, and has this shard at `index`.
  BackupReceiver(HeldRanges* ranges, const Plan* plan, const int* index)
      : ranges_(ranges), plan_(plan), index_(index) {}

  absl::StatusOr<OutgoingFrames> Connect(const Open& open) override {
    if (open.owner() != plan_->owners(*index_).name())
      return Invalid("this address leads to shard ", plan_->owners(*index_).name());
    if (open.generation() != plan_->generation())
      return absl::UnavailableError("it follows another plan of that job");
    if (open.from_relay() || open.rank() < 0 || open.rank() >= plan_->owners_size() ||
        plan_->owners(open.rank()).incarnation() != open.incarnation())
      return Invalid("the job is not expecting that shard");
    OutgoingFrames out;
    Post(out, {open.rank()}).mutable_opened();
    return out;
  }

  OutgoingFrames Disconnect(int /*peer*/) override { return {}; }

  absl::StatusOr<OutgoingFrames> Receive(int peer, WorkerFrame frame, double /*now*/) override {
    if (!frame.has_backup()) return Invalid("it is not a frame for a backup");
    const uint64_t primary = plan_->owners(peer).ticket();
    int64_t& taken = taken_.try_emplace(primary, -1).first->second;
    if (frame.backup().number() > taken) {
      taken = frame.backup().number();
      for (BackupFrame::Entry& entry : *frame.mutable_backup()->mutable_entries())
        RETURN_IF_ERROR(ranges_->TakeEntry(primary, std::move(entry)));
    }
    OutgoingFrames out;
    Post(out, {peer}).set_receipt(taken + 1);
    return out;
  }

  bool IsAhead(int /*peer*/) const override { return false; }

 private:
  HeldRanges* const ranges_;
  const Plan* const plan_;
  const int* const index_;
  // By the sender's ticket: the number of its last frame.
  std::map<uint64_t, int64_t> taken_;
};

}  // namespace tandem
