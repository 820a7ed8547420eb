// A shard's side of the protocol of rows: frames in, frames out. It applies the workers' pushes to
// the ranges that it serves, passes them on to those ranges' backups, and answers pulls. A worker
// gets its receipt once every copy has the push. Not thread-safe.
#pragma once

#include <cstdint>
#include <deque>
#include <limits>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "common/aggregate/frame_handler.h"
#include "common/checkpoint/checkpoint.h"
#include "common/table/row_rules.h"
#include "server/shard/table/backup_receiver.h"
#include "server/shard/table/backup_sender.h"
#include "server/shard/table/held_ranges.h"
#include "server/shard/table/hot_sets.h"
#include "server/shard/table/push_queue.h"
#include "server/shard/table/resting_workers.h"
#include "server/shard/table/table_snapshot.h"

namespace tandem {

class TableServer final : public FrameHandler {
 public:
  // The owner with that `index` in `plan`. `checkpoint` may be null.
  static absl::StatusOr<std::unique_ptr<TableServer>> Create(const Job& job, const Plan& plan,
                                                             int index,
                                                             const CheckpointReader* checkpoint,
                                                             BackupSender::Send send);
  // Drops the pushes that it has not applied. Workers send again all that has no receipt. The
  // caller ends all streams first.
  void Regroup(const Plan& plan, int index);

  absl::StatusOr<OutgoingFrames> Connect(const Open& open) override;
  OutgoingFrames Disconnect(int peer) override;
  absl::StatusOr<OutgoingFrames> Receive(int peer, WorkerFrame frame, double now) override;
  bool IsAhead(int peer) const override { return queue_->IsAhead(peer); }
  // It is due every kTickSeconds.
  OutgoingFrames Tick(double now);

  // The first frames of the streams that it needs to other shards, but for the job's id, by their
  // indices; what comes back on those; and its end of the streams that other shards open.
  std::map<int, Open> StreamsToBackups() const;
  absl::StatusOr<OutgoingFrames> ReceiveFromBackup(int owner, const OwnerFrame& frame);
  FrameHandler& backup_receiver() { return backup_receiver_; }

  // A snapshot of the rows' values, or null if it lacks some; and one of the whole rows where that
  // checkpoint is taken, or null until the pushes have got there. Call Proceed after reading or
  // destroying either, since pushes may have waited for that.
  std::unique_ptr<TableSnapshot> SnapshotValues() const;
  std::unique_ptr<TableSnapshot> TakeCut(uint64_t checkpoint);
  OutgoingFrames Proceed();

  const Plan& plan() const { return plan_; }
  int index() const { return index_; }
  const HeldRanges& ranges() const { return *ranges_; }
  void AddTo(TaskReport& report) const;

 private:
  struct Worker {
    WorkerClock clock;
    // Where it saved its state.
    Save save;
    // The ticks for which it may have a receipt, and those for which it has been sent one.
    int64_t safe = 0;
    int64_t told = 0;
    // The lists so far of a push that comes in several frames.
    RowPush continued;
  };
  struct Pull {
    int peer;
    RowPull pull;
    double came;
  };
  // A worker's ticks, which are safe once the backups have that many updates.
  struct Receipt {
    int64_t updates;
    int rank;
    int64_t ticks;
  };

  TableServer(const Job& job, const Plan& plan, std::unique_ptr<HeldRanges> ranges,
              BackupSender::Send send);

  absl::Status NameByKeys(RowList& list, bool relay) const;
  absl::Status TakePull(int peer, RowPull pull);
  absl::Status TakePush(int peer, RowPush push, OutgoingFrames& out);
  absl::Status CheckWorkerPush(int rank, RowPush& push) const;
  absl::Status CheckRelayPush(int peer, RowPush& push) const;
  void SplitByRange(RowPush& push) const;
  void TakeClock(int rank, const WorkerClock& clock);
  void TakeSave(int rank, const Save& save);

  void Proceed(OutgoingFrames& out);
  bool Backlogged() const;
  void Apply(const PushQueue::Pushes& pushes);
  void CutIfDue();
  bool IsSettled(int64_t version) const;
  void AnswerTests(OutgoingFrames& out);
  void Answer(const Pull& waiting, OutgoingFrames& out);
  void SendReceiptIfDue(int rank, OutgoingFrames& out);

  Plan plan_;
  int index_ = 0;
  const Job job_;
  const RowRules rules_;
  // Whether each push is applied as it comes. Otherwise a tick waits for a step of every worker.
  const bool asynchronous_;
  const std::unique_ptr<HeldRanges> ranges_;
  BackupSender backup_sender_;
  BackupReceiver backup_receiver_;
  HotSets hot_sets_;
  // The most ticks that it has applied of any worker.
  int64_t ticks_ = 0;
  double now_ = 0;

  // The rest starts anew with each generation. By rank.
  std::map<int, Worker> workers_;
  std::unique_ptr<PushQueue> queue_;
  RestingWorkers resting_;
  std::deque<Receipt> receipts_;
  // The peers that may have become due an answer or a receipt.
  std::vector<int> moved_;
  // Those that wait: for training by their clock and their `after`, and for tests.
  std::multimap<std::pair<int, int64_t>, Pull> pulls_;
  std::vector<Pull> test_pulls_;
  // The latest version whose test is known to need no more waiting.
  int64_t settled_ = std::numeric_limits<int64_t>::min();

  // The latest checkpoint at which any worker has saved, and how many have.
  uint64_t save_number_ = 0;
  size_t saves_ = 0;
  // The last checkpoint that was cut, and its snapshot until that is taken.
  uint64_t cut_number_ = 0;
  std::unique_ptr<TableSnapshot> cut_;

  std::vector<float> values_;
};

}  // namespace tandem
