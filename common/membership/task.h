// A member's part in one job, as the member's daemon sees it.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "common/base/background_task.h"
#include "common/base/status.h"
#include "common/checkpoint/checkpoint.h"
#include "proto/control.pb.h"

namespace tandem {

// A model's values on their way to the coordinator: those of a chunk, or none if the member does
// not hold it. They stay valid while the function does.
using ChunkSource = std::function<absl::Span<const float>(int)>;

// What a task may ask of its member. Thread-safe.
class TaskHost {
 public:
  virtual ~TaskHost() = default;

  // Sends the next report now.
  virtual void ReportSoon() = 0;
  // Sends chunks to the coordinator, trying again while it cannot be reached, until `cancelled`
  // returns true. It blocks.
  virtual void StoreModel(const Assignment& assignment, const ChunkSource& source,
                          const Cancelled& cancelled) = 0;
  virtual void StoreTable(const Assignment& assignment, RowStream rows,
                          const Cancelled& cancelled) = 0;
  // Likewise. It also gives up when the coordinator no longer wants that checkpoint.
  virtual void StoreCheckpoint(const std::string& job_id, CheckpointShare share,
                               const Cancelled& cancelled) = 0;
  // The one that the assignment names. Reading from it is as patient as the calls above.
  virtual absl::StatusOr<CheckpointReader> OpenCheckpoint(const Assignment& assignment,
                                                          Cancelled cancelled) = 0;
};

// A task that fails says so in its report, and keeps its streams open until the coordinator has
// withdrawn the job. The first error that the coordinator hears is then the cause, and not a peer's
// complaint about a closed stream. Destroying a task ends it.
class Task {
 public:
  virtual ~Task() = default;

  // These are thread-safe and return promptly.
  virtual void Update(const Assignment& assignment) = 0;
  virtual TaskReport Report() const = 0;
};

// Keeps the first failure.
inline void MarkFailed(TaskReport& report, const absl::Status& status) {
  if (report.phase() == TaskReport::FAILED) return;
  report.set_bad_input(report.phase() < TaskReport::READY && IsBadInput(status));
  report.set_phase(TaskReport::FAILED);
  report.set_error(status.message());
}

}  // namespace tandem
