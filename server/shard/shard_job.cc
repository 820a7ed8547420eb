#include "server/shard/shard_job.h"

#include <optional>
#include <thread>
#include <utility>

#include "common/base/clock.h"
#include "spdlog/spdlog.h"

namespace tandem {
namespace {

// A shard stops reading from a worker that is this far ahead of the others, and flow control holds
// the rest at the worker. Workers send chunks in ascending order, so the slowest is always read.
constexpr int64_t kWindowBytes = 2 << 20;

}  // namespace

ShardJob::ShardJob(Assignment assignment, TaskHost* host)
    : assignment_(std::move(assignment)), host_(host), links_(assignment_.plan().workers_size()) {}

void ShardJob::Run() {
  absl::StatusOr<std::unique_ptr<Owner>> owner =
      Owner::Create(assignment_.job(), &assignment_.plan(), assignment_.rank());
  std::unique_lock lock(mutex_);
  if (!owner.ok()) {
    Fail(owner.status());
    return;
  }
  owner_ = *std::move(owner);
  report_.set_phase(TaskReport::READY);
  host_->ReportSoon();

  // A shard is asked only for the final model, when rounds are over and nothing changes any more.
  ordered_.wait(lock, [this] { return ended_ || model_request_ != 0; });
  Assignment request = assignment_;
  request.set_model_request(model_request_);
  lock.unlock();
  host_->ReportSoon();
  host_->StoreModel(
      request, [this](int chunk) { return owner_->Published(chunk); },
      [this] {
        const std::scoped_lock inner(mutex_);
        return ended_;
      });
}

void ShardJob::End() {
  const std::scoped_lock lock(mutex_);
  ended_ = true;
  for (const Link& link : links_) {
    if (link.stream != nullptr) link.stream->Cancel();
  }
  window_freed_.notify_all();
  ordered_.notify_all();
}

void ShardJob::RequestModel(uint64_t request) {
  const std::scoped_lock lock(mutex_);
  model_request_ = request;
  ordered_.notify_all();
}

TaskReport ShardJob::Report() const {
  const std::scoped_lock lock(mutex_);
  TaskReport report = report_;
  if (owner_ != nullptr) *report.mutable_shard() = owner_->Status();
  return report;
}

void ShardJob::Fail(const absl::Status& status) {
  if (ended_) return;
  // Workers close their streams when a job is withdrawn, and may hear of that first.
  if (!absl::IsUnavailable(status)) {
    spdlog::error("job {}: {}", assignment_.job_id(), status.message());
  }
  MarkFailed(report_, status);
  host_->ReportSoon();
}

absl::Status ShardJob::Admit(const Open& open, WorkerStream& stream) {
  const Plan& plan = assignment_.plan();
  const std::scoped_lock lock(mutex_);
  if (const std::string& name = plan.owners(assignment_.rank()).name(); open.owner() != name) {
    return Invalid("this address leads to shard ", name);
  }
  if (ended_ || owner_ == nullptr || open.rank() < 0 || open.rank() >= plan.workers_size() ||
      open.incarnation() != plan.workers(open.rank()).incarnation() || links_[open.rank()].opened) {
    return Invalid("job ", assignment_.job_id(), " is not expecting that worker");
  }
  links_[open.rank()].opened = true;
  links_[open.rank()].stream = &stream;
  return absl::OkStatus();
}

absl::Status ShardJob::Serve(const Open& open, WorkerStream& stream) {
  RETURN_IF_ERROR(Admit(open, stream));
  Link& link = links_[open.rank()];
  std::thread writer([&] {
    OwnerFrame opened;
    opened.mutable_opened();
    for (bool alive = stream.Write(opened); alive;) {
      const std::optional<std::shared_ptr<const OwnerFrame>> frame = link.outbox.Pop();
      alive = frame.has_value() && stream.Write(**frame);
    }
  });
  absl::Status status = ReadFrames(open.rank(), stream);

  std::unique_lock lock(mutex_);
  Fail(status);
  lock.unlock();
  link.outbox.Close();
  writer.join();
  lock.lock();
  link.stream = nullptr;
  return status;
}

absl::Status ShardJob::ReadFrames(int rank, WorkerStream& stream) {
  const std::string worker = "worker " + assignment_.plan().workers(rank).name();
  for (WorkerFrame frame; stream.Read(&frame); frame.Clear()) {
    const double now = Now();
    std::unique_lock lock(mutex_);
    absl::StatusOr<std::optional<OwnerFrame>> answer = owner_->Receive(rank, std::move(frame), now);
    if (absl::IsInvalidArgument(answer.status())) {
      return WithContext("refused a frame from " + worker, answer.status());
    }
    RETURN_IF_ERROR(answer.status());
    if (answer->has_value()) {
      const auto shared = std::make_shared<const OwnerFrame>(std::move(**answer));
      for (Link& link : links_) link.outbox.Push(shared);
      window_freed_.notify_all();
    }
    window_freed_.wait(lock, [&] { return ended_ || owner_->HeldBytes(rank) < kWindowBytes; });
    if (ended_) break;
  }
  return absl::UnavailableError("lost the connection to " + worker);
}

}  // namespace tandem
