#include "server/shard/shard_job.h"

#include <optional>
#include <thread>
#include <utility>

#include "common/base/clock.h"
#include "common/sync/plan.h"
#include "spdlog/spdlog.h"

namespace tandem {
namespace {

// A shard stops reading from a worker that is this far ahead of the others, and flow control holds
// the rest at the worker. Workers send chunks in ascending order, so the slowest is always read.
constexpr int64_t kWindowBytes = 2 << 20;

}  // namespace

ShardJob::ShardJob(Assignment assignment, TaskHost* host)
    : host_(host), assignment_(std::move(assignment)) {}

absl::StatusOr<std::unique_ptr<Owner>> ShardJob::Prepare(const Assignment& first) {
  ASSIGN_OR_RETURN(std::unique_ptr<Owner> owner,
                   Owner::Create(first.job(), first.plan(), first.rank()));
  if (first.resume_from().empty()) return owner;
  ASSIGN_OR_RETURN(const CheckpointReader checkpoint,
                   host_->OpenCheckpoint(first, [this] { return ended_.load(); }));
  RETURN_IF_ERROR(owner->Restore(checkpoint));
  return owner;
}

void ShardJob::Run() {
  std::unique_lock lock(mutex_);
  const Assignment first = assignment_;
  lock.unlock();
  absl::StatusOr<std::unique_ptr<Owner>> owner = Prepare(first);
  Errand model_upload;
  Errand checkpoint_upload;
  uint64_t model_request = 0;
  lock.lock();
  if (!owner.ok()) return Fail(owner.status());
  owner_ = *std::move(owner);
  report_.set_phase(TaskReport::READY);
  host_->ReportSoon();

  while (!ended_) {
    if (std::exchange(has_news_, false)) {
      // A model on its way is read from the chunks, which a new plan may take away.
      if (assignment_.plan().generation() != owner_->plan().generation()) model_upload.Cancel();
      if (const absl::Status status = Follow(); !status.ok()) Fail(status);
    }
    // A shard is asked only for the final model, when rounds are over and nothing changes any more.
    if (std::exchange(model_request, assignment_.model_request()) != assignment_.model_request() &&
        model_request != 0) {
      model_upload.Start([this, asked = assignment_](const Cancelled& cancelled) {
        host_->StoreModel(asked, [this](int chunk) { return owner_->Published(chunk); }, cancelled);
      });
    }
    if (std::optional<CheckpointShare> share = std::exchange(share_, std::nullopt)) {
      lock.unlock();
      checkpoint_upload.Start([&, copy = *std::move(share)](const Cancelled& cancelled) mutable {
        host_->StoreCheckpoint(first.job_id(), std::move(copy), cancelled);
      });
      lock.lock();
    }
    ordered_.wait(lock, [this] { return ended_ || has_news_ || share_.has_value(); });
  }
  lock.unlock();
}

absl::Status ShardJob::Follow() {
  if (assignment_.plan().generation() > owner_->plan().generation()) {
    CutLinks();
    RETURN_IF_ERROR(owner_->Regroup(assignment_.plan(), assignment_.rank()));
  }
  owner_->Order(assignment_.checkpoint());
  Post({});
  moved_.notify_all();
  return absl::OkStatus();
}

void ShardJob::CutLinks() {
  for (const auto& [rank, link] : std::exchange(links_, {})) link->stream->Cancel();
  moved_.notify_all();
}

void ShardJob::End() {
  const std::scoped_lock lock(mutex_);
  ended_ = true;
  CutLinks();
  ordered_.notify_all();
}

void ShardJob::Update(const Assignment& assignment) {
  const std::scoped_lock lock(mutex_);
  assignment_ = assignment;
  has_news_ = true;
  ordered_.notify_all();
}

TaskReport ShardJob::Report() const {
  const std::scoped_lock lock(mutex_);
  TaskReport report = report_;
  if (owner_ == nullptr) return report;
  *report.mutable_shard() = owner_->Status();
  const Plan& plan = owner_->plan();
  report.set_generation(plan.generation());
  for (const int rank : RanksTakingPart(plan)) {
    if (!links_.contains(rank)) report.add_unconnected(plan.workers(rank).ticket());
  }
  return report;
}

void ShardJob::Fail(const absl::Status& status) {
  if (ended_) return;
  spdlog::error("job {}: {}", assignment_.job_id(), status.message());
  MarkFailed(report_, status);
  host_->ReportSoon();
}

bool ShardJob::IsCurrent(const Link& link) const {
  const auto found = links_.find(link.rank);
  return found != links_.end() && found->second == &link;
}

void ShardJob::Post(Owner::Letters letters) {
  for (Owner::Letter& letter : letters) {
    const auto shared = std::make_shared<const OwnerFrame>(std::move(letter.frame));
    for (const int rank : letter.ranks) {
      if (const auto link = links_.find(rank); link != links_.end())
        link->second->outbox.Push(shared);
    }
  }
  if (!letters.empty() || owner_->HasJoiners()) moved_.notify_all();
  if (std::optional<CheckpointShare> share = owner_->TakeShare()) {
    share_ = std::move(share);
    ordered_.notify_all();
  }
}

absl::Status ShardJob::Admit(const Open& open, Link& link) {
  std::unique_lock lock(mutex_);
  // The worker may have heard of a new plan a moment before this shard.
  const auto ready = [&] {
    return owner_ != nullptr && owner_->plan().generation() >= open.generation();
  };
  moved_.wait_for(lock, Seconds(1), [&] { return ended_ || ready(); });
  if (ended_ || !ready() || report_.phase() == TaskReport::FAILED) {
    return absl::UnavailableError("the shard is not ready for that job");
  }
  ASSIGN_OR_RETURN(Owner::Letters letters, owner_->Connect(open));
  if (const Link* old = std::exchange(links_[link.rank], &link)) old->stream->Cancel();
  Post(std::move(letters));
  return absl::OkStatus();
}

absl::Status ShardJob::Serve(const Open& open, WorkerStream& stream) {
  Link link{open.rank(), &stream};
  RETURN_IF_ERROR(Admit(open, link));
  std::thread writer([&] {
    for (bool alive = true; alive;) {
      const std::optional<std::shared_ptr<const OwnerFrame>> frame = link.outbox.Pop();
      alive = frame.has_value() && stream.Write(**frame);
    }
  });
  absl::Status status = ReadFrames(link);
  // The link stays listed until its writer has ended, so that CutLinks can free one that is stuck.
  link.outbox.Close();
  writer.join();
  const std::scoped_lock lock(mutex_);
  if (IsCurrent(link)) {
    links_.erase(link.rank);
    Post(owner_->Disconnect(link.rank));
    host_->ReportSoon();
  }
  return status;
}

absl::Status ShardJob::ReadFrames(Link& link) {
  for (WorkerFrame frame; link.stream->Read(&frame); frame.Clear()) {
    const double now = Now();
    std::unique_lock lock(mutex_);
    if (!IsCurrent(link) || report_.phase() == TaskReport::FAILED) break;
    absl::StatusOr<Owner::Letters> letters = owner_->Receive(link.rank, std::move(frame), now);
    if (absl::IsInvalidArgument(letters.status())) {
      const Plan::Worker& worker = owner_->plan().workers(link.rank);
      absl::Status refusal =
          WithContext("refused a frame from worker " + worker.name(), letters.status());
      (*report_.mutable_refusals())[worker.ticket()] = refusal.message();
      host_->ReportSoon();
      return refusal;
    }
    if (!letters.ok()) {
      Fail(letters.status());
      break;
    }
    Post(*std::move(letters));
    moved_.wait(lock, [&] {
      return !IsCurrent(link) || owner_->HasJoiners() ||
             owner_->HeldBytes(link.rank) < kWindowBytes;
    });
  }
  return absl::UnavailableError("the stream has ended");
}

}  // namespace tandem
