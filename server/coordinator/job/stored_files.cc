#include "server/coordinator/job/stored_files.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/checkpoint/checkpoint.h"
#include "common/layout/layout.h"
#include "server/coordinator/job/planned_stop.h"

namespace tandem {
namespace {

// The pause before the final model is asked for again doubles from the first to the longest.
constexpr double kFirstModelPauseSeconds = 3;
constexpr double kLongestModelPauseSeconds = 300;
constexpr int kMostModelFailures = 10;
// A refusal, unlike an outage or a full disk, seldom passes.
constexpr int kMostModelRefusals = 3;

bool HasGivenUpModel(JobRun& run) {
  return run.state().model_failures >=
         (IsBadInput(run.last_store_status()) ? kMostModelRefusals : kMostModelFailures);
}

bool IsModelDue(JobRun& run) {
  const AttemptState& state = run.state();
  if (state.model_failures == 0) return true;
  const double waited = run.term().now - state.model_failed_at;
  // A planned stop is the model's last chance, and has its own limit of failures.
  if (run.halting()) return waited >= kFirstModelPauseSeconds;
  return !HasGivenUpModel(run) &&
         waited >= std::min(std::ldexp(kFirstModelPauseSeconds, state.model_failures - 1),
                            kLongestModelPauseSeconds);
}

bool HasFinalCheckpoint(const JobRun& run) {
  const std::optional<Checkpointer>& checkpointer = run.state().checkpointer;
  if (!checkpointer.has_value() || checkpointer->requested()) return false;
  const JobStatus status = run.Status();
  return status.has_checkpoint_round() && status.checkpoint_round() == status.rounds();
}

}  // namespace

void OnSearched(JobRun& run, uint64_t search, absl::StatusOr<std::optional<FoundCheckpoint>> found,
                const std::vector<std::string>& skipped) {
  AttemptState& state = run.state();
  if (search == 0 || search != state.search) return;
  JobStatus& status = *run.record().mutable_status();
  if (absl::IsUnavailable(found.status())) {
    state.held_up_by = absl::StrCat("its store: ", found.status().message());
    return;
  }
  run.WithdrawWarning(JobRecord::STARTED_FROM_MODEL_ALONE);
  for (const std::string& warning : skipped) run.Warn(warning);
  if (!found.ok())
    return run.Fail(std::string(found.status().message()), IsBadInput(found.status()));
  std::optional<FoundCheckpoint> checkpoint = *std::move(found);
  const Progress& progress =
      checkpoint.has_value() ? checkpoint->manifest.progress() : Progress::default_instance();
  if (checkpoint.has_value()) {
    const Manifest& manifest = checkpoint->manifest;
    if (const absl::Status same = CheckSameModel(manifest.job().model(), run.job().model());
        !same.ok()) {
      return run.Fail(absl::StrCat("checkpoint ", checkpoint->name, " ", same.message()),
                      /*bad_input=*/true);
    }
    state.attempt.set_checkpoint(checkpoint->name);
    *state.attempt.mutable_schema() = manifest.schema();
    state.attempt.set_data_digest(manifest.data_digest());
    *state.attempt.mutable_part_digests() = manifest.part_digests();
    state.attempt.set_init_digest(manifest.init_digest());
    state.resume_manifest = manifest;
    status.set_checkpoint_round(progress.rounds());
    run.Note(absl::StrCat("starting from checkpoint ", checkpoint->name, ", of round ",
                          progress.rounds()));
    if (manifest.model_only()) {
      run.Warn(absl::StrCat("checkpoint ", checkpoint->name,
                            " was cut short after the model, so the optimizers start afresh"),
               JobRecord::STARTED_FROM_MODEL_ALONE);
    }
  } else if (status.has_checkpoint_round()) {
    // The store may just not be mounted, and starting anew would bury what it holds.
    return run.Fail(absl::StrCat("its checkpoint of round ", status.checkpoint_round(),
                                 " is not in its store; put it back, or start a new job"),
                    /*bad_input=*/true);
  } else if (run.record().has_trained()) {
    run.Note("there is no checkpoint, so it starts from the beginning");
  }
  if (run.record().has_trained()) status.set_resumed_from_round(progress.rounds());
  status.set_rounds(progress.rounds());
  status.set_examples(progress.examples());
  status.set_train_seconds(progress.train_seconds());
  state.search = 0;
  state.held_up_by.clear();
  state.stage = Stage::kWorkersRead;
  run.OnOrdersChanged();
  run.Announce();
}

void StoreResultsOrEnd(JobRun& run) {
  AttemptState& state = run.state();
  if (!state.model_stored && run.rules().stores_model) {
    if (IsModelDue(run)) return RequestModel(run);
    if (state.model_request == 0 && HasGivenUpModel(run) && HasFinalCheckpoint(run)) {
      run.WithdrawWarning(JobRecord::MODEL_NOT_STORED);
      run.Fail(absl::StrCat("cannot store the model: ", run.last_store_status().message(),
                            "; the last checkpoint has it, so export that, or mend the store and "
                            "resume the job"));
    }
  } else if (!state.checkpointer.has_value() || !state.checkpointer->requested()) {
    // A cancel that has come too late leaves the job's outcome alone.
    run.record().ending().state() == JobStatus::FAILED ? run.EndAsRecorded()
                                                       : run.End(JobStatus::SUCCEEDED);
  }
}

void RequestModel(JobRun& run) {
  AttemptState& state = run.state();
  if (state.model_request == 0) {
    state.model_request = run.term().NextNumber();
    run.OnOrdersChanged();
    run.Announce();
  }
}

void OnModelStored(JobRun& run, uint64_t request, const absl::StatusOr<StoredFile>& file) {
  AttemptState& state = run.state();
  if (request == 0 || request != state.model_request) return;
  state.model_request = 0;
  run.OnOrdersChanged();
  JobStatus& status = *run.record().mutable_status();
  run.last_store_status() = file.status();
  if (file.ok()) {
    status.set_model_hash(HashText(file->hash + file->table_hash));
    status.set_table_rows(file->table_rows);
    run.record().clear_checkpoint_is_later();
    run.WithdrawWarning(JobRecord::MODEL_NOT_STORED);
    run.OnRecordChanged();
  }
  if (state.stage != Stage::kStoring) return run.Announce();
  const std::string& expected =
      state.members.WorkerReport(state.members.FirstHolder().value_or(0)).worker().replica_hash();
  if (!file.ok()) {
    // The workers keep the model until there is room for it.
    ++state.model_failures;
    state.model_failed_at = run.term().now;
    run.Warn(absl::StrCat(
                 "cannot store the model: ", file.status().message(),
                 HasGivenUpModel(run) ? "; mend the store, and `tandem export` tries again" : ""),
             JobRecord::MODEL_NOT_STORED);
    if (state.halt.has_value()) ++state.halt->failures;
  } else if (HashText(file->hash) != expected && run.rules().checks_model_hash) {
    status.clear_model_hash();
    run.Fail(absl::StrCat("the stored model has the hash ", HashText(file->hash),
                          " but the workers' has ", expected));
  } else {
    state.model_stored = true;
    StoreResultsOrEnd(run);
  }
  run.Announce();
}

bool WantsCheckpoint(const JobRun& run, uint64_t number) {
  const AttemptState& state = run.state();
  return number != 0 && state.checkpointer.has_value() &&
         state.checkpointer->order().number() == number;
}

bool AwaitsModelOf(const JobRun& run, uint64_t number) {
  const AttemptState& state = run.state();
  return state.checkpointer.has_value() && WantsCheckpoint(run, number) &&
         !state.checkpointer->model_is_stored();
}

void OnPieceStored(JobRun& run, const CheckpointPiece& piece) {
  AttemptState& state = run.state();
  if (!state.checkpointer.has_value() || !WantsCheckpoint(run, piece.number())) return;
  state.checkpointer->Count(piece);
  ++state.pieces_stored;
  JobStatus& status = *run.record().mutable_status();
  status.set_checkpoint_bytes(status.checkpoint_bytes() + std::ssize(piece.data()));
}

std::optional<Manifest> OnShare(JobRun& run, uint64_t number, uint64_t ticket,
                                const Manifest& share) {
  AttemptState& state = run.state();
  if (!state.checkpointer.has_value() || !WantsCheckpoint(run, number)) return std::nullopt;
  std::optional<Manifest> manifest = state.checkpointer->Add(ticket, share);
  if (!manifest.has_value()) return std::nullopt;
  *manifest->mutable_job() = run.job();
  *manifest->mutable_schema() = run.schema();
  manifest->set_data_digest(state.attempt.data_digest());
  for (const uint64_t digest : state.attempt.part_digests()) {
    if (digest != 0) manifest->add_part_digests(digest);
  }
  manifest->set_init_digest(state.attempt.init_digest());
  *manifest->mutable_layout() = run.plan().layout();
  return manifest;
}

bool RetriesCheckpointFile(JobRun& run, uint64_t number, const absl::Status& status) {
  if (!absl::IsUnavailable(status) || !WantsCheckpoint(run, number) ||
      !run.state().checkpointer->RetryAfterPassingError())
    return false;
  run.Warn(absl::StrCat("cannot store a checkpoint yet: ", status.message()),
           JobRecord::CHECKPOINT_NOT_STORED);
  run.Announce();
  return true;
}

void OnCheckpointStored(JobRun& run, uint64_t number, const absl::StatusOr<Manifest>& manifest) {
  AttemptState& state = run.state();
  if (!state.checkpointer.has_value() || !WantsCheckpoint(run, number)) return;
  JobStatus& status = *run.record().mutable_status();
  const bool halted = state.checkpointer->order().halt();
  if (manifest.ok()) {
    const int64_t rounds = manifest->progress().rounds();
    run.record().clear_restarts();
    run.record().set_checkpoint_is_later(true);
    status.set_checkpoint_round(rounds);
    status.set_checkpoint_time(run.term().now + run.term().unix_offset);
    // The workers' reports may be older.
    if (rounds > status.rounds()) {
      status.set_rounds(rounds);
      status.set_examples(manifest->progress().examples());
    }
    run.OnRecordChanged();
    if (manifest->model_only()) {
      state.checkpointer->OnModelStored();
      return run.Announce();
    }
    state.checkpointer->Close(manifest);
    run.WithdrawWarning(JobRecord::CHECKPOINT_NOT_STORED);
    run.Note(absl::StrCat("stored checkpoint ", CheckpointName(number), ", of round ", rounds));
    if (halted && state.stage == Stage::kTraining) return OnHalted(run);
  } else {
    state.checkpointer->Close(manifest);
    // The log must show the loss, also after a warning of a delay.
    if (absl::IsUnavailable(manifest.status()))
      run.WithdrawWarning(JobRecord::CHECKPOINT_NOT_STORED);
    run.Warn(absl::StrCat("cannot store a checkpoint: ", manifest.status().message()),
             JobRecord::CHECKPOINT_NOT_STORED);
    if (state.halt.has_value()) ++state.halt->failures;
  }
  run.OnOrdersChanged();
  if (state.stage == Stage::kStoring) StoreResultsOrEnd(run);
  run.Announce();
}

}  // namespace tandem
