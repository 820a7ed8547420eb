// Decides when a job's next checkpoint is due, and collects the members' shares of its manifest.
// One is open at a time. It does no I/O. Not thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "proto/control.pb.h"
#include "server/coordinator/cluster/term.h"

namespace tandem {

class Checkpointer {
 public:
  // `rounds` are those that the job starts with.
  Checkpointer(CheckpointConfig config, Term* term, int64_t rounds);

  const CheckpointOrder& order() const { return order_; }
  bool open() const { return order_.number() != 0; }
  // Whether Request() has yet to end in a checkpoint, or in a failure to store one.
  bool requested() const { return requested_; }

  // Asks for one at the next round, or with `at_once` for one of a job whose rounds are over.
  void Request(bool at_once = false);
  // While the job is to stop, each checkpoint is due at once and halts the workers.
  void SetHalting(bool halting);
  // Opens one if one is due. Returns whether the order has changed.
  bool Review(const Plan& plan);
  // The members have changed, so the open one is ordered anew.
  void Abandon() { order_.Clear(); }

  // Counts a piece of the open one towards its progress.
  void Count(const CheckpointPiece& piece);
  // A file of the open one has met a passing error. Returns whether to try that file again, which
  // is so until the store has taken none for two minutes.
  bool RetryAfterPassingError();
  // As in "120 of 480 MB are stored".
  std::string DescribeProgress() const;
  bool model_is_stored() const { return model_is_stored_; }
  void OnModelStored() { model_is_stored_ = true; }

  // Returns the shares together, once, when the last is in. Those that are `model_only` make a
  // manifest of their own.
  std::optional<Manifest> Add(uint64_t ticket, const Manifest& share);
  // Closes the open one, with its manifest if it was stored, and otherwise with the error.
  void Close(const absl::StatusOr<Manifest>& stored);

 private:
  // A manifest that is being collected, and the tickets of those whose shares it lacks.
  struct Draft {
    std::set<uint64_t> missing;
    Manifest manifest;
  };

  double IntervalEnd() const;

  CheckpointConfig config_;
  Term* term_;
  CheckpointOrder order_;
  bool requested_ = false;
  bool at_once_ = false;
  bool halting_ = false;
  int64_t last_rounds_;
  double due_at_;
  // After a failure, none is due by rounds before this.
  double rest_until_ = 0;
  // The first passing error since a file of the open one was stored.
  std::optional<double> failing_since_;
  // The last one that was stored, whose rows of a table the next may refer to; or 0.
  uint64_t base_number_ = 0;
  Manifest base_;
  Draft model_;
  Draft whole_;
  bool model_is_stored_ = false;
  int64_t stored_bytes_ = 0;
  // By ticket.
  std::map<uint64_t, int64_t> share_bytes_;
};

}  // namespace tandem
