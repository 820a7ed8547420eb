#include "common/aggregate/reply_log.h"

#include <ranges>
#include <utility>
#include <vector>

#include "common/aggregate/quorum.h"
#include "common/aggregate/reducer.h"
#include "common/base/status.h"
#include "common/placement/plan.h"

namespace tandem {
namespace {

// A worker is sent a further round while it has less than this of rounds after its own.
constexpr int64_t kBytesAhead = 4 << 20;
constexpr int kRoundsAhead = 64;
constexpr size_t kFewestRounds = 3;

int64_t MemoryOf(const OwnerFrame& frame) {
  constexpr int64_t kMessageOverhead = 512;
  return static_cast<int64_t>(frame.ByteSizeLong()) + kMessageOverhead;
}

template <typename Outcome>
bool CountsLate(const Outcome& outcome, int rank, int64_t round) {
  return std::ranges::any_of(outcome.late(), [=](const LateUpdate& late) {
    return late.rank() == rank && late.round() == round;
  });
}

}  // namespace

bool Counts(const Reply& reply, int rank, int64_t round) {
  return reply.round() == round ? rank < reply.samples_size() && reply.samples(rank) > 0
                                : CountsLate(reply, rank, round);
}

bool Counts(const RoundDecision& decision, int rank, int64_t round) {
  return decision.round() == round ? std::ranges::count(decision.on_time(), rank) > 0
                                   : CountsLate(decision, rank, round);
}

void ReplyLog::Regroup(const Plan& plan, int owner) {
  fragments_ = Fragments(plan);
  const std::map<int, Slot> old_slots = std::exchange(slots_, {});
  int64_t part_bytes = 0;
  for (int index = 0; index < plan.chunks_size(); ++index) {
    const Plan::Chunk& chunk = plan.chunks(index);
    if (chunk.owner() != owner) continue;
    slots_[index] = {chunk.since(), chunk.fragment()};
    part_bytes += static_cast<int64_t>(chunk.size() * sizeof(float));
  }
  if (ControllerOf(plan) == owner) slots_[kReportsSlot] = {plan.chunks(0).since()};
  capacity_ = std::max(least_capacity_, part_bytes);

  const auto stays = [&](int slot) {
    return slots_.contains(slot) && old_slots.contains(slot) && slots_[slot] == old_slots.at(slot);
  };
  ready_ = ready_ && std::ranges::all_of(slots_ | std::views::keys, stays);
  bytes_ = 0;
  for (Round& round : rounds_ | std::views::values) {
    std::erase_if(round.frames, [&](const auto& entry) { return !stays(entry.first); });
    round.bytes = 0;
    for (const OwnerFrame& frame : round.frames | std::views::values)
      round.bytes += MemoryOf(frame);
    bytes_ += round.bytes;
  }
  std::erase_if(rounds_, [](const auto& entry) { return entry.second.frames.empty(); });

  std::map<int, Worker> before = std::exchange(workers_, {});
  for (const int rank : RanksTakingPart(plan)) {
    Worker& worker = workers_[rank] = {plan.workers(rank).ticket()};
    if (before[rank].ticket != worker.ticket) continue;
    worker.position = before[rank].position;
    worker.moved_at = before[rank].moved_at;
  }
}

void ReplyLog::OnConnect(const Open& open, OutgoingFrames& out) {
  Worker& worker = workers_[open.rank()];
  worker.sent_through.reset();
  // Whatever a joiner will get, its donor has.
  worker.heard = worker.heard || open.joining();
  BecomeReady(out);
}

bool ReplyLog::IsWhole(int64_t round) const {
  const auto found = rounds_.find(round);
  return std::ranges::all_of(slots_, [&](const auto& entry) {
    return entry.second.fragment.value_or(round % fragments_) != round % fragments_ ||
           (found != rounds_.end() && found->second.frames.contains(entry.first));
  });
}

void ReplyLog::BecomeReady(OutgoingFrames& out) {
  const auto all = workers_ | std::views::values;
  if (ready_ || !std::ranges::all_of(all, &Worker::heard) ||
      std::ranges::none_of(all, [](const Worker& worker) { return worker.position.has_value(); }))
    return;
  ready_ = true;
  open_round_ = rounds_.empty() ? 0 : rounds_.rbegin()->first;
  for (const Worker& worker : all) open_round_ = std::max(open_round_, worker.position.value_or(0));
  for (oldest_ = open_round_; oldest_ > 0 && IsWhole(oldest_ - 1);) --oldest_;
  for (auto& [rank, worker] : workers_) SendAhead(rank, worker, out);
}

absl::Status ReplyLog::OnPosition(int rank, int64_t round, bool subscribes, OutgoingFrames& out) {
  if (round < 0 || round > kMostCount || !workers_.contains(rank))
    return Invalid("its round is impossible");
  for (int64_t earlier = open_round_; ready_ && earlier < round; ++earlier) {
    if (!IsWhole(earlier))
      return Invalid("it is for round ", round, " while round ", earlier, " is open");
  }
  open_round_ = std::max(open_round_, round);
  Worker& worker = workers_[rank];
  const bool moves = round > worker.position.value_or(-1);
  if (!moves && !subscribes) return absl::OkStatus();
  if (moves) {
    worker.position = round;
    worker.moved_at = bytes_added_;
  }
  if (subscribes || worker.sent_through.has_value()) {
    worker.sent_through =
        std::max(worker.sent_through.value_or(-1), worker.position.value_or(0) - 1);
    worker.heard = true;
  }
  BecomeReady(out);
  SendAhead(rank, worker, out);
  Trim();
  return absl::OkStatus();
}

void ReplyLog::SendAhead(int rank, Worker& worker, OutgoingFrames& out) const {
  if (!ready_ || !worker.sent_through.has_value() || FellBehind(rank)) return;
  const int64_t position = worker.position.value_or(0);
  int64_t bytes_ahead = 0;
  for (auto next = rounds_.lower_bound(position);
       next != rounds_.end() && next->first <= position + kRoundsAhead && bytes_ahead < kBytesAhead;
       ++next) {
    const auto& [number, round] = *next;
    if (number > position) bytes_ahead += round.bytes;
    if (number <= *worker.sent_through) continue;
    for (const OwnerFrame& frame : round.frames | std::views::values) Post(out, {rank}) = frame;
    worker.sent_through = number;
  }
}

void ReplyLog::Add(int slot, int64_t number, OwnerFrame frame, OutgoingFrames& out) {
  Round& round = rounds_[number];
  if (round.frames.contains(slot)) return;
  // The frame goes out once for all who are due it, so that a relay gets one copy.
  std::vector<int> ranks;
  for (auto& [rank, worker] : workers_) {
    if (worker.sent_through.value_or(number) < number) SendAhead(rank, worker, out);
    if (ready_ && worker.sent_through.value_or(-1) >= number) ranks.push_back(rank);
  }
  if (!ranks.empty()) Post(out, std::move(ranks)) = frame;
  const int64_t bytes = MemoryOf(frame);
  round.frames[slot] = std::move(frame);
  round.bytes += bytes;
  bytes_ += bytes;
  bytes_added_ += bytes;
  Trim();
}

// A joiner's snapshot may be of any round since the joiner came, so it keeps them all.
void ReplyLog::Trim() {
  if (!ready_) return;
  int64_t needed = open_round_;
  for (const Worker& worker : workers_ | std::views::values)
    needed = std::min(needed, worker.position.value_or(0));
  while (!rounds_.empty() && (rounds_.begin()->first < needed ||
                              (bytes_ > capacity_ && rounds_.size() > kFewestRounds))) {
    oldest_ = std::max(oldest_, rounds_.begin()->first + 1);
    bytes_ -= rounds_.begin()->second.bytes;
    rounds_.erase(rounds_.begin());
  }
}

bool ReplyLog::Counts(int slot, int rank, int64_t round) const {
  for (auto next = rounds_.lower_bound(round); next != rounds_.end(); ++next) {
    const auto found = next->second.frames.find(slot);
    if (found == next->second.frames.end()) continue;
    const OwnerFrame& frame = found->second;
    if (frame.has_reply() ? tandem::Counts(frame.reply(), rank, round)
                          : tandem::Counts(frame.control().decision(), rank, round))
      return true;
  }
  return false;
}

bool ReplyLog::KnowsAllPositions() const {
  return std::ranges::all_of(workers_,
                             [](const auto& entry) { return entry.second.position.has_value(); });
}

bool ReplyLog::IsHeldUp() const {
  if (bytes_ <= capacity_ / 2) return false;
  return std::ranges::any_of(workers_, [this](const auto& entry) {
    const auto& [rank, worker] = entry;
    return worker.position.value_or(open_round_) < open_round_ - fragments_ && !FellBehind(rank) &&
           bytes_added_ - worker.moved_at > capacity_ / 2;
  });
}

}  // namespace tandem
