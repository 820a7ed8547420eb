#include "server/relay/relay_job.h"

#include "common/aggregate/policy.h"
#include "common/base/clock.h"
#include "common/base/periodic_task.h"
#include "common/placement/routes.h"
#include "server/relay/chunk_relay.h"
#include "server/relay/row_relay.h"

namespace tandem {
namespace {

void AddFlow(const RelayStatus::Flow& part, RelayStatus::Flow& sum) {
  sum.set_taken(sum.taken() + part.taken());
  sum.set_passed(sum.passed() + part.passed());
}

}  // namespace

RelayJob::Upstream::Upstream(TaskHost* host)
    : host(host), stream_server(&mutex, [] {}, [host] { host->ReportSoon(); }) {}

void RelayJob::Upstream::Take(const Assignment& orders, int owner, bool rows,
                              DialedStream::Arrival arrival) {
  const std::scoped_lock lock(mutex);
  if (arrival.outbox != nullptr) {
    RelayHandler::Context context{
        orders.plan(), orders.rank(), owner,
        [outbox = arrival.outbox](WorkerFrame frame) { outbox->Push(std::move(frame)); }, &status};
    if (rows) {
      handler = std::make_unique<RowRelay>(orders.job(), std::move(context));
    } else {
      handler = std::make_unique<ChunkRelay>(orders.job(), std::move(context));
    }
    return stream_server.Attach(handler.get(), orders.plan().generation());
  }
  absl::StatusOr<FrameHandler::OutgoingFrames> outgoing =
      arrival.frame.ok() ? handler->ReceiveFromOwner(*arrival.frame) : arrival.frame.status();
  if (outgoing.ok()) return stream_server.Post(*std::move(outgoing));
  failure.Update(outgoing.status());
  host->ReportSoon();
}

RelayJob::RelayJob(Assignment assignment, TaskHost* host, Access access)
    : JobSession(std::move(assignment), host), access_(std::move(access)) {}

void RelayJob::Run() {
  std::optional<PeriodicTask> ticker;
  while (const std::optional<Assignment> orders = AwaitNewOrders()) {
    if (!ticker.has_value() && Policy::From(orders->job()).has_quorum)
      ticker.emplace(kTickSeconds, [this] { Tick(); });
    const std::scoped_lock lock(mutex_);
    if (orders->plan().generation() > plan_.generation()) Follow(*orders);
  }
  ticker.reset();
  const std::scoped_lock lock(mutex_);
  CloseStreams();
}

void RelayJob::Tick() {
  const std::scoped_lock lock(mutex_);
  for (auto& [key, upstream] : upstreams_) {
    const std::scoped_lock upstream_lock(upstream.mutex);
    if (!upstream.stream_server.serving()) continue;
    if (const absl::Status status = upstream.handler->Tick(Now()); !status.ok())
      upstream.stream_server.Follow(status);
  }
}

void RelayJob::CloseStreams() {
  for (DialedStream& stream : streams_) stream.Close();
  streams_.clear();
  for (auto& [key, upstream] : upstreams_) {
    const std::scoped_lock lock(upstream.mutex);
    ended() ? upstream.stream_server.Close() : upstream.stream_server.Attach(nullptr, 0);
  }
}

void RelayJob::Follow(const Assignment& assignment) {
  CloseStreams();
  const auto orders = std::make_shared<const Assignment>(assignment);
  plan_ = orders->plan();
  for (int owner = 0; owner < plan_.owners_size(); ++owner) {
    for (const bool rows : {false, true}) {
      if (rows && owner >= TableShards(plan_)) continue;
      Upstream* upstream =
          &upstreams_.try_emplace({plan_.owners(owner).name(), rows}, &host()).first->second;
      Open open = OpenOfRelay(plan_, orders->rank(), owner, rows);
      open.set_job_id(orders->job_id());
      streams_.emplace_back(plan_.owners(owner), std::move(open), access_,
                            [=](DialedStream::Arrival arrival) {
                              upstream->Take(*orders, owner, rows, std::move(arrival));
                            });
    }
  }
}

TaskReport RelayJob::Report() const {
  const std::scoped_lock lock(mutex_);
  TaskReport report;
  report.set_phase(TaskReport::READY);
  report.set_generation(plan_.generation());
  RelayStatus& sum = *report.mutable_relay();
  for (const auto& [key, upstream] : upstreams_) {
    const std::scoped_lock upstream_lock(upstream.mutex);
    AddFlow(upstream.status.chunks(), *sum.mutable_chunks());
    AddFlow(upstream.status.updates(), *sum.mutable_updates());
    AddFlow(upstream.status.pulls(), *sum.mutable_pulls());
    sum.set_overflows(sum.overflows() + upstream.status.overflows());
    ReportTrouble(upstream.stream_server, plan_, report);
    if (!upstream.failure.ok()) MarkFailed(report, upstream.failure);
  }
  for (const DialedStream& stream : streams_) stream.AddOutageTo(report);
  return report;
}

absl::Status RelayJob::Serve(const Open& open, WorkerStream& stream) {
  std::unique_lock lock(mutex_);
  const auto found = upstreams_.find({open.owner(), open.rows()});
  if (found == upstreams_.end()) return absl::UnavailableError("it is not ready for that job");
  StreamServer& stream_server = found->second.stream_server;
  lock.unlock();
  return stream_server.Serve(open, stream);
}

}  // namespace tandem
