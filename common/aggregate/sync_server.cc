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
namespace {

OwnerFrame& Post(SyncServer::OutgoingFrames& out, std::vector<int> ranks) {
  return out.emplace_back(std::move(ranks)).frame;
}

}  // namespace

SyncServer::SyncServer(const Job& job, const Plan& plan)
    : job_(job), plan_(plan), rules_(job, plan), eval_aggregator_(job, &plan_) {}

absl::StatusOr<std::unique_ptr<SyncServer>> SyncServer::Create(const Job& job, const Plan& plan,
                                                               int index) {
  std::unique_ptr<SyncServer> owner(new SyncServer(job, plan));
  RETURN_IF_ERROR(owner->Regroup(plan, index));
  owner->HashReplica(0);
  return owner;
}

absl::Status SyncServer::Restore(const CheckpointReader& checkpoint) {
  if (!checkpoint.HasStateFor(job_)) return absl::OkStatus();
  for (auto& [index, chunk] : chunks_) RETURN_IF_ERROR(chunk.Restore(checkpoint));
  return absl::OkStatus();
}

absl::Status SyncServer::Regroup(const Plan& plan, int index) {
  plan_ = plan;
  index_ = index;
  everyone_ = RanksTakingPart(plan);
  rules_.holds_model = OwnersHoldModel(job_, plan);
  if (!rules_.holds_model) status_.clear_replica_hash();
  eval_aggregator_.Regroup();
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
    if (place.owner() != index) continue;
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
  if (frame.has_push()) return TakePush(rank, *frame.mutable_push(), now, out);
  if (frame.has_reply()) return TakeReply(frame.reply(), out);
  if (frame.has_snapshot()) {
    *Post(out, {donor_picker_.joiners().begin(), donor_picker_.joiners().end()})
         .mutable_snapshot() = std::move(*frame.mutable_snapshot());
  } else if (frame.has_save()) {
    Save(frame.save().checkpoint(), frame.save().halt());
  } else if (frame.has_eval_result() && chunks_.contains(0)) {
    if (eval_aggregator_.Adopt(frame.eval_result()))
      *Post(out, everyone_).mutable_eval_result() = frame.eval_result();
  } else if (frame.has_eval_partial() && chunks_.contains(0)) {
    ASSIGN_OR_RETURN(const std::optional<EvalResult> eval_result,
                     eval_aggregator_.Add(rank, frame.eval_partial()));
    if (eval_result.has_value()) *Post(out, everyone_).mutable_eval_result() = *eval_result;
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

absl::Status SyncServer::TakePush(int rank, Push& push, double now, OutgoingFrames& out) {
  const int index = push.chunk();
  ASSIGN_OR_RETURN(OwnedChunk * chunk, Find(index));
  const std::optional<Reply>& reply = chunk->reply();
  if (reply.has_value() && reply->round() == push.round()) {
    *Post(out, {rank}).mutable_reply() = *reply;
    return absl::OkStatus();
  }
  const int64_t held = chunk->reducer().HeldBytes(rank);
  RETURN_IF_ERROR(chunk->Add(rank, std::move(push), now));
  held_bytes_[rank] += chunk->reducer().HeldBytes(rank) - held;
  if (!chunk->reducer().Complete() || plan_.paused()) return absl::OkStatus();

  const bool calls =
      index == 0 && order_.number() > called_ && chunk->open_round() + 1 >= order_.rounds();
  if (calls) called_ = order_.number();
  CountHeld(*chunk, -1);
  RETURN_IF_ERROR(chunk->Publish(calls ? order_ : CheckpointOrder::default_instance()));
  if (!reply.has_value()) return absl::InternalError("the round left no reply");
  *Post(out, everyone_).mutable_reply() = *reply;
  status_.set_rounds(std::max(status_.rounds(), chunk->rounds()));
  if (++replies_ % std::ssize(chunks_) == 0 && reply->evaluate()) HashReplica(chunk->rounds());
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
  if (!rules_.holds_model || rules_.fragments > 1) return;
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
  std::vector<std::string> awaited;
  for (const int rank : everyone_) {
    if (open != chunks_.end() && !open->second.reducer().Has(rank))
      awaited.push_back(plan_.workers(rank).name());
  }
  ShardStatus status = status_;
  status.set_waiting_for(absl::StrJoin(awaited, ", "));
  return status;
}

}  // namespace tandem
