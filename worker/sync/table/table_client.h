// The ParameterSync of an embedding table: pulls and pushes of rows in, frames out. Each step is a
// tick of the table's clock. It keeps a pull until it is answered, and a push until it has a
// receipt.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/table/row_rules.h"
#include "worker/sync/parameter_sync.h"
#include "worker/sync/table/row_source.h"

namespace tandem {

class TableClient final : public ParameterSync, public RowSource {
 public:
  // Adds one to `syncs` and returns it, or returns null if the job has no table.
  static TableClient* AddTo(Syncs& syncs, const SyncContext& context);
  explicit TableClient(const SyncContext& context);

  Channels channels() const override { return {Channel::kRows, Channel::kHotRows}; }
  absl::Status Receive(StreamId stream, const OwnerFrame& frame) override;
  absl::Status Regroup() override;
  // A worker that cannot step must let the others' ticks go by, and the table's checkpoints follow
  // those of the rounds.
  void Observe(Action next) override;
  // Rows travel with the steps, and have no part in a round.
  absl::Status Perform(Action /*action*/) override { return absl::OkStatus(); }
  std::string WaitingFor(Action next) const override;

  absl::Status Pull(Use use, absl::Span<const uint64_t> keys) override;
  bool Ready(Use use) override;
  void Take(Use use, float* rows) override;
  void Forget(Use use) override { Queue(use).clear(); }
  absl::Status Push(const float* gradient, double job_step) override;

  // Makes the next Push one of these keys, and not of those last taken.
  absl::Status Aim(absl::Span<const uint64_t> keys);

 private:
  // Places in a batch's list of keys.
  using Places = std::vector<int32_t>;

  struct Hot {
    HotSet set;
    absl::flat_hash_map<uint64_t, uint32_t> ranks;
  };
  // Some rows of a batch.
  struct Rows {
    RowList list;
    Places places;
  };
  // The ways that rows take.
  static constexpr int kDirect = 0;
  static constexpr int kRelayed = 1;

  struct Request {
    int owner = 0;
    // 0 once it is answered.
    uint64_t id = 0;
    Places places;
    // The answer, which has been checked and is decoded when the rows are taken.
    absl::Cord rows;
  };
  struct Fetch {
    bool Awaits(int owner) const {
      return std::ranges::any_of(requests, [=](const Request& request) {
        return request.owner == owner && request.id != 0;
      });
    }

    std::vector<uint64_t> keys;
    // By range.
    std::vector<Places> places;
    std::vector<Request> requests;
    int64_t after = 0;
    std::optional<int64_t> settled;
  };
  struct Sent {
    std::array<RowPush, 2> pushes;
    std::shared_ptr<const Hot> hot;
  };
  struct Shard {
    // Those that it serves.
    std::vector<int> ranges;
    // Null until the relay has passed one on.
    std::shared_ptr<const Hot> hot;
    // Its pushes that have no receipt, in the order of their ticks.
    std::deque<Sent> unconfirmed;
    // The last tick whose relayed part was sent straight to it. No later part may overtake that.
    int64_t rerouted_tick = -1;
  };

  std::deque<Fetch>& Queue(Use use) { return fetches_[static_cast<int>(use)]; }
  // The owner of the first rows that are awaited, if any are.
  std::optional<int> AwaitedOwner(Use use) const;
  absl::StatusOr<Fetch> NewFetch(absl::Span<const uint64_t> keys) const;
  void Send(int owner, int way, WorkerFrame frame) const;
  void FollowPlan();
  // Adds a range's rows to `relayed` if they are `hot`, which may be null, and otherwise to
  // `direct`.
  static void Split(const Fetch& fetch, int range, const Hot* hot, Rows& direct, Rows& relayed);
  void Ask(Fetch& fetch, int owner);
  void SendPull(Fetch& fetch, int owner, int way, Rows rows);
  Sent NewPush(int owner, const float* gradient, double job_step);
  void SendPush(int owner, int way, const Sent& sent, bool resent) const;
  void SendSave(int owner) const;
  void SendClock(int owner, int way) const;

  void PassTo(int64_t ticks);
  void Resend(int owner, int way);
  void TakeReceipt(int owner, int64_t safe_ticks);
  absl::Status TakeReply(int owner, int way, const RowReply& reply);

  const RoundClient* rounds_;
  const RowRules rules_;
  // Whether a tick is a round, as under BSP; and whether workers share no ticks at all.
  const bool ticks_are_rounds_;
  const bool asynchronous_;
  const uint64_t seed_;
  const SendFrame send_;
  std::vector<Shard> shards_;

  // Its `ticks` are those that this worker has passed, so the next step is in that tick.
  WorkerClock worker_clock_;
  // The rounds' version at its last step beside a round in flight.
  int64_t overlapped_version_ = -1;
  Save save_;
  std::array<std::deque<Fetch>, 2> fetches_;
  Fetch taken_;
  uint64_t last_id_ = 0;
  std::vector<float> values_;
};

}  // namespace tandem
