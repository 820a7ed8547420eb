#include "worker/transport/shards/shard_streams.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/net/dialed_stream.h"
#include "common/net/rpc.h"
#include "common/placement/routes.h"

namespace tandem {
namespace {

class ShardStreams final : public Transport {
 public:
  ShardStreams(std::string job_id, int rank, Access access)
      : job_id_(std::move(job_id)), rank_(rank), access_(std::move(access)) {}

  absl::Status Connect(const Plan& plan, const Channels& channels, bool joining) override {
    for (DialedStream& stream : streams_) stream.Close();
    streams_.clear();
    outboxes_.clear();
    while (inbox_.Pop(0).has_value()) {
    }
    for (Route& route : RoutesToShards(plan, rank_, channels, joining)) {
      std::stable_partition(
          route.server.mutable_addresses()->begin(), route.server.mutable_addresses()->end(),
          [this](const std::string& address) { return answered_.contains(address); });
      route.open.set_job_id(job_id_);
      streams_.emplace_back(std::move(route.server), std::move(route.open), access_,
                            [this, stream = route.stream](DialedStream::Arrival arrival) {
                              inbox_.Push({stream, Now(), std::move(arrival)});
                            });
    }
    return absl::OkStatus();
  }

  void Send(StreamId stream, WorkerFrame frame) override {
    const auto outbox = outboxes_.find(stream);
    if (outbox == outboxes_.end()) return;
    traffic_.sent += WireBytes(frame.ByteSizeLong());
    outbox->second->Push(std::move(frame));
  }

  absl::StatusOr<std::optional<Delivery>> Receive(double seconds) override {
    std::optional<IncomingFrame> next = inbox_.Pop(seconds);
    if (!next.has_value()) return std::nullopt;
    ASSIGN_OR_RETURN(OwnerFrame frame, std::move(next->arrival.frame));
    if (next->arrival.outbox != nullptr) {
      outboxes_[next->stream] = next->arrival.outbox;
      answered_.insert(next->arrival.address);
    }
    traffic_.received += WireBytes(frame.ByteSizeLong());
    return Delivery{next->stream, std::move(frame), next->time};
  }

  Traffic traffic() const override { return traffic_; }
  LocalOwner* local_owner() override { return nullptr; }

  void AddTo(TaskReport& report) const override {
    for (const DialedStream& stream : streams_) stream.AddOutageTo(report);
  }

 private:
  struct IncomingFrame {
    StreamId stream;
    double time;
    DialedStream::Arrival arrival;
  };

  const std::string job_id_;
  const int rank_;
  const Access access_;
  Queue<IncomingFrame> inbox_;
  std::deque<DialedStream> streams_;
  // Of the streams that have opened.
  std::map<StreamId, std::shared_ptr<DialedStream::Outbox>> outboxes_;
  // Addresses that have worked are tried first.
  std::set<std::string> answered_;
  Traffic traffic_;
};

}  // namespace

std::unique_ptr<Transport> NewShardStreams(std::string job_id, int rank, const Access& access) {
  return std::make_unique<ShardStreams>(std::move(job_id), rank, access);
}

}  // namespace tandem
