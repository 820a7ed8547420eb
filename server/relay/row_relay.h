// A relay's work on the hot rows of one shard. It sums its workers' gradients for each tick in
// fixed point, and answers their pulls from rows that it fetches once for all of them. Not
// thread-safe.
//
// Under a quorum workers share no ticks. A sum then holds the pushes that have come until each
// worker has one in it, or one has its next push or rests. The relay's ticks count those sums.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "common/aggregate/frame_handler.h"
#include "common/table/row_rules.h"
#include "server/relay/registers.h"
#include "server/rows/tick_queue.h"

namespace tandem {

class RowRelay final : public RelayHandler {
 public:
  RowRelay(const Job& job, Context context);

  absl::StatusOr<OutgoingFrames> Connect(const Open& open) override;
  OutgoingFrames Disconnect(int rank) override;
  absl::StatusOr<OutgoingFrames> Receive(int rank, WorkerFrame frame, double now) override;
  absl::StatusOr<OutgoingFrames> ReceiveFromOwner(const OwnerFrame& frame) override;
  // No sum of a table's waits for a time.
  absl::Status Tick(double /*now*/) override { return absl::OkStatus(); }

 private:
  // The rows of one hot set, by rank, each with the ticks that it is known to hold.
  struct Cache {
    uint32_t hot_set = 0;
    std::vector<int64_t> held;
    // By `after`: the rows that have been asked for. A pull must not wait for one with a later
    // `after`, which may need its own worker's next steps.
    std::map<int64_t, std::vector<bool>> asked;
    std::vector<float> rows;
  };

  absl::Status CheckList(const RowList& list) const;
  absl::Status TakePush(int rank, RowPush push);
  void AddToOpenSum(int rank, RowPush push);
  void CloseOpenSum();
  void Sum(int64_t tick, const TickQueue::Pushes& pushes);
  void AddToRegisters(const RowList& list, RowList& out);
  absl::Status TakePull(int rank, RowPull pull);
  void Fetch(int rank, RowPull pull);
  absl::Status TakeReply(const RowReply& reply);
  OutgoingFrames Answer();

  const Context context_;
  const RowRules rules_;
  // What a gradient of 1 is in a register.
  const float unit_;
  std::vector<int32_t> words_;
  Registers registers_;
  TickQueue queue_;

  // Under a quorum: the pushes of the next sum, and the pulls that must see them; how many sums
  // there have been, and by rank as of its last push.
  const bool asynchronous_;
  const size_t workers_;
  TickQueue::Pushes open_sum_;
  std::vector<std::pair<int, RowPull>> held_;
  int64_t closed_sums_ = 0;
  std::map<int, int64_t> sums_with_;

  std::optional<HotSet> hot_set_;
  // For the last two sets, by the parity of their numbers.
  std::array<Cache, 2> caches_;
  // Workers' pulls with their ranks, and its own by id.
  std::vector<std::pair<int, RowPull>> waiting_;
  std::map<uint64_t, RowPull> asked_;
  uint64_t last_id_ = 0;

  std::vector<float> values_;
  std::vector<float> sums_;
  std::vector<int32_t> fixed_;
  // By rank: where its overflow is in `sums_`.
  std::map<uint32_t, size_t> overflowed_;
};

}  // namespace tandem
