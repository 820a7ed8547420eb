#include "worker/sync/dense/dense_sync.h"

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/layout/layout.h"
#include "kernels/ops/ops.h"

namespace tandem {

DenseSync::DenseSync(const SyncContext& context, Device* device, float* weights, float* gradient)
    : rounds_(context.rounds),
      send_(context.send),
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
  rounds_->options().has_residuals = HasResiduals(rounds_->job(), ParameterCount(plan().layout()));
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
  snapshots_.Regroup();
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
  if (action == Action::kPush) return SendPushes();
  if (action == Action::kEvaluate) return PrepareEvaluation();
  if (action == Action::kDonate) return snapshots_.Donate();
  if (action == Action::kMerge) replica_.Merge();
  return absl::OkStatus();
}

// A NaN or infinite update touches neither the residual nor the network.
absl::Status DenseSync::SendPushes() {
  const RoundClient::RoundPush& order = rounds_->push();
  replica_.Begin(order.round, order.kept, order.whole);
  ASSIGN_OR_RETURN(const bool finite, replica_.UpdateIsFinite());
  if (!finite) {
    return absl::OutOfRangeError(absl::StrCat("the update is NaN or infinite at step ",
                                              rounds_->step_scheduler().steps(),
                                              "; try a lower learning rate"));
  }
  rounds_->ExpectAnswer();
  return replica_.Encode(
      order.samples > 0, while_encoding_, [&](int chunk, const absl::Cord& payload) {
        WorkerFrame frame;
        Push& push = *frame.mutable_push();
        push.set_round(order.round);
        push.set_chunk(chunk);
        push.set_samples(payload.empty() ? 0 : order.samples);
        push.set_kept(order.kept);
        push.set_raw(order.whole);
        push.set_payload(payload);
        resend_buffer_.OnPushed(push);
        send_({Channel::kChunks, plan().chunks(chunk).owner()}, std::move(frame));
      });
}

absl::Status DenseSync::PrepareEvaluation() {
  const int64_t rounds = rounds_->progress().rounds();
  if (rounds == 0) RETURN_IF_ERROR(replica_.HashStatistics());
  if (std::exchange(hashed_rounds_, rounds) != rounds) {
    for (int owner = 0; owner < OwnerCount(plan()); ++owner) RequestHash(owner);
  }
  return replica_.status();
}

// Called during an evaluation. No round can end before this worker's next push, so the owner still
// holds the model that is tested.
void DenseSync::RequestHash(int owner) {
  if (hashed_rounds_ == 0 || !OwnersHoldModel(rounds_->job(), plan()) ||
      TurnOf(plan(), rounds_->rank()).index != 0)
    return;
  WorkerFrame frame;
  frame.set_hash_request(hashed_rounds_);
  send_({Channel::kChunks, owner}, std::move(frame));
}

void DenseSync::Resend(int owner) {
  snapshots_.OnOpened(owner);
  if (!rounds_->has_model()) return;
  if (rounds_->Next() == Action::kAwaitEvalResult) RequestHash(owner);
  for (WorkerFrame& frame : resend_buffer_.FramesFor(plan(), owner))
    send_({Channel::kChunks, owner}, std::move(frame));
}

absl::Status DenseSync::Receive(StreamId stream, const OwnerFrame& frame) {
  if (frame.has_reply()) return TakeReply(stream.owner, frame.reply());
  if (frame.has_snapshot()) return TakeSnapshot(stream.owner, frame.snapshot());
  if (frame.has_opened()) {
    Resend(stream.owner);
  } else if (frame.has_snapshot_request()) {
    snapshots_.OnRequest(stream.owner, frame.snapshot_request().version());
  } else {
    return Invalid("it is not a frame that this owner may send");
  }
  return absl::OkStatus();
}

absl::Status DenseSync::CheckOwner(int owner, int chunk) const {
  if (chunk >= 0 && chunk < plan().chunks_size() && plan().chunks(chunk).owner() == owner)
    return absl::OkStatus();
  return Invalid("chunk ", chunk, " is not that owner's");
}

absl::Status DenseSync::TakeReply(int owner, const Reply& reply) {
  const int chunk = reply.chunk();
  RETURN_IF_ERROR(CheckOwner(owner, chunk));
  // A reply that comes before this worker's push comes again after it.
  if (reply.round() != rounds_->push().round || !resend_buffer_.Awaits(chunk))
    return absl::OkStatus();
  RETURN_IF_ERROR(replica_.Accept(chunk, reply.kept(), reply.payload()));
  resend_buffer_.OnReply(reply, plan().chunks(chunk).since());
  if (!resend_buffer_.FirstAwaited().has_value()) rounds_->OnAnswer();
  return absl::OkStatus();
}

absl::Status DenseSync::TakeSnapshot(int owner, const Snapshot& snapshot) {
  RETURN_IF_ERROR(CheckOwner(owner, snapshot.chunk()));
  if (snapshot.has_reply()) RETURN_IF_ERROR(CheckOwner(owner, snapshot.reply().chunk()));
  ASSIGN_OR_RETURN(const bool joined, snapshots_.Take(owner, snapshot));
  if (!joined) return absl::OkStatus();
  replica_.FollowGlobalWeights();
  for (int other = 0; other < OwnerCount(plan()); ++other) Resend(other);
  return replica_.HashStatistics();
}

std::string DenseSync::WaitingFor(Action next) const {
  const std::optional<int> chunk = resend_buffer_.FirstAwaited();
  if (next != Action::kAwaitReply || !chunk.has_value()) return "";
  return absl::StrCat("round ", rounds_->push().round, " from ",
                      DescribeOwner(plan(), plan().chunks(*chunk).owner()));
}

}  // namespace tandem
