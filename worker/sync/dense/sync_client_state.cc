// A SyncClient's state on its way to and from joiners and checkpoints.

#include <utility>

#include "common/base/status.h"
#include "common/placement/plan.h"
#include "worker/sync/dense/sync_client.h"
#include "xxhash.h"

namespace tandem {
namespace {

constexpr size_t kGuestPiece = kLargestChunk * sizeof(float);

uint64_t HashOf(const std::string& bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

}  // namespace

void SyncClient::SetClock(double train_seconds, double wait_seconds) {
  progress_.set_train_seconds(train_seconds);
  progress_.set_wait_seconds(wait_seconds);
}

Progress SyncClient::ProgressToPassOn() const {
  Progress progress = progress_;
  if (job_.sync().has_bsp() && model_.optimizer_updates != nullptr) {
    progress.set_optimizer_updates(*model_.optimizer_updates);
  }
  if (model_.guest_state != nullptr) {
    progress.set_guest_state_bytes(std::ssize(model_.guest_state->shared));
    progress.set_guest_state_hash(HashOf(model_.guest_state->shared));
  }
  return progress;
}

void SyncClient::TakeProgress(const Progress& progress, bool joiner) {
  progress_ = progress;
  has_model_ = true;
  if (model_.optimizer_updates != nullptr) *model_.optimizer_updates = progress.optimizer_updates();
  step_scheduler_.StartAt(progress.rounds(), progress.examples() / job_.batch_size(), joiner);
  if (judged() || !progress.evaluate()) step_scheduler_.OnEvalResult(done());
}

// It all comes from the donor of chunk 0, since no two guests' states need be the same bytes.
void SyncClient::DonateGuestState(int owner) {
  const std::string_view state = model_.guest_state->shared;
  for (size_t at = 0; at < state.size(); at += kGuestPiece) {
    WorkerFrame frame;
    frame.mutable_snapshot()->set_guest_state(state.substr(at, kGuestPiece));
    frame.mutable_snapshot()->set_guest_state_offset(static_cast<int64_t>(at));
    send_(owner, std::move(frame));
  }
}

bool SyncClient::TakeGuestState(const Progress& progress) {
  std::string state = std::exchange(joining_guest_state_, "");
  if (HashOf(state) != progress.guest_state_hash()) return false;
  *model_.guest_state = {.shared = std::move(state)};
  return true;
}

absl::Status SyncClient::Donate() {
  const Progress progress = ProgressToPassOn();
  for (int chunk = 0; chunk < plan_.chunks_size(); ++chunk) {
    const auto want = wanted_.find(plan_.chunks(chunk).owner());
    if (want == wanted_.end() || want->second > version()) continue;
    if (chunk == 0 && model_.guest_state != nullptr) DonateGuestState(want->first);
    WorkerFrame frame;
    Snapshot& snapshot = *frame.mutable_snapshot();
    snapshot.set_version(version());
    snapshot.set_chunk(chunk);
    *snapshot.mutable_progress() = progress;
    RETURN_IF_ERROR(arrays_.Pack(snapshot));
    if (const Reply* reply = resend_buffer_.ReplyFor(chunk);
        reply != nullptr && reply->round() < progress_.rounds()) {
      *snapshot.mutable_reply() = *reply;
    }
    send_(want->first, std::move(frame));
  }
  std::erase_if(wanted_, [&](const auto& want) { return want.second <= version(); });
  return absl::OkStatus();
}

void SyncClient::SendSnapshotRequest(int owner) {
  WorkerFrame frame;
  frame.mutable_snapshot_request()->set_version(joining_version_);
  send_(owner, std::move(frame));
}

// Rounds wait for a joiner, so donors are at most a round and an evaluation result apart, and do
// not move on.
absl::Status SyncClient::ReceiveSnapshot(int owner, const Snapshot& snapshot) {
  RETURN_IF_ERROR(CheckOwner(owner, snapshot.chunk()));
  if (has_model_) return absl::OkStatus();
  if (!snapshot.guest_state().empty()) {
    if (snapshot.guest_state_offset() == 0) joining_guest_state_.clear();
    joining_guest_state_ += snapshot.guest_state();
    return absl::OkStatus();
  }
  if (snapshot.version() > joining_version_) {
    joining_version_ = snapshot.version();
    std::set<int> outdated;
    for (const int chunk : std::exchange(joined_chunks_, {}))
      outdated.insert(plan_.chunks(chunk).owner());
    for (const int other : outdated) SendSnapshotRequest(other);
    resend_buffer_ = ResendBuffer();
  } else if (snapshot.version() < joining_version_) {
    // Each owner's chunks come in ascending order, so this asks once.
    const auto first = std::ranges::find(plan_.chunks(), owner, &Plan::Chunk::owner);
    if (snapshot.chunk() == first - plan_.chunks().begin()) SendSnapshotRequest(owner);
    return absl::OkStatus();
  }
  // It has come in on a donation to another joiner, and its own is yet to start.
  if (snapshot.chunk() == 0 && model_.guest_state != nullptr &&
      !TakeGuestState(snapshot.progress()))
    return absl::OkStatus();
  RETURN_IF_ERROR(arrays_.Unpack(snapshot));
  if (snapshot.has_reply()) {
    RETURN_IF_ERROR(CheckOwner(owner, snapshot.reply().chunk()));
    resend_buffer_.OnReply(snapshot.reply(), std::nullopt);
  }
  joined_chunks_.insert(snapshot.chunk());
  if (std::ssize(joined_chunks_) < plan_.chunks_size()) return absl::OkStatus();
  replica_.FollowGlobalWeights();
  RETURN_IF_ERROR(replica_.HashStatistics());
  // Under BSP a guest's first push has a step, or it would have to run its optimizer before its
  // program has come to its loop. If that round has ended without it, only a gradient is lost.
  TakeProgress(snapshot.progress(), /*joiner=*/ReplicasAreIdentical(job_));
  for (int other = 0; other < OwnerCount(plan_); ++other) Resend(other);
  return absl::OkStatus();
}

void SyncClient::SendSave(int owner) {
  WorkerFrame frame;
  frame.mutable_save()->set_checkpoint(saved_);
  frame.mutable_save()->set_halt(saved_ == halt_at_);
  send_(owner, std::move(frame));
}

absl::StatusOr<CheckpointShare> SyncClient::Save(int64_t data_position) {
  CheckpointShare share;
  share.number = saved_ = std::exchange(save_due_, 0);
  share.halt = share.number == halt_at_;
  for (int owner = 0; owner < OwnerCount(plan_); ++owner) SendSave(owner);
  const bool first = TurnOf(plan_, rank_).index == 0;
  if (first) *share.manifest.mutable_progress() = ProgressToPassOn();
  Manifest::Worker& own = *share.manifest.add_workers();
  own.set_rank(rank_);
  own.set_steps(step_scheduler_.steps());
  own.set_steps_since_push(step_scheduler_.steps_since_push());
  own.mutable_pushed_at()->Assign(pushed_at_.begin(), pushed_at_.end());
  if (model_.optimizer_updates != nullptr) own.set_optimizer_updates(*model_.optimizer_updates);
  own.set_data_position(data_position);
  if (const GuestState* guest = model_.guest_state) {
    share.AddBytes(kGuestOwnState, rank_, guest->own);
    own.set_guest_own_bytes(std::ssize(guest->own));
    if (first) {
      share.AddBytes(kGuestState, std::nullopt, guest->shared);
      share.AddBytes(kGuestOptimizerState, std::nullopt, guest->optimizer);
      share.manifest.set_guest_optimizer_bytes(std::ssize(guest->optimizer));
    }
  }
  RETURN_IF_ERROR(arrays_.Save(rank_, first, share));
  return share;
}

absl::Status SyncClient::RestoreGuestState(const CheckpointReader& checkpoint,
                                           const std::optional<Manifest::Worker>& own) {
  const Manifest& manifest = checkpoint.manifest();
  GuestState& state = *model_.guest_state = {};
  ASSIGN_OR_RETURN(state.shared, checkpoint.ReadBytes(kGuestState, std::nullopt,
                                                      manifest.progress().guest_state_bytes()));
  ASSIGN_OR_RETURN(state.optimizer, checkpoint.ReadBytes(kGuestOptimizerState, std::nullopt,
                                                         manifest.guest_optimizer_bytes()));
  if (!own.has_value()) return absl::OkStatus();
  ASSIGN_OR_RETURN(state.own,
                   checkpoint.ReadBytes(kGuestOwnState, own->rank(), own->guest_own_bytes()));
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Manifest::Worker>> SyncClient::Restore(
    const CheckpointReader& checkpoint) {
  const Manifest& manifest = checkpoint.manifest();
  const bool has_state = checkpoint.HasStateFor(job_);
  const Turn turn = TurnOf(plan_, rank_);
  std::optional<Manifest::Worker> own;
  if (has_state && turn.of == manifest.workers_size() &&
      manifest.job().batch_size() == job_.batch_size()) {
    own = manifest.workers(turn.index);
  }
  // Statistics that the checkpoint lacks keep their first values.
  replica_.Start();
  RETURN_IF_ERROR(arrays_.Load(checkpoint, /*models_only=*/!has_state,
                               own.has_value() ? std::optional(own->rank()) : std::nullopt));
  if (model_.guest_state != nullptr) RETURN_IF_ERROR(RestoreGuestState(checkpoint, own));
  if (own.has_value()) {
    step_scheduler_.SetSteps(own->steps(), own->steps_since_push());
    pushed_at_.assign(own->pushed_at().begin(), own->pushed_at().end());
    // The resumed job's plan may have more fragments.
    pushed_at_.resize(Fragments(plan_), own->steps() - own->steps_since_push());
  } else {
    replica_.FollowGlobalWeights();
  }
  // Under BSP a guest's saved statistics may hold a forward pass that no round has carried.
  if (!job_.sync().has_bsp()) RETURN_IF_ERROR(replica_.HashStatistics());

  // Like any start, this one opens with a partial evaluation.
  Progress progress = manifest.progress();
  // A guest's batch size only scales its count of steps.
  if (HasGuests(job_))
    progress.set_examples(progress.examples() / manifest.job().batch_size() * job_.batch_size());
  progress.clear_eval_result();
  progress.set_evaluate(true);
  progress.set_last(Milestones(job_, plan_).Ends(progress.examples()));
  if (best_ == nullptr) progress.clear_best();
  if (!has_state) progress.clear_optimizer_updates();
  if (own.has_value()) progress.set_optimizer_updates(own->optimizer_updates());
  TakeProgress(progress, /*joiner=*/false);
  progress_.clear_optimizer_updates();
  return own;
}

}  // namespace tandem
