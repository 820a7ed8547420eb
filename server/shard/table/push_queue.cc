#include "server/shard/table/push_queue.h"

#include <algorithm>
#include <deque>
#include <limits>
#include <map>
#include <ranges>
#include <set>
#include <utility>
#include <vector>

#include "common/aggregate/frame_handler.h"
#include "common/aggregate/reducer.h"
#include "common/base/status.h"
#include "common/placement/plan.h"

namespace tandem {
namespace {

std::vector<int> RelayPeers(const Plan& plan) {
  std::vector<int> peers(plan.relays_size());
  for (int relay = 0; relay < plan.relays_size(); ++relay) peers[relay] = PeerOfRelay(relay);
  return peers;
}

class LockstepQueue final : public PushQueue {
 public:
  explicit LockstepQueue(const Plan& plan)
      : from_workers_(RanksTakingPart(plan)), from_relays_(RelayPeers(plan)) {
    for (const int rank : RanksTakingPart(plan)) {
      if (const std::optional<int> relay = RelayOf(plan, rank)) relays_[rank] = PeerOfRelay(*relay);
    }
  }

  bool IsRepeat(int peer, const RowPush& push) const override {
    return push.tick() <
           std::max((IsRelay(peer) ? from_relays_ : from_workers_).passed(peer), Applied(peer));
  }

  absl::Status Add(int peer, RowPush push) override {
    if (IsRelay(peer)) return from_relays_.Add(peer, std::move(push));
    const int64_t tick = push.tick();
    const bool relayed = push.hot_set() != 0;
    RETURN_IF_ERROR(from_workers_.Add(peer, std::move(push)));
    if (relayed) awaited_relays_[tick].insert(relays_.at(peer));
    return absl::OkStatus();
  }

  void Pass(int rank, int64_t ticks) override { from_workers_.Pass(rank, ticks); }
  int64_t Passed(int rank) const override { return from_workers_.passed(rank); }

  std::optional<Pushes> TakeNext() override {
    const std::optional<int64_t> tick = from_workers_.FirstComplete();
    if (!tick.has_value() || std::ranges::any_of(awaited_relays_[*tick], [&](int relay) {
          return from_relays_.passed(relay) <= *tick;
        }))
      return std::nullopt;
    awaited_relays_.erase(*tick);
    Pushes pushes = from_workers_.Take(*tick);
    pushes.merge(from_relays_.Take(*tick));
    return pushes;
  }

  int64_t Applied(int /*peer*/) const override {
    return from_workers_.FirstComplete().value_or(from_workers_.passed_by_all());
  }
  int ClockOf(int /*peer*/) const override { return 0; }

  bool HasStepUpTo(int64_t version) const override {
    return std::ranges::any_of(
        from_workers_.open() | std::views::values | std::views::join,
        [=](const auto& entry) { return entry.second.version() <= version; });
  }
  // The table's staleness bounds how far a worker can be ahead.
  bool IsAhead(int /*peer*/) const override { return false; }

 private:
  TickQueue from_workers_;
  TickQueue from_relays_;
  // By rank, the peer that is its relay; and by tick, those that have a part of it.
  std::map<int, int> relays_;
  std::map<int64_t, std::set<int>> awaited_relays_;
};

class ArrivalQueue final : public PushQueue {
 public:
  explicit ArrivalQueue(const Plan& plan) {
    for (const int rank : RanksTakingPart(plan)) senders_[rank];
    for (const int peer : RelayPeers(plan)) senders_[peer];
  }

  // A relay sums only pushes that are sent for the first time, so all of a sum is new or none is.
  bool IsRepeat(int peer, const RowPush& push) const override {
    if (!IsRelay(peer)) return push.tick() < Passed(peer);
    const auto sources = SourcesOf(push);
    return std::ranges::all_of(sources, [this](const RowList::Source* source) {
      const auto sender = senders_.find(source->rank());
      return sender != senders_.end() && source->tick() < sender->second.relayed_passed;
    });
  }

  absl::Status Add(int peer, RowPush push) override {
    if (push.tick() > kMostCount) return Invalid("it is too far ahead");
    Sender& sender = senders_.at(peer);
    sender.passed = push.tick() + 1;
    sender.open.push_back({push.tick(), push.version(), !IsRelay(peer) && push.hot_set() != 0});
    ++sender.queued;
    for (const RowList::Source* source : IsRelay(peer) ? SourcesOf(push) : Sources())
      senders_.at(source->rank()).relayed_passed = std::min(source->tick(), kMostCount) + 1;
    queue_.emplace_back(peer, std::move(push));
    return absl::OkStatus();
  }

  void Pass(int rank, int64_t ticks) override {
    senders_.at(rank).passed = std::max(Passed(rank), ticks);
  }
  int64_t Passed(int rank) const override { return senders_.at(rank).passed; }

  std::optional<Pushes> TakeNext() override {
    if (queue_.empty()) return std::nullopt;
    auto [peer, push] = std::move(queue_.front());
    queue_.pop_front();
    Sender& sender = senders_.at(peer);
    --sender.queued;
    sender.DropApplied();
    for (const RowList::Source* source : IsRelay(peer) ? SourcesOf(push) : Sources()) {
      Sender& worker = senders_.at(source->rank());
      worker.relayed_applied = std::min(source->tick(), kMostCount) + 1;
      worker.DropApplied();
    }
    Pushes pushes;
    pushes[peer] = std::move(push);
    return pushes;
  }

  // A relay counts its sums anew on each stream. Its pulls come after the sums that they name.
  int64_t Applied(int peer) const override {
    const Sender& sender = senders_.at(peer);
    if (!sender.open.empty()) return sender.open.front().tick;
    return IsRelay(peer) ? std::numeric_limits<int64_t>::max() : sender.passed;
  }
  int ClockOf(int peer) const override { return peer; }

  bool HasStepUpTo(int64_t version) const override {
    return std::ranges::any_of(senders_, [=](const auto& entry) {
      const std::deque<OpenPush>& open = entry.second.open;
      return !IsRelay(entry.first) && !open.empty() && open.front().version <= version;
    });
  }
  bool IsAhead(int peer) const override { return senders_.at(peer).queued > kMostQueued; }

 private:
  using Sources = std::vector<const RowList::Source*>;

  // Twice the largest staleness, which only a worker that does not pull can exceed.
  static constexpr size_t kMostQueued = 128;

  struct OpenPush {
    int64_t tick;
    int64_t version;
    bool has_relayed_part;
  };
  struct Sender {
    void DropApplied() {
      while (open.size() > queued &&
             (!open.front().has_relayed_part || open.front().tick < relayed_applied))
        open.pop_front();
    }

    int64_t passed = 0;
    // Its pushes that are not all applied, of which the last few are still in the queue.
    std::deque<OpenPush> open;
    size_t queued = 0;
    // A worker's ticks whose relayed parts have come, and are applied.
    int64_t relayed_passed = 0;
    int64_t relayed_applied = 0;
  };

  static Sources SourcesOf(const RowPush& push) {
    Sources sources;
    for (const RowList& list : push.lists()) {
      for (const RowList::Source& source : list.sources()) sources.push_back(&source);
    }
    return sources;
  }

  // By peer.
  std::map<int, Sender> senders_;
  std::deque<std::pair<int, RowPush>> queue_;
};

}  // namespace

std::unique_ptr<PushQueue> NewLockstepQueue(const Plan& plan) {
  return std::make_unique<LockstepQueue>(plan);
}

std::unique_ptr<PushQueue> NewArrivalQueue(const Plan& plan) {
  return std::make_unique<ArrivalQueue>(plan);
}

}  // namespace tandem
