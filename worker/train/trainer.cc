#include "worker/train/trainer.h"

#include <functional>
#include <utility>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/layout/layout.h"
#include "worker/transport/peers/peer.h"

namespace tandem {
namespace {

constexpr double kLongestWait = 0.02;
// A job halts at the end of a round. A period that keeps it waiting longer than this is cut short,
// at the price that the resumed job no longer equals an unbroken one bit for bit.
constexpr double kLongestPeriodAtHalt = 5;

std::optional<Span::Kind> KindOf(Action action) {
  switch (action) {
    case Action::kComputeGradient:
    case Action::kApplyGradient:
      return Span::COMPUTE;
    case Action::kPush:
      return Span::ENCODE;
    case Action::kMerge:
      return Span::MERGE;
    case Action::kEvaluate:
      return Span::EVALUATE;
    case Action::kAwaitModel:
    case Action::kAwaitReply:
    case Action::kAwaitEvalResult:
      return Span::WAIT;
    default:
      return std::nullopt;
  }
}

}  // namespace

Trainer::Trainer(const Assignment& assignment, TrainStep* train_step, Transport* transport)
    : job_(assignment.job()),
      rank_(assignment.rank()),
      train_step_(train_step),
      transport_(transport),
      arena_(&train_step->device()),
      sharded_(NewShardedState(assignment.plan())),
      sync_client_(JobOfRounds(job_), PlanOfRounds(job_, assignment.plan()), rank_,
                   sharded_ != nullptr ? sharded_->buffers() : train_step->buffers(), arena_,
                   std::bind_front(&Trainer::Send, this)),
      tuner_(JobOfRounds(job_), plan(), rank_) {
  if (plan().layout().has_table())
    train_step->UseRows(
        &table_.emplace(job_, plan(), rank_, std::bind_front(&Trainer::Send, this)));
}

std::unique_ptr<ShardedState> Trainer::NewShardedState(const Plan& plan) {
  if (!job_.plan().sharded()) return nullptr;
  return std::make_unique<ShardedState>(
      job_, plan, rank_, *train_step_->model(), &train_step_->device(),
      Collectives::Ends{std::bind_front(&Trainer::Send, this, kPieceStream),
                        std::bind_front(&Trainer::AwaitPieces, this)});
}

absl::StatusOr<std::unique_ptr<Trainer>> Trainer::Create(const Assignment& assignment,
                                                         TrainStep* train_step,
                                                         Transport* transport,
                                                         const CheckpointReader* checkpoint) {
  std::unique_ptr<Trainer> trainer(new Trainer(assignment, train_step, transport));
  RETURN_IF_ERROR(trainer->arena_.status());
  if (trainer->sharded_ != nullptr) RETURN_IF_ERROR(train_step->UseState(trainer->sharded_.get()));
  const bool joining =
      assignment.plan().workers(assignment.rank()).standing() == Plan::Worker::JOINER;
  if (checkpoint != nullptr) {
    RETURN_IF_ERROR(trainer->Restore(*checkpoint));
  } else if (!joining) {
    trainer->sync_client_.Start();
    trainer->OnModel(std::nullopt);
  }
  transport->Connect(assignment.plan(), joining);
  if (checkpoint != nullptr) RETURN_IF_ERROR(transport->Restore(*checkpoint));
  return trainer;
}

absl::Status Trainer::Restore(const CheckpointReader& checkpoint) {
  ASSIGN_OR_RETURN(const std::optional<Manifest::Worker> own, sync_client_.Restore(checkpoint));
  OnModel(own);
  return sharded_ != nullptr ? sharded_->Restore(checkpoint, checkpoint.HasStateFor(job_))
                             : absl::OkStatus();
}

void Trainer::OnModel(const std::optional<Manifest::Worker>& own) {
  const Progress& progress = sync_client_.progress();
  if (own.has_value()) {
    inherited_steps_ = own->steps();
    restored_rank_ = own->rank();
    train_step_->Resume(TurnOf(plan(), rank_), own->steps(), own->data_position());
  } else {
    train_step_->Deal(TurnOf(plan(), rank_), progress.examples());
  }
  watch_.earlier = watch_.inherited = progress.train_seconds();
  watch_.waiting = progress.wait_seconds();
  busy_at_push_ = watch_.earlier - watch_.waiting;
}

void Trainer::Follow(const Assignment& assignment) {
  // A sharded job has one generation: a change in its workers starts it again.
  const Plan& next = assignment.plan();
  if (next.generation() > plan().generation()) {
    if (RanksTakingPart(next) != RanksTakingPart(plan())) {
      train_step_->Deal(TurnOf(next, rank_), sync_client_.progress().examples());
      tuner_ = Tuner(job_, next, rank_);
    }
    sync_client_.Regroup(next);
    if (table_.has_value()) table_->Regroup(next);
    transport_->Connect(next, !sync_client_.has_model());
  }
  if (sharded_ != nullptr) sharded_->NameModelRequest(assignment.model_request());
  transport_->Order(assignment.checkpoint());
  sync_client_.Order(assignment.checkpoint());
  NoteHaltOrder(assignment.checkpoint());
  if (assignment.hand_in()) sync_client_.Leave();
}

void Trainer::NoteHaltOrder(const CheckpointOrder& order) {
  if (order.halt() && order.number() > order.closed()) {
    halt_ordered_at_ = halt_ordered_at_.value_or(Now());
    return;
  }
  if (HaltIsOverdue()) sync_client_.SetPeriod(Policy::From(job_).min_steps);
  halt_ordered_at_.reset();
}

bool Trainer::HaltIsOverdue() const {
  return halt_ordered_at_.has_value() && Now() - *halt_ordered_at_ > kLongestPeriodAtHalt;
}

absl::Status Trainer::Advance() {
  RETURN_IF_ERROR(TakeFrames(0));
  if (table_.has_value()) table_->Observe(sync_client_);
  if (HaltIsOverdue()) sync_client_.SetPeriod(1);
  const Action next = sync_client_.Next();
  timeline_.Enter(KindOf(next), sync_client_.step_scheduler().rounds(), Now());
  if (next == Action::kComputeGradient || next == Action::kPush) watch_.Start(Now());
  if (!train_step_->Allows(sync_client_)) return absl::OkStatus();
  switch (next) {
    case Action::kComputeGradient:
      return ComputeGradient();
    case Action::kApplyGradient:
      train_step_->ApplyGradient(sync_client_.step_scheduler().JobStep(), plan().steps());
      sync_client_.OnGradientApplied();
      break;
    case Action::kPush:
      return Push();
    case Action::kMerge:
      Merge();
      break;
    case Action::kEvaluate:
      return Evaluate();
    case Action::kDonate:
      sync_client_.SetClock(watch_.Training(Now()), watch_.waiting);
      return sync_client_.Donate();
    case Action::kSave:
      return Save();
    case Action::kAwaitReply:
      return TakeFrames(kLongestWait, &watch_.waiting);
    case Action::kHalted:
      watch_.Stop(Now());
      [[fallthrough]];
    case Action::kAwaitModel:
    case Action::kAwaitEvalResult:
    case Action::kDone:
      return TakeFrames(kLongestWait);
  }
  return absl::OkStatus();
}

absl::Status Trainer::Listen() { return TakeFrames(kLongestWait, &watch_.waiting); }

absl::Status Trainer::TakeFrames(double seconds, double* waited) {
  for (;; seconds = 0) {
    const double start = Now();
    ASSIGN_OR_RETURN(std::optional<Transport::Delivery> next, transport_->Receive(seconds));
    if (waited != nullptr) *waited += Now() - start;
    if (!next.has_value()) return absl::OkStatus();
    RETURN_IF_ERROR(TakeFrame(*std::move(next)));
  }
}

absl::Status Trainer::TakeFrame(Transport::Delivery delivery) {
  const int stream = delivery.stream;
  if (stream == kPieceStream) {
    if (sharded_ == nullptr)
      return Invalid("a worker has sent a piece, which this job has no use for");
    sharded_->collectives().Receive(std::move(delivery.frame));
    return absl::OkStatus();
  }
  const bool had_model = sync_client_.has_model();
  const Routes routes(plan(), rank_);
  const bool rows = table_.has_value() && routes.RouteOf(stream) != Route::kChunks;
  if (const absl::Status status = rows ? table_->Receive(stream, delivery.frame)
                                       : sync_client_.Receive(stream, delivery.frame);
      !status.ok()) {
    return WithContext(
        "cannot take a frame from " + DescribeOwner(plan(), rows ? routes.OwnerOf(stream) : stream),
        status);
  }
  if (sync_client_.has_model() != had_model) OnModel(std::nullopt);
  if (delivery.frame.has_reply()) tuner_.OnReply(delivery.frame.reply(), delivery.arrived);
  if (!sync_client_.step_scheduler().awaits_reply()) timeline_.OnAnswered(delivery.arrived);
  return absl::OkStatus();
}

absl::Status Trainer::AwaitPieces() {
  RETURN_IF_ERROR(on_wait_());
  return TakeFrames(kLongestWait,
                    sync_client_.Next() == Action::kEvaluate ? nullptr : &watch_.waiting);
}

void Trainer::Send(int stream, WorkerFrame frame) {
  if (frame.has_push()) {
    tuner_.OnSent(frame.push(), Now());
    timeline_.OnPush(frame.push().round(), Now());
  }
  transport_->Send(stream, std::move(frame));
}

absl::Status Trainer::ComputeGradient() {
  ASSIGN_OR_RETURN(const bool ready, train_step_->Ready());
  if (!ready) return TakeFrames(kLongestWait, &watch_.waiting);
  sync_client_.OnGradientComputed();
  return train_step_->ComputeGradient(sync_client_.step_scheduler().JobStep());
}

absl::Status Trainer::Push() {
  if (sharded_ != nullptr && sync_client_.step_scheduler().steps_since_push() == 0)
    RETURN_IF_ERROR(sharded_->SitOutStep());
  ASSIGN_OR_RETURN(const std::optional<double> loss, train_step_->TakeLoss());
  train_loss_ = loss.value_or(train_loss_);
  // Taking the loss has waited for the device, so the steps' time is known.
  const double start = Now();
  const double busy = watch_.Training(start) - watch_.waiting;
  const int kept =
      tuner_.BeforePush(sync_client_.step_scheduler().steps_since_push(),
                        busy - std::exchange(busy_at_push_, busy) - push_seconds_ - merge_seconds_);
  const bool last = job_.stop().has_seconds() && watch_.Training(start) >= job_.stop().seconds();
  if (sync_client_.closing() && !bytes_before_closing_.has_value())
    bytes_before_closing_ = BytesMoved();
  // A guest's step is its own program's, and a step with a table would wait for frames in mid-push.
  std::optional<double> stepped_at;
  const auto queue_next_step = [&] {
    if (train_step_->model() == nullptr || table_.has_value() ||
        sync_client_.Next() != Action::kComputeGradient)
      return absl::OkStatus();
    stepped_at = Now();
    return ComputeGradient();
  };
  RETURN_IF_ERROR(sync_client_.Push(last, kept, queue_next_step));
  // The rest of a push that runs beside a step counts as that step's time.
  push_seconds_ = stepped_at.value_or(Now()) - start;
  coding_seconds_ += push_seconds_;
  return absl::OkStatus();
}

void Trainer::Merge() {
  const double start = Now();
  sync_client_.Merge();
  watch_.OnRound(start);
  merge_seconds_ = Now() - start;
  coding_seconds_ += merge_seconds_;
  if (const std::optional<int> period =
          tuner_.AfterMerge(sync_client_.lead_reply(), push_seconds_ + merge_seconds_)) {
    sync_client_.SetPeriod(*period);
  }
}

absl::Status Trainer::Evaluate() {
  RETURN_IF_ERROR(train_step_->device().Synchronize());
  const double start = Now();
  watch_.Stop(start);
  std::optional<EvalPartial> eval_partial = EvalPartial();
  if (sync_client_.step_scheduler().rounds() > 0) {
    ASSIGN_OR_RETURN(eval_partial, train_step_->Evaluate(sync_client_.replica().global_weights()));
  }
  if (!eval_partial.has_value()) RETURN_IF_ERROR(TakeFrames(kLongestWait));
  if (eval_partial.has_value() && sharded_ != nullptr) {
    ASSIGN_OR_RETURN(const uint64_t hash, sharded_->HashChunks());
    eval_partial->set_shard_hash(hash);
  }
  watch_.Excuse(Now() - start);
  return eval_partial.has_value() ? sync_client_.OnEvaluated(*std::move(eval_partial))
                                  : absl::OkStatus();
}

absl::Status Trainer::Save() {
  sync_client_.SetClock(watch_.Training(Now()), watch_.waiting);
  ASSIGN_OR_RETURN(CheckpointShare share, sync_client_.Save(train_step_->data_position()));
  if (sharded_ != nullptr) RETURN_IF_ERROR(sharded_->Save(share));
  transport_->AddState(share);
  share_ = std::move(share);
  return absl::OkStatus();
}

WorkerStatus Trainer::Status() const {
  WorkerStatus status;
  status.set_device(train_step_->device().Description());
  status.set_steps(sync_client_.step_scheduler().steps());
  status.set_rounds(sync_client_.step_scheduler().rounds());
  status.set_job_examples(sync_client_.progress().examples());
  status.set_train_seconds(watch_.Training(Now()));
  status.set_wait_seconds(watch_.waiting);
  if (const double own = status.train_seconds() - watch_.inherited; own > 0) {
    status.set_examples_per_second(
        static_cast<double>((status.steps() - inherited_steps_) * job_.batch_size()) / own);
  }
  status.set_stalls(watch_.stalls);
  status.set_last_stall_seconds(watch_.last_stall);
  status.set_bytes_pushed(transport_->traffic().sent);
  status.set_bytes_pulled(transport_->traffic().received);
  if (bytes_before_closing_.has_value())
    status.set_closing_bytes(BytesMoved() - *bytes_before_closing_);
  status.set_train_loss(train_loss_);
  status.set_coding_seconds(coding_seconds_);
  if (tuner_.active()) *status.mutable_tuning() = tuner_.tuning();
  const EvalResult& eval_result = sync_client_.eval_result();
  status.set_replica_hash(HashText(eval_result.replica_hash()));
  status.set_replica_round(eval_result.rounds());
  *status.mutable_metrics() = eval_result.metrics();
  train_step_->AddTo(status);
  status.set_waiting_for(WaitingFor());
  return status;
}

int64_t Trainer::BytesMoved() const {
  return transport_->traffic().sent + transport_->traffic().received;
}

WorkerTrace Trainer::Trace() const { return timeline_.Trace(UnixNow() - Now()); }

std::string Trainer::WaitingFor() const {
  const Action next = sync_client_.Next();
  if (sharded_ != nullptr) {
    if (const std::optional<int> root = sharded_->collectives().awaited())
      return *root == rank_ ? "the other workers' gradients"
                            : "a part of the model from " + DescribeOwner(plan(), *root);
  }
  const std::string owner = DescribeOwner(plan(), sync_client_.AwaitedOwner());
  if (next == Action::kAwaitReply)
    return absl::StrCat("round ", sync_client_.step_scheduler().rounds(), " from ", owner);
  if (next == Action::kAwaitEvalResult) return "the other workers' evaluations, from " + owner;
  if (next == Action::kHalted) return "the job to store its checkpoint and stop";
  if (next == Action::kAwaitModel) return "the model, from another worker";
  if (!table_.has_value() || (next != Action::kComputeGradient && next != Action::kEvaluate))
    return "";
  const std::optional<int> shard = table_->AwaitedOwner(
      next == Action::kEvaluate ? RowSource::Use::kTest : RowSource::Use::kTraining);
  return shard.has_value() ? "rows from shard " + plan().owners(*shard).name() : "";
}

absl::StatusOr<std::map<int, std::vector<float>>> Trainer::CopyModel() {
  if (sharded_ != nullptr) return sharded_->CopyChunks();
  std::map<int, std::vector<float>> model;
  for (int i = 0; i < plan().chunks_size(); ++i) {
    const Plan::Chunk& chunk = plan().chunks(i);
    model[i].resize(chunk.size());
    RETURN_IF_ERROR(CopyToHost(train_step_->device(), model[i].data(),
                               sync_client_.result() + chunk.offset(),
                               chunk.size() * sizeof(float)));
  }
  return model;
}

}  // namespace tandem
