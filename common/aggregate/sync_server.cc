#include "common/aggregate/sync_server.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"
#include "kernels/cpu/host_memory.h"

namespace tandem {

SyncServer::SyncServer(const Job& job, const Plan& plan)
    : job_(job), plan_(plan), rules_(job, plan) {}

absl::StatusOr<std::unique_ptr<SyncServer>> SyncServer::Create(const Job& job, const Plan& plan,
                                                               int index) {
  auto owner = std::make_unique<SyncServer>(job, plan);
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
  donor_picker_ = SnapshotDonorPicker();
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
  donor_picker_.OnGone(open.rank());
  if (!open.joining()) donor_picker_.OnHolder(open.rank());
  OutgoingFrames out;
  Post(out, {open.rank()}).mutable_opened();
  AskDonor(out);
  return out;
}

SyncServer::OutgoingFrames SyncServer::Disconnect(int rank) {
  donor_picker_.OnGone(rank);
  OutgoingFrames out;
  AskDonor(out);
  return out;
}

void SyncServer::AskDonor(OutgoingFrames& out) {
  if (const std::optional<int> donor = donor_picker_.NewDonor()) {
    Post(out, {*donor}).mutable_snapshot_request()->set_version(donor_picker_.version());
  }
}

absl::StatusOr<SyncServer::OutgoingFrames> SyncServer::Receive(int rank, WorkerFrame frame,
                                                               double now) {
  OutgoingFrames out;
  if (frame.has_snapshot_request()) {
    donor_picker_.OnRequest(rank, frame.snapshot_request().version());
  } else {
    RETURN_IF_ERROR(Take(rank, frame, now, out));
    donor_picker_.OnHolder(rank);
  }
  AskDonor(out);
  return out;
}

absl::Status SyncServer::Take(int rank, WorkerFrame& frame, double now, OutgoingFrames& out) {
  if (frame.has_push()) return TakePush(rank, frame.push(), now, out);
  if (frame.has_reply()) return TakeReply(frame.reply(), out);
  if (frame.has_control() && controller_.has_value())
    return controller_->Receive(rank, frame.control(), order_, out);
  if (frame.has_snapshot()) {
    *Post(out, {donor_picker_.joiners().begin(), donor_picker_.joiners().end()})
         .mutable_snapshot() = std::move(*frame.mutable_snapshot());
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

absl::Status SyncServer::TakeReply(const Reply& reply, OutgoingFrames& out) {
  ASSIGN_OR_RETURN(OwnedChunk * chunk, Find(reply.chunk()));
  CountHeld(*chunk, -1);
  const absl::StatusOr<bool> news = chunk->Adopt(reply);
  CountHeld(*chunk, 1);
  if (news.value_or(false)) *Post(out, everyone_).mutable_reply() = reply;
  return news.status();
}

absl::Status SyncServer::TakePush(int rank, const Push& push, double now, OutgoingFrames& out) {
  const int index = push.chunk();
  ASSIGN_OR_RETURN(OwnedChunk * chunk, Find(index));
  const std::optional<Reply>& reply = chunk->reply();
  if (reply.has_value() && reply->round() == push.round()) {
    *Post(out, {rank}).mutable_reply() = *reply;
    return absl::OkStatus();
  }
  const int64_t held = chunk->reducer().HeldBytes(rank);
  RETURN_IF_ERROR(chunk->Add(rank, push, now));
  held_bytes_[rank] += chunk->reducer().HeldBytes(rank) - held;
  if (!chunk->reducer().Complete() || plan_.paused()) return absl::OkStatus();

  CountHeld(*chunk, -1);
  RETURN_IF_ERROR(chunk->Publish());
  if (!reply.has_value()) return absl::InternalError("the round left no reply");
  *Post(out, everyone_).mutable_reply() = *reply;
  status_.set_rounds(std::max(status_.rounds(), chunk->rounds()));
  return absl::OkStatus();
}

void SyncServer::Order(const CheckpointOrder& order) {
  order_ = order;
  if (order.at_once()) Save(order.number(), order.halt());
}

void SyncServer::Save(uint64_t number, bool halt) {
  if (number <= saved_) return;
  CheckpointShare& share = share_.emplace();
  share.number = saved_ = number;
  share.halt = halt;
  AddState(share);
}

void SyncServer::AddState(CheckpointShare& share) const {
  for (const auto& [index, chunk] : chunks_) chunk.Save(share);
}

void SyncServer::HashReplica(int64_t rounds) {
  if (!rules_.holds_model) return;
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
    if (awaits_reports ? !controller_->HasReport(rank)
                       : open != chunks_.end() && !open->second.reducer().Has(rank))
      awaited.push_back(plan_.workers(rank).name());
  }
  ShardStatus status = status_;
  if (controller_.has_value()) status.set_rounds(std::max(status.rounds(), controller_->rounds()));
  status.set_waiting_for(absl::StrJoin(awaited, ", "));
  return status;
}

}  // namespace tandem
