// Keeps the backups of a primary's ranges up to date. It sends each update on, and between those
// the rows of any backup that is yet to be filled. Frames are kept until they have a receipt. Not
// thread-safe.
//
// A new backup gets every update from its start on. One that comes before the row it belongs to
// leaves a wrong row there, which the row itself then replaces.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "proto/data.pb.h"
#include "server/shard/table/held_ranges.h"

namespace tandem {

class BackupSender {
 public:
  // Queues a frame for the owner with that index, or drops it if that stream is not open.
  using Send = std::function<void(int, WorkerFrame)>;

  // `ranges` outlives it. The backups may lag by that many updates.
  BackupSender(const HeldRanges* ranges, int64_t most_lag, Send send)
      : ranges_(ranges), most_lag_(most_lag), send_(std::move(send)) {}

  // Call it once `ranges` follows that plan.
  void Follow(const Plan& plan);
  // The indices of the owners to which it needs a stream.
  std::vector<int> Receivers() const;
  // Takes `opened` or a receipt.
  absl::Status Receive(int owner, const OwnerFrame& frame);

  // An update is a call of Add for each range that it touches, and then one of EndUpdate.
  void Add(int range, absl::Span<const RowList* const> lists, const BackupFrame::Step& step);
  void EndUpdate();
  // Sends what has been held back to fill a frame.
  void Flush();

  // How many updates there have been, and how many of the first all backups have.
  int64_t updates() const { return updates_; }
  int64_t Confirmed() const;
  // While this holds, the caller is to apply no update.
  bool Backlogged() const;

 private:
  struct Frame {
    BackupFrame frame;
    size_t bytes = 0;
    // It has no part of the updates before this one.
    int64_t first_update = 0;
  };
  struct Backup {
    int range;
    bool filled;
    // The slot of the next row to send.
    int64_t cursor = 0;
  };
  // All that goes to one shard.
  struct Link {
    int owner = 0;
    // By id.
    std::map<uint64_t, Backup> backups;
    std::deque<Frame> unconfirmed;
    Frame open;
    // Of both.
    size_t bytes = 0;
  };

  void Append(Link& link, uint64_t backup, BackupFrame::Entry entry);
  void Flush(Link& link);
  void SendFrame(const Link& link, const Frame& frame) const;
  void SendRows(Link& link);

  const HeldRanges* const ranges_;
  const int64_t most_lag_;
  const Send send_;
  // By the receiver's ticket.
  std::map<uint64_t, Link> links_;
  // By range: its backups' links and ids.
  std::multimap<int, std::pair<Link*, uint64_t>> backups_;
  int64_t updates_ = 0;
  int64_t frames_ = 0;
};

}  // namespace tandem
