#include "worker/sync/dense/dense_sync.h"

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/aggregate/reply_log.h"
#include "common/base/status.h"
#include "common/layout/layout.h"
#include "kernels/ops/ops.h"

namespace tandem {

DenseSync::DenseSync(const SyncContext& context, Device* device, float* weights, float* gradient)
    : rounds_(context.rounds),
      send_(context.send),
      screens_updates_(Policy::From(rounds_->job()).screens_updates),
      arena_(device),
      replica_(rounds_->job(), &plan(), rounds_->rank(), weights, gradient, arena_),
      best_(rounds_->job().eval().keep_best() ? arena_.New<float>(ValueCount(plan().layout()))
                                              : nullptr),
      snapshots_(context, &resend_buffer_) {
  using Scope = StateDict::Scope;
  StateDict& state = *context.state;
  state.Add({StateDict::kModel, replica_.global_weights(), Scope::kReplicated, /*is_model=*/true});
  state.Add({StateDict::kBest, best_, Scope::kReplicated, /*is_model=*/true});
  if (weights != replica_.global_weights())
    state.Add({"weights", weights, Scope::kPerWorker, /*is_model=*/true});
  state.Add({"residual", replica_.residual(), Scope::kPerWorker});
  rounds_->options().has_residuals = HasResiduals(rounds_->job());
}

absl::StatusOr<std::unique_ptr<DenseSync>> DenseSync::Create(const SyncContext& context,
                                                             Device* device, float* weights,
                                                             float* gradient, bool overlaps_step) {
  std::unique_ptr<DenseSync> sync(new DenseSync(context, device, weights, gradient));
  if (overlaps_step) sync->while_encoding_ = context.start_next_step;
  RETURN_IF_ERROR(sync->Start(context));
  return sync;
}

absl::Status DenseSync::Start(const SyncContext& context) {
  RETURN_IF_ERROR(arena_.status());
  replica_.Start();
  if (!context.resume.has_value()) return absl::OkStatus();
  const ResumePoint& point = *context.resume;
  RETURN_IF_ERROR(context.state->Load(point));
  if (!point.own.has_value()) replica_.FollowGlobalWeights();
  // Under BSP the saved statistics may hold a forward pass that no round has carried.
  return rounds_->job().sync().has_bsp() ? absl::OkStatus() : replica_.HashStatistics();
}

absl::Status DenseSync::Regroup() {
  snapshots_.DropDonations();
  return absl::OkStatus();
}

// No merge comes between an evaluation's result and this call, so the global model is the one
// tested.
void DenseSync::Observe(Action /*next*/) {
  if (std::exchange(bests_copied_, rounds_->bests_found()) != rounds_->bests_found())
    arena_.device().Run(
        ops::Scale{best_, replica_.global_weights(), 1, ValueCount(plan().layout())});
}

absl::Status DenseSync::Perform(Action action) {
  if (action == Action::kPush) return BeginPushes();
  if (action == Action::kReleasePush) return SendPushes();
  if (action == Action::kPass) return Pass();
  if (action == Action::kEvaluate) return PrepareEvaluation();
  if (action == Action::kDonate) return snapshots_.Donate();
  if (action == Action::kMerge) Merge();
  return absl::OkStatus();
}

// A NaN or infinite update touches neither the residual nor the network.
absl::Status DenseSync::BeginPushes() {
  const RoundClient::RoundPush& order = rounds_->push();
  replica_.Begin(order.round, order.kept, order.whole);
  std::optional<Replica::Measure> measure;
  if (screens_updates_) {
    ASSIGN_OR_RETURN(measure, replica_.MeasureUpdate());
  }
  ASSIGN_OR_RETURN(const bool finite, replica_.UpdateIsFinite(measure));
  if (!finite) {
    return absl::OutOfRangeError(absl::StrCat("the update is NaN or infinite at step ",
                                              rounds_->step_scheduler().steps(),
                                              "; try a lower learning rate"));
  }
  rounds_->ExpectAnswer();
  const bool held =
      measure.has_value() && rounds_->ReportUpdate(measure->norm, std::move(measure->sketch));
  return held ? absl::OkStatus() : SendPushes();
}

absl::Status DenseSync::SendPushes() {
  const RoundClient::RoundPush& order = rounds_->push();
  if (order.scale < 1) replica_.ScaleUpdate(order.scale);
  RETURN_IF_ERROR(replica_.Encode(
      order.samples > 0, while_encoding_, [&](int chunk, const absl::Cord& payload) {
        WorkerFrame frame;
        Push& push = *frame.mutable_push();
        push.set_round(order.round);
        push.set_chunk(chunk);
        push.set_samples(payload.empty() ? 0 : order.samples);
        push.set_kept(order.kept);
        push.set_annealed(order.annealed);
        push.set_raw(order.whole);
        push.set_awaits_all(order.awaits_all);
        push.set_payload(payload);
        resend_buffer_.OnPushed(push);
        send_({Channel::kChunks, plan().chunks(chunk).owner()}, std::move(frame));
      }));
  return AwaitReplies();
}

absl::Status DenseSync::Pass() {
  replica_.Pass(round());
  for (int owner = 0; owner < OwnerCount(plan()); ++owner) SendPosition(owner);
  rounds_->ExpectAnswer();
  return AwaitReplies();
}

void DenseSync::SendPosition(int owner) {
  WorkerFrame frame;
  frame.mutable_position()->set_round(round());
  frame.mutable_position()->set_passes(rounds_->passing());
  send_({Channel::kChunks, owner}, std::move(frame));
}

absl::Status DenseSync::AwaitReplies() {
  const std::vector<int> chunks = ChunksOfRound(plan(), round());
  missing_.insert(chunks.begin(), chunks.end());
  for (const int chunk : chunks) {
    if (const Reply* reply = resend_buffer_.ReplyFor(round(), chunk))
      RETURN_IF_ERROR(Accept(*reply));
  }
  return absl::OkStatus();
}

absl::Status DenseSync::Accept(const Reply& reply) {
  const int chunk = reply.chunk();
  RETURN_IF_ERROR(replica_.Accept(chunk, reply.kept(), reply.payload()));
  if (const Push* push = resend_buffer_.PushFor(chunk);
      push != nullptr && (push->samples() == 0 || !rounds_->has_quorum()))
    resend_buffer_.OnAnswered(chunk);
  missing_.erase(chunk);
  if (missing_.empty()) rounds_->OnAnswer();
  return absl::OkStatus();
}

void DenseSync::Merge() {
  const bool counted = resend_buffer_.IsCountedBy(round());
  replica_.Merge(counted);
  rounds_->SetPushesUncounted(!counted);
  resend_buffer_.ForgetRepliesBefore(round());
}

absl::Status DenseSync::PrepareEvaluation() {
  const int64_t rounds = rounds_->progress().rounds();
  if (rounds == 0) RETURN_IF_ERROR(replica_.HashStatistics());
  if (std::exchange(hashed_rounds_, rounds) != rounds) {
    for (int owner = 0; owner < OwnerCount(plan()); ++owner) RequestHash(owner);
  }
  return replica_.status();
}

// Called during an evaluation, before this worker's next push. An owner that has gone on without it
// keeps its last hash.
void DenseSync::RequestHash(int owner) {
  if (hashed_rounds_ == 0 || !OwnersHoldModel(rounds_->job(), plan()) ||
      rounds_->eval_share().value_or(Turn{.index = -1}).index != 0)
    return;
  WorkerFrame frame;
  frame.set_hash_request(hashed_rounds_);
  send_({Channel::kChunks, owner}, std::move(frame));
}

// Replies come first, so that a new owner knows which round is open.
void DenseSync::Resend(int owner) {
  if (rounds_->Next() == Action::kAwaitEvalResult) RequestHash(owner);
  for (Reply& reply : resend_buffer_.RepliesFor(plan(), owner)) {
    WorkerFrame frame;
    *frame.mutable_reply() = std::move(reply);
    send_({Channel::kChunks, owner}, std::move(frame));
  }
  if (rounds_->has_quorum()) SendPosition(owner);
  for (Push& push : resend_buffer_.PushesFor(plan(), owner)) {
    WorkerFrame frame;
    push.set_resent(rounds_->has_quorum());
    *frame.mutable_push() = std::move(push);
    send_({Channel::kChunks, owner}, std::move(frame));
  }
}

absl::Status DenseSync::Receive(StreamId stream, const OwnerFrame& frame) {
  const bool from_controller = stream.owner == ControllerOf(plan());
  if (frame.has_reply()) return TakeReply(stream.owner, frame.reply());
  if (frame.has_snapshot() && from_controller) return TakeSnapshot(frame.snapshot());
  if (frame.has_snapshot_request() && from_controller) {
    snapshots_.OnRequest(frame.snapshot_request());
    return absl::OkStatus();
  }
  if (!frame.has_opened() && !frame.has_resend())
    return Invalid("it is not a frame that this owner may send");
  if (!rounds_->has_model()) return from_controller ? snapshots_.Ask() : absl::OkStatus();
  if (frame.has_opened() && from_controller) snapshots_.DropDonations();
  Resend(stream.owner);
  return absl::OkStatus();
}

absl::Status DenseSync::TakeReply(int owner, const Reply& reply) {
  const int chunk = reply.chunk();
  if (!IsChunk(chunk) || plan().chunks(chunk).owner() != owner)
    return Invalid("chunk ", chunk, " is not that owner's");
  const bool awaited = reply.round() == round() && missing_.contains(chunk);
  if (rounds_->has_quorum()) {
    if (!rounds_->has_model() || reply.round() < round()) return absl::OkStatus();
    if (const Push* push = resend_buffer_.PushFor(chunk);
        push != nullptr && Counts(reply, rounds_->rank(), push->round()))
      resend_buffer_.OnCounted(chunk, reply.round());
  } else {
    // A reply that comes before this worker's push comes again after it. Any reply shows that
    // everyone has pushed that round, and so has merged the one before.
    if (!awaited) return absl::OkStatus();
    resend_buffer_.ForgetRepliesBefore(round());
  }
  resend_buffer_.OnReply(reply, plan().chunks(chunk).since());
  return awaited ? Accept(reply) : absl::OkStatus();
}

absl::Status DenseSync::TakeSnapshot(const Snapshot& snapshot) {
  if (!IsChunk(snapshot.chunk()) || !IsChunk(snapshot.reply().chunk()))
    return Invalid("the snapshot is of no chunk of this model");
  ASSIGN_OR_RETURN(const bool joined, snapshots_.Take(snapshot));
  if (!joined) return absl::OkStatus();
  replica_.FollowGlobalWeights();
  for (int other = 0; other < OwnerCount(plan()); ++other) Resend(other);
  return replica_.HashStatistics();
}

std::string DenseSync::WaitingFor(Action next) const {
  if (next != Action::kAwaitReply || missing_.empty()) return "";
  return absl::StrCat("round ", round(), " from ",
                      DescribeOwner(plan(), plan().chunks(*missing_.begin()).owner()));
}

}  // namespace tandem
