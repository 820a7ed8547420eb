// A JobRun's models, checkpoints and traces: when they are asked for, and what their outcome means.

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/checkpoint/checkpoint.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"
#include "server/coordinator/job/job_run.h"

namespace tandem {
namespace {

using absl::StrCat;

constexpr double kRetryModelSeconds = 3;

}  // namespace

void JobRun::OnSearched(uint64_t search, absl::StatusOr<std::optional<FoundCheckpoint>> found,
                        const std::vector<std::string>& skipped) {
  if (search == 0 || search != search_) return;
  JobStatus& status = *record_.mutable_status();
  if (absl::IsUnavailable(found.status())) {
    held_up_by_ = StrCat("its store: ", found.status().message());
    return;
  }
  WithdrawWarning(JobRecord::STARTED_FROM_MODEL_ALONE);
  for (const std::string& warning : skipped) Warn(warning);
  if (!found.ok()) return Fail(std::string(found.status().message()), IsBadInput(found.status()));
  std::optional<FoundCheckpoint> checkpoint = *std::move(found);
  const Progress& progress =
      checkpoint.has_value() ? checkpoint->manifest.progress() : Progress::default_instance();
  if (checkpoint.has_value()) {
    const Manifest& manifest = checkpoint->manifest;
    if (const absl::Status same = CheckSameModel(manifest.job().model(), job().model());
        !same.ok()) {
      return Fail(StrCat("checkpoint ", checkpoint->name, " ", same.message()), /*bad_input=*/true);
    }
    attempt_.set_checkpoint(checkpoint->name);
    *attempt_.mutable_schema() = manifest.schema();
    attempt_.set_data_digest(manifest.data_digest());
    *attempt_.mutable_part_digests() = manifest.part_digests();
    attempt_.set_init_digest(manifest.init_digest());
    saved_layout_ = manifest.layout();
    saved_without_large_buffers_ = manifest.guest_optimizer_bytes() == 0 && !manifest.model_only();
    status.set_checkpoint_round(progress.rounds());
    Note(StrCat("starting from checkpoint ", checkpoint->name, ", of round ", progress.rounds()));
    if (manifest.model_only()) {
      Warn(StrCat("checkpoint ", checkpoint->name,
                  " was cut short after the model, so the optimizers start afresh"),
           JobRecord::STARTED_FROM_MODEL_ALONE);
    }
  } else if (status.has_checkpoint_round()) {
    // The store may just not be mounted, and starting anew would bury what it holds.
    return Fail(StrCat("its checkpoint of round ", status.checkpoint_round(),
                       " is not in its store; put it back, or start a new job"),
                /*bad_input=*/true);
  } else if (record_.has_trained()) {
    Note("there is no checkpoint, so it starts from the beginning");
  }
  if (record_.has_trained()) status.set_resumed_from_round(progress.rounds());
  status.set_rounds(progress.rounds());
  status.set_examples(progress.examples());
  status.set_train_seconds(progress.train_seconds());
  search_ = 0;
  held_up_by_.clear();
  stage_ = Stage::kWorkersRead;
  orders_changed_ = true;
  Announce();
}

void JobRun::Finish() {
  if (!model_stored_ && job().model().guest().store()) {
    if (term_->now >= retry_model_at_) RequestModel();
  } else if (!checkpointer_.has_value() || !checkpointer_->requested()) {
    // A cancel that has come too late leaves the job's outcome alone.
    record_.ending().state() == JobStatus::FAILED ? EndAsRecorded() : End(JobStatus::SUCCEEDED);
  }
}

void JobRun::RequestModel() {
  if (open_request_ == 0) {
    open_request_ = term_->NextNumber();
    orders_changed_ = true;
    Announce();
  }
}

void JobRun::OnModelStored(uint64_t request, const absl::StatusOr<StoredFile>& file) {
  if (request == 0 || request != open_request_) return;
  open_request_ = 0;
  orders_changed_ = true;
  JobStatus& status = *record_.mutable_status();
  last_store_status_ = file.status();
  if (file.ok()) {
    status.set_model_hash(HashText(file->hash + file->table_hash));
    status.set_table_rows(file->table_rows);
    record_.clear_checkpoint_is_later();
    WithdrawWarning(JobRecord::MODEL_NOT_STORED);
    record_changed_ = true;
  }
  if (stage_ != Stage::kStoring) return Announce();
  const std::string& expected =
      members_.WorkerReport(members_.FirstHolder().value_or(0)).worker().replica_hash();
  if (!file.ok()) {
    // The workers keep the model until there is room for it.
    Warn(StrCat("cannot store the model: ", file.status().message()), JobRecord::MODEL_NOT_STORED);
    retry_model_at_ = term_->now + kRetryModelSeconds;
    if (halt_.has_value()) ++halt_->failures;
  } else if (HashText(file->hash) != expected && ReplicasAreIdentical(job())) {
    status.clear_model_hash();
    Fail(StrCat("the stored model has the hash ", HashText(file->hash), " but the workers' has ",
                expected));
  } else {
    model_stored_ = true;
    Finish();
  }
  Announce();
}

void JobRun::RequestTrace() {
  if (stage_ != Stage::kTraining) return;
  trace_request_ = term_->NextNumber();
  orders_changed_ = true;
  Announce();
}

bool JobRun::HasTrace() const {
  return trace_request_ == 0 || std::ranges::all_of(RanksTakingPart(plan()), [this](int rank) {
           return members_.WorkerReport(rank).trace_request() == trace_request_;
         });
}

JobTrace JobRun::TakeTrace() {
  orders_changed_ = std::exchange(trace_request_, 0) != 0;
  Announce();
  JobTrace trace;
  for (const auto& [name, spans] : traces_) *trace.add_workers() = spans;
  return trace;
}

bool JobRun::WantsCheckpoint(uint64_t number) const {
  return number != 0 && checkpointer_.has_value() && checkpointer_->order().number() == number;
}

bool JobRun::AwaitsModelOf(uint64_t number) const {
  return checkpointer_.has_value() && WantsCheckpoint(number) && !checkpointer_->model_is_stored();
}

void JobRun::OnPieceStored(const CheckpointPiece& piece) {
  if (!checkpointer_.has_value() || !WantsCheckpoint(piece.number())) return;
  checkpointer_->Count(piece);
  ++pieces_stored_;
  JobStatus& status = *record_.mutable_status();
  status.set_checkpoint_bytes(status.checkpoint_bytes() + std::ssize(piece.data()));
}

uint64_t JobRun::last_closed_checkpoint() const {
  return checkpointer_.has_value() && checkpointer_->open() ? checkpointer_->order().number() - 1
                                                            : term_->LastNumber();
}

std::optional<Manifest> JobRun::OnShare(uint64_t number, uint64_t ticket, const Manifest& share) {
  if (!checkpointer_.has_value() || !WantsCheckpoint(number)) return std::nullopt;
  std::optional<Manifest> manifest = checkpointer_->Add(ticket, share);
  if (!manifest.has_value()) return std::nullopt;
  *manifest->mutable_job() = job();
  *manifest->mutable_schema() = schema();
  manifest->set_data_digest(attempt_.data_digest());
  for (const uint64_t digest : attempt_.part_digests()) {
    if (digest != 0) manifest->add_part_digests(digest);
  }
  manifest->set_init_digest(attempt_.init_digest());
  *manifest->mutable_layout() = plan().layout();
  return manifest;
}

void JobRun::OnCheckpointStored(uint64_t number, const absl::StatusOr<Manifest>& manifest) {
  if (!checkpointer_.has_value() || !WantsCheckpoint(number)) return;
  JobStatus& status = *record_.mutable_status();
  const bool halted = checkpointer_->order().halt();
  if (manifest.ok()) {
    const int64_t rounds = manifest->progress().rounds();
    record_.clear_restarts();
    record_.set_checkpoint_is_later(true);
    status.set_checkpoint_round(rounds);
    status.set_checkpoint_time(term_->now + term_->unix_offset);
    // The workers' reports may be older.
    if (rounds > status.rounds()) {
      status.set_rounds(rounds);
      status.set_examples(manifest->progress().examples());
    }
    record_changed_ = true;
    if (manifest->model_only()) {
      checkpointer_->OnModelStored();
      return Announce();
    }
    checkpointer_->Close(rounds);
    WithdrawWarning(JobRecord::CHECKPOINT_NOT_STORED);
    Note(StrCat("stored checkpoint ", CheckpointName(number), ", of round ", rounds));
    if (halted && stage_ == Stage::kTraining) return OnHalted();
  } else {
    checkpointer_->Close(std::nullopt);
    Warn(StrCat("cannot store a checkpoint: ", manifest.status().message()),
         JobRecord::CHECKPOINT_NOT_STORED);
    if (halt_.has_value()) ++halt_->failures;
  }
  orders_changed_ = true;
  if (stage_ == Stage::kStoring) Finish();
  Announce();
}

}  // namespace tandem
