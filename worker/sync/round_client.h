// A worker's end of round control. It says what the worker does next, reports each round to the
// job's RoundController, and follows the decisions that come back. It holds no parameters: the
// ParameterSyncs move those. Not thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/checkpoint/checkpoint.h"
#include "common/placement/routes.h"
#include "proto/control.pb.h"
#include "worker/sync/step_scheduler.h"

namespace tandem {

// Queues a frame, or drops it if that stream is not open. It must not block.
using SendFrame = std::function<void(StreamId, WorkerFrame)>;

// A checkpoint that a worker starts from.
struct ResumePoint {
  static ResumePoint Of(const CheckpointReader& checkpoint, const Job& job, Turn turn);

  const CheckpointReader* checkpoint;
  // Whether it holds optimizer and residual state that this job can use, besides the model.
  bool has_state;
  // The saved worker whose own state this one takes over, if any does carry over.
  std::optional<Manifest::Worker> own;
};

class RoundClient {
 public:
  // What the model and its syncs need of the rounds.
  struct Options {
    // The job's last step is followed by a closing round for each fragment: to deliver what codecs
    // have held back, or in any case.
    bool has_residuals = false;
    bool always_closes = false;
    // Each worker applies the mean gradient with code of its own, which may round differently.
    bool replicas_may_differ = false;
    // The job's progress is its steps, so a resumed job with another batch size keeps that count.
    bool counts_steps = false;
  };
  // The push that is being made, or is in flight.
  struct RoundPush {
    int64_t round = 0;
    // Its weight: the examples since this round's fragment was last pushed.
    int64_t samples = 0;
    // The density, in the unit of `Push.kept`.
    int kept = 0;
    // The worker is leaving, so it pushes all that it holds, uncompressed.
    bool whole = false;
  };

  RoundClient(const Job& job, Plan plan, int rank, SendFrame send);
  RoundClient(const RoundClient&) = delete;
  RoundClient& operator=(const RoundClient&) = delete;

  // Set the options before the rounds start.
  Options& options() { return options_; }

  // One of these three starts the rounds. A joiner comes with a snapshot's progress and decision.
  void Start();
  void Resume(const ResumePoint& point);
  void Join(const Progress& progress, std::optional<RoundDecision> decision);

  // Follows the plan of a later generation. The caller ends all streams.
  void Regroup(const Plan& plan);
  // Follows the coordinator's latest order for a checkpoint.
  void Order(const CheckpointOrder& order);
  // Makes the next pushes whole, with no step after them. Once they are merged it has handed_in().
  void Leave();
  // Takes no more steps. The job ends when all its workers have `finished` their batches.
  void EndSteps(bool finished);
  // The memo goes with each report that has steps or closes the job, to every worker's decision().
  void SetMemo(std::string memo) { memo_ = std::move(memo); }
  // Steps in a whole turn of the fragments.
  void SetPeriod(int steps);
  // The job's clock travels with its progress.
  void SetClock(double train_seconds, double wait_seconds);
  // Next() is kDonate while version() is at least this.
  void SetWantedVersion(std::optional<int64_t> version) { wanted_version_ = version; }

  // The caller answers each action with the calls below.
  Action Next() const;
  void OnGradientComputed() { step_scheduler_.OnGradientComputed(); }
  void OnGradientApplied() { step_scheduler_.OnGradientApplied(); }
  // The syncs push between these two. `last` asks that this round end the job.
  void BeginPush(bool last, int kept);
  void EndPush();
  // The round is merged once the decision is in, and each answer that a sync has said to expect.
  void ExpectAnswer() { ++awaited_answers_; }
  void OnAnswer();
  void Merge();
  void OnEvaluated(EvalPartial eval_partial);
  // Tells the owners to save, and returns a share that has the worker's counts.
  CheckpointShare Save();

  // Takes `opened`, upon which all that may have been lost is sent again, or a control message. A
  // repeat changes nothing.
  absl::Status Receive(int owner, const OwnerFrame& frame);

  const Job& job() const { return job_; }
  const Plan& plan() const { return plan_; }
  int rank() const { return rank_; }
  const StepScheduler& step_scheduler() const { return step_scheduler_; }
  const RoundPush& push() const { return push_; }
  // As of the last merge and the last evaluation result.
  const Progress& progress() const { return progress_; }
  // The decision of the last round in which this worker has been answered.
  const RoundDecision& decision() const { return decision_; }
  // The decision that led to progress(), unless all workers are known to have merged that round.
  std::optional<RoundDecision> MergedDecision() const;

  bool has_model() const { return has_model_; }
  bool done() const { return progress_.eval_result().stop(); }
  bool handing_in() const { return rounds_to_leave_ > 0; }
  bool handed_in() const { return rounds_to_leave_ == 0; }
  bool finished() const { return finished_; }
  // Whether the job's steps are over, and only closing rounds remain.
  bool closing() const { return decision_.has_last_round() && closes(); }
  // Orders the states that a donor can send: it rises with each merge and each evaluation.
  int64_t version() const { return 2 * progress_.rounds() + (evaluated() ? 1 : 0); }
  // The last checkpoint that it has saved in this generation, or 0.
  uint64_t saved() const { return saved_; }
  // Whether it takes no step, because the job is to stop at that checkpoint.
  bool halts() const { return halt_at_ > closed_checkpoint_; }
  // Whether the job has ended, and keeps an earlier model for being its best.
  bool ends_with_best() const {
    return done() && progress_.has_best() && progress_.best().rounds() != progress_.rounds();
  }
  // How many evaluations have found a new best model since this worker started, joined or resumed.
  int64_t bests_found() const { return bests_found_; }
  // The evaluation of the model that the job would store now.
  const EvalResult& eval_result() const {
    return ends_with_best() ? progress_.best() : progress_.eval_result();
  }

 private:
  bool closes() const { return options_.has_residuals || options_.always_closes; }
  bool evaluated() const {
    return progress_.has_eval_result() && progress_.eval_result().rounds() == progress_.rounds();
  }
  // A closing push's weight: the samples of this worker's mean push, or 0 if it has nothing to
  // send.
  int64_t UsualSamples() const;
  void StartAt(const Progress& progress, bool skips_round);
  void Resend(int owner);
  void SendSave(int owner);
  template <typename Message>
  void SendControl(Message* (RoundControl::*field)(), const Message& message) {
    WorkerFrame frame;
    *(frame.mutable_control()->*field)() = message;
    send_({Channel::kChunks, ControllerOf(plan_)}, std::move(frame));
  }
  absl::Status TakeDecision(const RoundDecision& decision);
  void TakeEvalResult(const EvalResult& eval_result);

  const Job job_;
  Plan plan_;
  const int rank_;
  const SendFrame send_;
  Options options_;
  StepScheduler step_scheduler_;

  bool has_model_ = false;
  Progress progress_;
  int64_t bests_found_ = 0;
  // By fragment: this worker's steps when it was last pushed.
  std::vector<int64_t> pushed_at_;
  RoundPush push_;
  // Until it is answered.
  std::optional<RoundReport> report_;
  int awaited_answers_ = 0;
  RoundDecision decision_;
  // For a new controller: the latest that it knows, which for a joiner came with its snapshot.
  std::optional<RoundDecision> known_decision_;
  EvalPartial eval_partial_;
  std::string memo_;
  // How many whole pushes are yet to be merged, once it is leaving.
  std::optional<int> rounds_to_leave_;
  bool finished_ = false;
  std::optional<int64_t> wanted_version_;

  // The checkpoint to save, and the last one saved in this generation.
  uint64_t save_due_ = 0;
  uint64_t saved_ = 0;
  // The last checkpoint that was ordered at once, the last at which the job was to stop, and the
  // last that the coordinator has closed.
  uint64_t ordered_save_ = 0;
  uint64_t halt_at_ = 0;
  uint64_t closed_checkpoint_ = 0;
};

}  // namespace tandem
