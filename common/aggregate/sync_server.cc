#include "common/aggregate/sync_server.h"

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"
#include "kernels/cpu/host_memory.h"

namespace tandem {
namespace {

// A shard stops reading from a worker that is this far ahead of the others, and flow control holds
// the rest at the worker. Workers send chunks in ascending order, so the slowest is always read.
constexpr int64_t kMostHeldBytes = 2 << 20;
// A smaller chunk is summed sooner than another thread could take it over.
constexpr int kSmallestOffloadedChunk = kLargestChunk / 2;

}  // namespace

SyncServer::SyncServer(const Job& job, const Plan& plan, int64_t log_bytes)
    : job_(job), plan_(plan), rules_(job, plan), quorum_(rules_.policy.quorum), log_(log_bytes) {}

absl::StatusOr<std::unique_ptr<SyncServer>> SyncServer::Create(const Job& job, const Plan& plan,
                                                               int index, int64_t log_bytes) {
  auto owner = std::make_unique<SyncServer>(job, plan, log_bytes);
  RETURN_IF_ERROR(owner->Regroup(plan, index));
  owner->HashReplica(0);
  return owner;
}

absl::Status SyncServer::Restore(const CheckpointReader& checkpoint) {
  if (!checkpoint.HasStateFor(job_)) return absl::OkStatus();
  for (auto& [index, chunk] : chunks_) RETURN_IF_ERROR(chunk.Restore(checkpoint));
  return absl::OkStatus();
}

absl::Status SyncServer::Regroup(const Plan& plan, int index, bool sums_chunks) {
  OutgoingFrames unsent;
  RETURN_IF_ERROR(CollectSums(/*wait=*/true, unsent));
  // A controller that has lost its role, if only for a while, may have a decision that was redone.
  if (ControllerOf(plan) != index || plan.chunks(0).since() != plan_.chunks(0).since())
    controller_.reset();
  plan_ = plan;
  index_ = index;
  everyone_ = RanksTakingPart(plan);
  rules_.holds_model = OwnersHoldModel(job_, plan);
  if (!rules_.holds_model) status_.clear_replica_hash();
  if (ControllerOf(plan) == index)
    (controller_.has_value() ? *controller_ : controller_.emplace(job_, &plan_)).Regroup();
  snapshots_ = SnapshotRouter();
  quorum_.Regroup(plan, everyone_);
  log_.Regroup(plan, index);
  dropped_frames_ = false;
  held_bytes_.assign(plan.workers_size(), 0);
  std::erase_if(chunks_, [&](const auto& entry) {
    return plan.chunks(entry.first).since() != entry.second.place().since();
  });

  std::vector<int> gained;
  int64_t floats = 0;
  status_.set_name(OwnerName(plan, index));
  status_.set_parameters(0);
  for (int i = 0; i < plan.chunks_size(); ++i) {
    const Plan::Chunk& place = plan.chunks(i);
    if (place.owner() != index || !sums_chunks) continue;
    if (!place.statistics()) status_.set_parameters(status_.parameters() + place.size());
    if (chunks_.contains(i)) continue;
    gained.push_back(i);
    floats += OwnedChunk::Floats(rules_, place);
  }
  // In one piece, so that too large a part is refused before any of it is taken.
  ASSIGN_OR_RETURN(void* block, cpu::AllocateHost(floats * sizeof(float)));
  std::shared_ptr<float> next(static_cast<float*>(block), cpu::FreeDeleter());
  for (const int i : gained) {
    chunks_.emplace(i, OwnedChunk(&rules_, plan, i, next));
    next = std::shared_ptr<float>(next, next.get() + OwnedChunk::Floats(rules_, plan.chunks(i)));
  }
  for (auto& [i, chunk] : chunks_) chunk.Regroup(plan);
  return absl::OkStatus();
}

absl::StatusOr<SyncServer::OutgoingFrames> SyncServer::Connect(const Open& open) {
  RETURN_IF_ERROR(CheckOpen(plan_, index_, open));
  OutgoingFrames out;
  Post(out, {open.rank()}).mutable_opened();
  snapshots_.OnGone(open.rank(), out);
  if (!open.joining()) snapshots_.OnHolder(open.rank());
  if (has_quorum()) log_.OnConnect(open, out);
  FollowUp(out);
  return out;
}

SyncServer::OutgoingFrames SyncServer::Disconnect(int rank) {
  OutgoingFrames out;
  snapshots_.OnGone(rank, out);
  log_.OnDisconnect(rank);
  return out;
}

absl::StatusOr<SyncServer::OutgoingFrames> SyncServer::Receive(int rank, WorkerFrame frame,
                                                               double now) {
  now_ = std::max(now_, now);
  OutgoingFrames out;
  RETURN_IF_ERROR(Take(rank, frame, out));
  if (frame.has_position() || frame.control().has_report() || frame.control().has_eval_partial())
    snapshots_.OnHolder(rank);
  FollowUp(out);
  return out;
}

absl::StatusOr<SyncServer::OutgoingFrames> SyncServer::Tick(double now) {
  now_ = std::max(now_, now);
  OutgoingFrames out;
  RETURN_IF_ERROR(CollectSums(/*wait=*/false, out));
  if (!has_quorum()) return out;
  RETURN_IF_ERROR(CloseAllThatIsDue(out));
  if (controller_.has_value()) controller_->evaluations().Tick(now_, out);
  return out;
}

void SyncServer::FollowUp(OutgoingFrames& out) {
  if (log_.ready() && std::exchange(dropped_frames_, false)) Post(out, everyone_).mutable_resend();
  snapshots_.AssignDonors(
      [this](int rank) {
        return !has_quorum() ||
               (log_.ready() && log_.PositionOf(rank).value_or(-2) >= log_.open_round() - 1);
      },
      out);
}

absl::Status SyncServer::Take(int rank, WorkerFrame& frame, OutgoingFrames& out) {
  if (frame.has_push()) return TakePush(rank, frame.push(), out);
  if (frame.has_reply()) return TakeReply(frame.reply(), out);
  if (frame.has_position() && has_quorum()) return TakePosition(rank, frame.position(), out);
  if (frame.has_control() && controller_.has_value())
    return TakeControl(rank, frame.control(), *controller_, out);
  if (frame.has_snapshot_request()) {
    snapshots_.OnRequest(rank, std::move(*frame.mutable_snapshot_request()), out);
  } else if (frame.has_snapshot()) {
    snapshots_.OnPiece(rank, std::move(*frame.mutable_snapshot()), out);
  } else if (frame.has_save()) {
    Save(frame.save().checkpoint(), frame.save().halt());
  } else if (frame.has_hash_request()) {
    HashReplica(frame.hash_request());
  } else {
    return Invalid("it is not a frame for this shard");
  }
  return absl::OkStatus();
}

absl::StatusOr<OwnedChunk*> SyncServer::Find(int chunk) {
  const auto found = chunks_.find(chunk);
  if (found == chunks_.end()) return Invalid("chunk ", chunk, " is not this shard's");
  return &found->second;
}

void SyncServer::CountHeld(const OwnedChunk& chunk, int64_t sign) {
  for (const int rank : everyone_) held_bytes_[rank] += sign * chunk.reducer().HeldBytes(rank);
}

// A snapshot's pieces may lie behind their donor's pushes. Under a quorum, a compressed push is
// read whole, so that one slow link does not slow the others' pushes down.
bool SyncServer::IsAhead(int rank) const {
  const int64_t compressed_push = has_quorum() ? status_.parameters() / 4 : 0;
  return held_bytes_[rank] >= std::max(kMostHeldBytes, compressed_push) &&
         !snapshots_.IsDonor(rank);
}

bool SyncServer::DropsFrame() {
  const bool drops = has_quorum() && !log_.ready();
  dropped_frames_ = dropped_frames_ || drops;
  return drops;
}

absl::Status SyncServer::MoveTo(int rank, int64_t round, bool subscribes, OutgoingFrames& out) {
  RETURN_IF_ERROR(log_.OnPosition(rank, round, subscribes, out));
  quorum_.OnPresent(rank);
  if (log_.ready()) quorum_.Open(log_.open_round());
  return absl::OkStatus();
}

absl::Status SyncServer::TakePosition(int rank, const Position& position, OutgoingFrames& out) {
  RETURN_IF_ERROR(MoveTo(rank, position.round(), /*subscribes=*/true, out));
  if (!position.passes()) return absl::OkStatus();
  quorum_.OnPass(rank, position.round());
  return position.round() == log_.open_round() ? CloseAllThatIsDue(out) : absl::OkStatus();
}

absl::Status SyncServer::TakeReply(const Reply& reply, OutgoingFrames& out) {
  ASSIGN_OR_RETURN(OwnedChunk * chunk, Find(reply.chunk()));
  if (log_.ready()) return absl::OkStatus();
  CountHeld(*chunk, -1);
  const absl::StatusOr<bool> news = chunk->Adopt(reply);
  CountHeld(*chunk, 1);
  // A log wants the earlier rounds too, for the workers that lag.
  if (news.ok() && (*news || has_quorum())) {
    OwnerFrame frame;
    *frame.mutable_reply() = reply;
    Publish(reply.chunk(), reply.round(), std::move(frame), out);
  }
  return news.status();
}

absl::Status SyncServer::TakePush(int rank, const Push& push, OutgoingFrames& out) {
  ASSIGN_OR_RETURN(OwnedChunk * chunk, Find(push.chunk()));
  const std::optional<Reply>& reply = chunk->reply();
  if (!has_quorum() && reply.has_value() && reply->round() == push.round()) {
    *Post(out, {rank}).mutable_reply() = *reply;
    return absl::OkStatus();
  }
  const int64_t held = chunk->reducer().HeldBytes(rank);
  RETURN_IF_ERROR(has_quorum() ? TakePushForQuorum(rank, push, *chunk, out)
                               : chunk->Add(rank, push, now_));
  held_bytes_[rank] += chunk->reducer().HeldBytes(rank) - held;
  if (has_quorum()) return CloseIfDue(push.chunk(), *chunk, out);
  if (!chunk->reducer().Complete() || plan_.paused()) return absl::OkStatus();
  return Close(push.chunk(), *chunk, push.round(), out);
}

absl::Status SyncServer::TakePushForQuorum(int rank, const Push& push, OwnedChunk& chunk,
                                           OutgoingFrames& out) {
  const int64_t round = push.round();
  if (round % Fragments(plan_) != chunk.place().fragment())
    return Invalid("round ", round, " does not carry chunk ", push.chunk());
  const std::vector<Push::Share> shares = SharesOf(rank, push);
  for (const Push::Share& share : shares)
    RETURN_IF_ERROR(MoveTo(share.rank(), round, /*subscribes=*/false, out));
  // A round that the log has lost may have counted a push that is sent again.
  if (DropsFrame() || (push.resent() && log_.FellBehind(rank))) return absl::OkStatus();
  if (std::ranges::any_of(shares, [&](const Push::Share& share) {
        return log_.Counts(push.chunk(), share.rank(), round) || chunk.Holds(share.rank(), round);
      }))
    return absl::OkStatus();
  const bool late = round < std::max(log_.open_round(), chunk.rounds());
  RETURN_IF_ERROR(late ? chunk.AddLate(rank, push, now_) : chunk.Add(rank, push, now_));
  for (const Push::Share& share : shares)
    quorum_.OnArrival(push.chunk(), share.rank(), round, share.samples(), push.awaits_all(), now_);
  return absl::OkStatus();
}

absl::Status SyncServer::TakeControl(int rank, const RoundControl& message,
                                     RoundController& controller, OutgoingFrames& out) {
  switch (message.kind_case()) {
    case RoundControl::kReport:
      return TakeReport(rank, message.report(), controller, out);
    case RoundControl::kDecision: {
      if (log_.ready()) return absl::OkStatus();
      ASSIGN_OR_RETURN(const bool news, controller.Adopt(message.decision()));
      if (news || has_quorum()) PublishDecision(message.decision(), out);
      return absl::OkStatus();
    }
    case RoundControl::kEvalPartial:
      return DropsFrame() ? absl::OkStatus()
                          : controller.evaluations().Add(rank, message.eval_partial(), now_, out);
    case RoundControl::kEvalResult:
      controller.evaluations().Adopt(message.eval_result(), out);
      return absl::OkStatus();
    case RoundControl::kLeaseRequest:
      return controller.leases().Receive(rank, message.lease_request(), out);
    default:
      return Invalid("it is not a control message that a worker may send");
  }
}

absl::Status SyncServer::TakeReport(int rank, const RoundReport& report,
                                    RoundController& controller, OutgoingFrames& out) {
  const int64_t round = report.round();
  if (has_quorum()) {
    RETURN_IF_ERROR(MoveTo(rank, round, /*subscribes=*/false, out));
    if (DropsFrame() || log_.FellBehind(rank) || log_.Counts(kReportsSlot, rank, round) ||
        controller.HasReport(rank))
      return absl::OkStatus();
    RETURN_IF_ERROR(controller.AddReport(rank, report));
    quorum_.OnArrival(kReportsSlot, rank, round,
                      std::max(report.samples(), report.weighted_samples()), /*awaits_all=*/false,
                      now_);
    DecideIfDue(out);
  } else if (const std::optional<RoundDecision>& last = controller.decision();
             last.has_value() && last->round() == round) {
    *Post(out, {rank}).mutable_control()->mutable_decision() = *last;
  } else {
    RETURN_IF_ERROR(controller.AddReport(rank, report));
    if (controller.HasAllReports() && !plan_.paused())
      PublishDecision(controller.Decide(round, order_), out);
  }
  return absl::OkStatus();
}

absl::Status SyncServer::CloseIfDue(int index, OwnedChunk& chunk, OutgoingFrames& out) {
  const int64_t round = log_.open_round();
  if (quorum_.round() != round || plan_.paused() || chunk.rounds() > round ||
      round % Fragments(plan_) != chunk.place().fragment() ||
      !quorum_.TryClose(index, log_.IsHeldUp(), now_))
    return absl::OkStatus();
  return Close(index, chunk, round, out);
}

void SyncServer::DecideIfDue(OutgoingFrames& out) {
  const int64_t round = log_.open_round();
  if (!controller_.has_value() || quorum_.round() != round || plan_.paused() ||
      controller_->rounds() > round ||
      !quorum_.TryClose(kReportsSlot, controller_->awaits_all() || log_.IsHeldUp(), now_))
    return;
  // A joiner's snapshot could be of a later round than a checkpoint that was called now.
  const bool may_save = log_.KnowsAllPositions();
  PublishDecision(controller_->Decide(round, may_save ? order_ : CheckpointOrder()), out);
}

absl::Status SyncServer::CloseAllThatIsDue(OutgoingFrames& out) {
  if (!log_.ready()) return absl::OkStatus();
  quorum_.Open(log_.open_round());
  DecideIfDue(out);
  for (auto& [index, chunk] : chunks_) RETURN_IF_ERROR(CloseIfDue(index, chunk, out));
  return absl::OkStatus();
}

absl::Status SyncServer::Close(int index, OwnedChunk& chunk, int64_t round, OutgoingFrames& out) {
  CountHeld(chunk, -1);
  chunk.Close(round, now_);
  if (offload_ != nullptr && chunk.place().size() >= kSmallestOffloadedChunk &&
      chunks_.size() > 1) {
    const auto task =
        std::make_shared<std::packaged_task<absl::Status()>>([&chunk] { return chunk.Sum(); });
    std::future<absl::Status> sum = task->get_future();
    if (offload_([task] { (*task)(); })) {
      sums_[index] = std::move(sum);
      return absl::OkStatus();
    }
  }
  RETURN_IF_ERROR(chunk.Sum());
  PublishReply(index, chunk, out);
  return absl::OkStatus();
}

absl::Status SyncServer::CollectSums(bool wait, OutgoingFrames& out) {
  for (auto next = sums_.begin(); next != sums_.end();) {
    if (!wait && next->second.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
      ++next;
      continue;
    }
    auto done = sums_.extract(next++);
    RETURN_IF_ERROR(done.mapped().get());
    PublishReply(done.key(), chunks_.at(done.key()), out);
  }
  return absl::OkStatus();
}

void SyncServer::PublishReply(int index, OwnedChunk& chunk, OutgoingFrames& out) {
  OwnerFrame frame;
  *frame.mutable_reply() = chunk.TakeSum();
  Publish(index, chunk.rounds() - 1, std::move(frame), out);
  status_.set_rounds(std::max(status_.rounds(), chunk.rounds()));
}

void SyncServer::PublishDecision(const RoundDecision& decision, OutgoingFrames& out) {
  OwnerFrame frame;
  *frame.mutable_control()->mutable_decision() = decision;
  Publish(kReportsSlot, decision.round(), std::move(frame), out);
}

void SyncServer::Publish(int slot, int64_t round, OwnerFrame frame, OutgoingFrames& out) {
  if (has_quorum()) return log_.Add(slot, round, std::move(frame), out);
  Post(out, everyone_) = std::move(frame);
}

void SyncServer::Order(const CheckpointOrder& order) {
  order_ = order;
  if (order.at_once()) Save(order.number(), order.halt());
}

void SyncServer::Save(uint64_t number, bool halt) {
  // Only a worker that lags can name a checkpoint while sums are being made, and then an old one.
  if (number <= saved_ || !sums_.empty()) return;
  CheckpointShare& share = share_.emplace();
  share.number = saved_ = number;
  share.halt = halt;
  AddState(share);
}

void SyncServer::AddState(CheckpointShare& share) const {
  for (const auto& [index, chunk] : chunks_) chunk.Save(share);
}

void SyncServer::HashReplica(int64_t rounds) {
  const auto has_moved_on = [=](const auto& entry) { return entry.second.rounds() > rounds; };
  if (!rules_.holds_model || std::ranges::any_of(chunks_, has_moved_on)) return;
  uint64_t hash = 0;
  for (const auto& [index, chunk] : chunks_)
    hash += HashParameters(chunk.place().offset(), chunk.global_weights());
  status_.set_replica_hash(HashText(hash));
  status_.set_replica_round(rounds);
}

absl::Span<const float> SyncServer::GlobalWeights(int chunk) const {
  const auto found = chunks_.find(chunk);
  return found == chunks_.end() ? absl::Span<const float>() : found->second.global_weights();
}

std::vector<Reply> SyncServer::LastReplies() const {
  std::vector<Reply> replies;
  for (const auto& [index, chunk] : chunks_) {
    if (chunk.reply().has_value()) replies.push_back(*chunk.reply());
  }
  return replies;
}

ShardStatus SyncServer::Status() const {
  // Workers push in ascending order, so the first chunk still in the round is the one awaited.
  const auto open = std::ranges::min_element(
      chunks_, {}, [](const auto& entry) { return entry.second.rounds(); });
  // A round whose chunks are all another owner's, or are all answered, still needs its reports.
  const bool awaits_reports =
      controller_.has_value() &&
      (open == chunks_.end() || open->second.rounds() > controller_->rounds());
  std::vector<std::string> awaited;
  for (const int rank : everyone_) {
    if (log_.ready() && quorum_.Passes(rank)) continue;
    if (awaits_reports ? !controller_->HasReport(rank)
                       : open != chunks_.end() && !open->second.reducer().Has(rank))
      awaited.push_back(plan_.workers(rank).name());
  }
  ShardStatus status = status_;
  if (controller_.has_value()) status.set_rounds(std::max(status.rounds(), controller_->rounds()));
  status.set_waiting_for(absl::StrJoin(awaited, ", "));
  return status;
}

void SyncServer::AddLagsTo(TaskReport& report) const {
  if (!log_.ready()) return;
  for (const int rank : everyone_) {
    const uint64_t ticket = plan_.workers(rank).ticket();
    if (log_.FellBehind(rank)) report.add_fell_behind(ticket);
    // The workers that are on time reach the open round one after another.
    if (const int64_t lag = log_.open_round() - log_.PositionOf(rank).value_or(0); lag > 1)
      (*report.mutable_lags())[ticket] = lag;
  }
}

}  // namespace tandem
