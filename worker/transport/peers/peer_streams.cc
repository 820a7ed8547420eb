#include "worker/transport/peers/peer_streams.h"

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/membership/task.h"
#include "common/net/dialed_stream.h"
#include "common/net/rpc.h"
#include "common/placement/plan.h"
#include "worker/transport/peers/peer.h"

namespace tandem {
namespace {

class CountedStream final : public WorkerStream {
 public:
  CountedStream(WorkerStream* stream, std::atomic<int64_t>* bytes)
      : stream_(stream), bytes_(bytes) {}

  bool Read(WorkerFrame* frame) override {
    if (!stream_->Read(frame)) return false;
    *bytes_ += WireBytes(frame->ByteSizeLong());
    return true;
  }
  bool Write(const OwnerFrame& frame, bool more) override { return stream_->Write(frame, more); }
  void Cancel() override { stream_->Cancel(); }

 private:
  WorkerStream* stream_;
  std::atomic<int64_t>* bytes_;
};

// What the threads share. Streams that are still closing keep it alive.
struct PeerEndpoint final : StreamEndpoint {
  PeerEndpoint() : stream_server(&mutex, [] {}, [this] { Check(stream_server.failure()); }) {}

  absl::Status Serve(const Open& open, WorkerStream& stream) override {
    CountedStream counted(&stream, &received);
    return stream_server.Serve(open, counted);
  }

  // These two need the lock.
  void Write(int rank, WorkerFrame frame) {
    const auto outbox = outboxes.find(rank);
    if (outbox == outboxes.end()) return;
    sent += WireBytes(frame.ByteSizeLong());
    outbox->second->Push(std::move(frame));
  }
  void Check(const absl::Status& status) {
    if (status.ok() || !failure.ok()) return;
    failure = status;
    inbox.Push(status);
  }

  Queue<absl::StatusOr<Transport::Delivery>> inbox;
  std::atomic<int64_t> sent = 0;
  std::atomic<int64_t> received = 0;

  // Guards all that follows.
  std::mutex mutex;
  std::unique_ptr<Peer> peer;
  StreamServer stream_server;
  // By rank, once its stream has opened.
  std::map<int, std::shared_ptr<DialedStream::Outbox>> outboxes;
  // Counts the calls of Connect.
  int epoch = 0;
  absl::Status failure;
};

class PeerStreams final : public Transport, public LocalOwner {
 public:
  PeerStreams(const Assignment& assignment, std::shared_ptr<PeerEndpoint> endpoint, Access access)
      : job_id_(assignment.job_id()),
        rank_(assignment.rank()),
        access_(std::move(access)),
        endpoint_(std::move(endpoint)),
        pump_(&PeerStreams::Pump, this) {}
  PeerStreams(const PeerStreams&) = delete;
  PeerStreams& operator=(const PeerStreams&) = delete;

  ~PeerStreams() override {
    own_.Close();
    pump_.join();
    HangUp();
    const std::scoped_lock lock(endpoint_->mutex);
    endpoint_->stream_server.Close();
  }

  absl::Status Connect(const Plan& plan, const Channels& channels, bool joining) override {
    HangUp();
    while (endpoint_->inbox.Pop(0).has_value()) {
    }
    const std::scoped_lock lock(endpoint_->mutex);
    endpoint_->outboxes.clear();
    RETURN_IF_ERROR(endpoint_->peer->Begin(plan, channels, joining));
    endpoint_->stream_server.Attach(endpoint_->peer.get(), plan.generation());
    for (const int rank : TargetsOf(plan, rank_)) Dial(plan, rank);
    return absl::OkStatus();
  }

  void Send(StreamId stream, WorkerFrame frame) override {
    own_.Push({endpoint_->epoch, stream, std::move(frame)});
  }

  absl::StatusOr<std::optional<Delivery>> Receive(double seconds) override {
    std::optional<absl::StatusOr<Delivery>> next = endpoint_->inbox.Pop(seconds);
    if (!next.has_value()) return std::nullopt;
    return *std::move(next);
  }

  Traffic traffic() const override { return {endpoint_->sent, endpoint_->received}; }

  void AddTo(TaskReport& report) const override {
    for (const DialedStream& stream : streams_) stream.AddOutageTo(report);
    const std::scoped_lock lock(endpoint_->mutex);
    const Peer& peer = *endpoint_->peer;
    for (const int rank : SourcesOf(peer.plan(), rank_)) {
      if (!endpoint_->stream_server.Has(rank))
        report.add_unconnected(peer.plan().workers(rank).ticket());
    }
    ReportTrouble(endpoint_->stream_server, peer.plan(), report);
    if (!endpoint_->failure.ok()) {
      MarkFailed(report, endpoint_->failure);
      report.set_failed_as_owner(true);
    }
    report.mutable_worker()->mutable_link_bytes()->Assign(peer.link_bytes().begin(),
                                                          peer.link_bytes().end());
  }

  LocalOwner* local_owner() override { return this; }

  absl::Status Restore(const CheckpointReader& checkpoint) override {
    const std::scoped_lock lock(endpoint_->mutex);
    return endpoint_->peer->Restore(checkpoint);
  }

  void Order(const CheckpointOrder& order) override {
    const std::scoped_lock lock(endpoint_->mutex);
    endpoint_->peer->Order(order);
  }

  void AddState(CheckpointShare& share) override {
    const std::scoped_lock lock(endpoint_->mutex);
    endpoint_->peer->AddState(share);
  }

 private:
  struct OutgoingFrame {
    int epoch;
    StreamId stream;
    WorkerFrame frame;
  };

  // After this nothing reaches the Peer. The streams' threads need the lock to end.
  void HangUp() {
    {
      const std::scoped_lock lock(endpoint_->mutex);
      ++endpoint_->epoch;
      endpoint_->stream_server.Attach(nullptr, 0);
    }
    for (DialedStream& stream : streams_) stream.Close();
    streams_.clear();
  }

  void Dial(const Plan& plan, int rank) {
    const Plan::Worker& worker = plan.workers(rank);
    Plan::Owner end;
    DialedStream::Naming naming{
        "worker " + worker.name(),
        "its `listen` or `advertise` must hold an address that this worker can reach"};
    if (plan.shape() == Plan::BCUBE) {
      const int level = LevelBetween(plan, rank_, rank);
      end.add_addresses(worker.links(level));
      naming = {absl::StrCat("the level-", level, " link of worker ", worker.name()),
                "check that link, and the address in its `links`"};
    } else {
      *end.mutable_addresses() = worker.addresses();
    }
    Open open = endpoint_->peer->OpenTo(rank);
    open.set_job_id(job_id_);
    streams_.emplace_back(
        std::move(end), std::move(open), access_,
        [this, rank](const DialedStream::Arrival& arrival) {
          if (!arrival.frame.ok()) return endpoint_->inbox.Push(arrival.frame.status());
          const std::scoped_lock lock(endpoint_->mutex);
          if (arrival.outbox != nullptr) endpoint_->outboxes[rank] = arrival.outbox;
          endpoint_->peer->OnAnswer(rank, *arrival.frame);
        },
        std::move(naming));
  }

  // The worker's own frames may complete a sum, which is work that its steps need not wait for.
  void Pump() {
    while (std::optional<OutgoingFrame> next = own_.Pop()) {
      const std::scoped_lock lock(endpoint_->mutex);
      if (next->epoch == endpoint_->epoch && endpoint_->failure.ok())
        endpoint_->Check(endpoint_->peer->Send(next->stream, std::move(next->frame), Now()));
    }
  }

  const std::string job_id_;
  const int rank_;
  const Access access_;
  const std::shared_ptr<PeerEndpoint> endpoint_;
  Queue<OutgoingFrame> own_;
  std::deque<DialedStream> streams_;
  std::thread pump_;
};

}  // namespace

std::unique_ptr<Transport> NewPeerStreams(const Assignment& assignment, ExchangeService& exchange,
                                          const Access& access) {
  const auto endpoint = std::make_shared<PeerEndpoint>();
  Peer::Ends ends{std::bind_front(&PeerEndpoint::Write, endpoint.get()),
                  [inbox = &endpoint->inbox](StreamId stream, OwnerFrame frame) {
                    inbox->Push(Transport::Delivery{stream, std::move(frame), Now()});
                  }};
  endpoint->peer = std::make_unique<Peer>(assignment.job(), assignment.plan(), assignment.rank(),
                                          std::move(ends));
  exchange.Add(assignment.job_id(), /*relay=*/false, endpoint);
  return std::make_unique<PeerStreams>(assignment, endpoint, access);
}

}  // namespace tandem
