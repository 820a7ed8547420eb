// A worker's end of round control. It says what the worker does next, reports each round to the
// job's RoundController, and follows the decisions that come back. It holds no parameters: the
// ParameterSyncs move those. Not thread-safe.
//
// Under a quorum a worker still merges every round, in order, and has one update in flight at most.
// It passes a round that has closed without it, and each round until its late update is counted.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "common/checkpoint/checkpoint.h"
#include "common/placement/routes.h"
#include "proto/control.pb.h"
#include "worker/sync/lease_client.h"
#include "worker/sync/step_scheduler.h"
#include "worker/sync/update_screen.h"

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
    // The model chooses its batches, and may lease them itself. Otherwise, under a quorum, each
    // step takes a leased one.
    bool chooses_batches = false;
    // What each example adds to a push's weight, such as its tokens that have a label. It must be 1
    // under a quorum, which compares those weights with the reports' examples.
    double example_weight = 1;
  };
  // The push that is being made, or the last one.
  struct RoundPush {
    int64_t round = 0;
    // The steps since this round's fragment was last pushed.
    int64_t steps = 0;
    // Its weight, and what the steps are multiplied by. Both are divided by one more than the mean
    // number of rounds that the worker has passed since those steps.
    int64_t samples = 0;
    float scale = 1;
    // The density, in the unit of `Push.kept`.
    int kept = 0;
    // The worker is leaving, so it pushes all that it holds, uncompressed.
    bool whole = false;
    // As in Push.
    bool awaits_all = false;
    int annealed = 0;
  };

  RoundClient(const Job& job, Plan plan, int rank, SendFrame send);
  RoundClient(const RoundClient&) = delete;
  RoundClient& operator=(const RoundClient&) = delete;

  // Set the options before the rounds start.
  Options& options() { return options_; }

  // One of these three starts the rounds. A joiner comes with a snapshot's progress and decision.
  void Start();
  absl::Status Resume(const ResumePoint& point);
  absl::Status Join(const Progress& progress, std::optional<RoundDecision> decision);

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
  // What each example of the later steps counts for in the mean of the workers' updates.
  void SetStepWeight(int64_t weight) { step_weight_ = weight; }
  // Steps in a whole turn of the fragments.
  void SetPeriod(int steps);
  // The job's clock travels with its progress.
  void SetClock(double train_seconds, double wait_seconds);
  // Next() is kDonate while this is set.
  void SetDonationDue(bool due) { donation_due_ = due; }

  // The caller answers each action with the calls below.
  Action Next() const;
  void OnGradientComputed();
  void OnGradientApplied() { step_scheduler_.OnGradientApplied(); }
  // The syncs push, or pass, between one of the first two and the third. `last` asks that this
  // round end the job. `kept` and `annealed` are as in Push.
  void BeginPush(bool last, int kept, int annealed);
  void BeginPass();
  void EndPush();
  // Sends the round's report ahead of the pushes, with the size of an update of that norm and its
  // Sketch. Returns whether that size is over the job's limit. The pushes must then be held until
  // kReleasePush.
  bool ReportUpdate(double norm, std::string sketch);
  // Comes before the syncs release their pushes, and may lower push().scale.
  absl::Status ReleasePush();
  // The round is merged once the decision is in, and each answer that a sync has said to expect.
  void ExpectAnswer() { ++awaited_answers_; }
  void OnAnswer();
  // Before Merge, a sync says whether a later round is still to count some of its pushes.
  void SetPushesUncounted(bool uncounted) { pushes_uncounted_ = uncounted; }
  // An error here, or from ReleasePush, means that this worker is to be set aside.
  absl::Status Merge();
  // The evaluation took that many `seconds`.
  void OnEvaluated(EvalPartial eval_partial, double seconds = 0);
  // Tells the owners to save, and returns a share that has the worker's counts.
  CheckpointShare Save();

  // Takes `opened` or `resend`, upon which all that may have been lost is sent again, or a control
  // message. A repeat changes nothing.
  absl::Status Receive(int owner, const OwnerFrame& frame);

  const Job& job() const { return job_; }
  const Plan& plan() const { return plan_; }
  int rank() const { return rank_; }
  bool has_quorum() const { return has_quorum_; }
  const StepScheduler& step_scheduler() const { return step_scheduler_; }
  LeaseClient& leases() { return leases_; }
  // The number of the leased batch for the next step, and for the step in hand, if it has one.
  std::optional<int64_t> NextBatch() const { return leases_.Peek(); }
  std::optional<int64_t> batch() const { return batch_; }
  const RoundPush& push() const { return push_; }
  // Whether it has passed the round that it is to merge next.
  bool passing() const { return passing_; }
  // As of the last merge and the last evaluation result.
  const Progress& progress() const { return progress_; }
  // The decision of the last round in which this worker has been answered.
  const RoundDecision& decision() const { return decision_; }
  // The decision that led to progress(), if it has that.
  std::optional<RoundDecision> MergedDecision() const;
  // Its share of the test data in the evaluation in hand, if it has one.
  std::optional<Turn> eval_share() const { return eval_share_; }

  int64_t clipped_updates() const { return screen_.clipped_updates(); }
  int64_t late_updates() const { return late_updates_; }
  bool has_model() const { return has_model_; }
  bool done() const { return progress_.eval_result().stop(); }
  // Whether the job is about to end, or has no more batches for this worker.
  bool ending() const {
    return done() || decision_.ending() || (has_model_ && leases_steps() && leases_.IsExhausted());
  }
  bool handing_in() const { return to_hand_in_.has_value() && !to_hand_in_->empty(); }
  bool handed_in() const { return to_hand_in_.has_value() && to_hand_in_->empty(); }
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
  struct WeightedSteps {
    int64_t steps = 0;
    int64_t weight = 0;
  };
  // Of one fragment: this worker's steps when it was last pushed; and summed over the later steps,
  // how many of its rounds the worker has passed since each.
  struct LastPush {
    int64_t steps = 0;
    int64_t ages = 0;
    WeightedSteps weighted;
  };

  bool closes() const { return options_.has_residuals || options_.always_closes; }
  bool evaluated() const {
    return progress_.has_eval_result() && progress_.eval_result().rounds() == progress_.rounds();
  }
  bool leases_steps() const {
    return has_quorum_ && (!options_.chooses_batches || plan_.steps() > 0);
  }
  // Whether its last report is not in the rounds that it has merged.
  bool IsReportUncounted() const {
    return report_.has_value() || report_counted_in_ >= step_scheduler_.rounds();
  }
  bool MustPass() const;
  // A closing push's weight: the samples of this worker's mean push, or 0 if it has nothing to
  // send.
  int64_t UsualSamples() const;
  // Of the steps since then, or of the last step if there are none.
  double MeanWeightSince(WeightedSteps then) const;
  absl::Status StartAt(const Progress& progress, bool skips_round);
  void StartLeases();
  void Resend(int owner);
  void SendSave(int owner);
  void SendReport();
  template <typename Message>
  void SendControl(Message* (RoundControl::*field)(), const Message& message) {
    WorkerFrame frame;
    *(frame.mutable_control()->*field)() = message;
    send_({Channel::kChunks, ControllerOf(plan_)}, std::move(frame));
  }
  absl::Status TakeDecision(const RoundDecision& decision);
  // Takes what it awaits of the decision for its present round, if that is in.
  void UseDecision();
  void ChooseEvalShare();
  void TakeEvalOrder(const EvalOrder& order);
  void TakeEvalResult(const EvalResult& eval_result);

  const Job job_;
  Plan plan_;
  const int rank_;
  const SendFrame send_;
  const bool has_quorum_;
  Options options_;
  StepScheduler step_scheduler_;
  LeaseClient leases_;
  UpdateScreen screen_;

  bool has_model_ = false;
  Progress progress_;
  int64_t bests_found_ = 0;
  std::optional<int64_t> batch_;
  int64_t step_weight_ = 1;
  // Of the steps in this stay in the job.
  WeightedSteps weighted_;
  // By fragment.
  std::vector<LastPush> last_pushes_;
  RoundPush push_;
  bool passing_ = false;
  // A joiner passes until a decision is of this generation. The late updates of an earlier worker
  // of its rank are then too old to be taken for its own.
  std::optional<uint64_t> joined_in_;

  // Until a decision has counted it. Then, that decision's round; and the report's steps.
  std::optional<RoundReport> report_;
  int64_t report_counted_in_ = -1;
  int64_t reported_steps_ = 0;
  bool report_sent_ = false;
  bool pushes_uncounted_ = false;
  int64_t late_updates_ = 0;
  int awaited_answers_ = 0;
  bool awaits_decision_ = false;
  RoundDecision decision_;
  // By round, from the last merged one on. A new controller gets them all.
  std::map<int64_t, RoundDecision> decisions_;

  std::optional<Turn> eval_share_;
  // Whether the share follows the plan, so that the evaluation needs every worker.
  bool shares_by_plan_ = true;
  EvalPartial eval_partial_;

  std::string memo_;
  // Once it is leaving: the fragments whose whole pushes are yet to be merged.
  std::optional<std::set<int64_t>> to_hand_in_;
  bool finished_ = false;
  bool donation_due_ = false;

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
