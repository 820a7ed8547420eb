// A shard's side of the protocol of rows: frames in, frames out. A tick holds up to one step of
// each worker. Once all have passed it, its gradients are summed in the order of ranks, and each
// row takes one step. Not thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/aggregate/frame_handler.h"
#include "common/checkpoint/checkpoint.h"
#include "common/table/row_rules.h"
#include "common/table/table.h"
#include "server/rows/hot_keys.h"
#include "server/rows/tick_queue.h"

namespace tandem {

class TableServer final : public FrameHandler {
 public:
  // The owner with that `index` in `plan`.
  static absl::StatusOr<std::unique_ptr<TableServer>> Create(const Job& job, const Plan& plan,
                                                             int index);
  absl::Status Restore(const CheckpointReader& checkpoint);
  // Drops the open ticks, which workers send again. The caller ends all streams first.
  void Regroup(const Plan& plan);

  absl::StatusOr<OutgoingFrames> Connect(const Open& open) override;
  OutgoingFrames Disconnect(int peer) override;
  absl::StatusOr<OutgoingFrames> Receive(int peer, WorkerFrame frame, double now) override;
  // The table's staleness bounds how far a worker can be ahead.
  bool IsAhead(int /*peer*/) const override { return false; }

  // Snapshots of the rows' values alone, and of the whole rows where that checkpoint is taken, once
  // the ticks have got there. The caller reads and ends each in store(), and calls Proceed after
  // either, since ticks may have waited for it.
  struct Snapshot {
    int id;
    int64_t rows;
  };
  Snapshot SnapshotValues() { return Begin(rules_.width); }
  std::optional<Snapshot> TakeCut(uint64_t checkpoint);
  RowStore& store() { return table_.store(); }
  OutgoingFrames Proceed();

  const Plan& plan() const { return plan_; }
  TableStatus Status() const;

 private:
  struct Worker {
    WorkerClock worker_clock;
    // The ticks of its last prompt, and where it saved its state.
    int64_t prompted = 0;
    Save save;
  };

  TableServer(const Job& job, const Plan& plan, int index, Table table);

  absl::Status Take(int peer, WorkerFrame& frame);
  absl::Status CheckList(const RowList& list, bool relay) const;
  absl::Span<const uint64_t> KeysOf(const RowList& list);
  bool RelaysAreIn(int64_t tick) const;
  void Apply(int64_t tick, OutgoingFrames& out);
  void Sum(const TickQueue::Pushes& pushes);
  void Sample(const TickQueue::Pushes& pushes);
  void Refresh(const TickQueue::Pushes& pushes, OutgoingFrames& out);
  bool IsSettled(int64_t version) const;
  void Answer(OutgoingFrames& out);
  void AdvanceRestingClocks(OutgoingFrames& out);
  void PostHotSet(std::vector<int> peers, OutgoingFrames& out) const;
  Snapshot Begin(int floats) { return {store().BeginSnapshot(floats), store().size()}; }
  void CutIfDue();
  void DropCut();

  Plan plan_;
  const int index_;
  const RowRules rules_;
  // A tick's gradient is the mean over as many workers as the job is meant for.
  const float share_;
  Table table_;
  int64_t ticks_ = 0;

  // By rank.
  std::map<int, Worker> workers_;
  TickQueue from_workers_{{}, 0};
  TickQueue from_relays_{{}, 0};
  // Those that wait, with their peers.
  std::vector<std::pair<int, RowPull>> pulls_;

  HotKeys hot_keys_;
  // The last two, by number.
  std::map<uint32_t, std::vector<uint64_t>> hot_sets_;
  uint32_t hot_set_ = 0;
  // A better set, which waits until all workers use the present one.
  std::optional<std::vector<uint64_t>> next_hot_set_;

  // The last checkpoint that was cut, and its snapshot until that is taken.
  uint64_t cut_number_ = 0;
  std::optional<Snapshot> cut_;

  // Reused from tick to tick.
  std::vector<uint64_t> named_;
  std::vector<float> values_;
  absl::flat_hash_map<uint64_t, size_t> places_;
  RowBlock sums_;
};

}  // namespace tandem
