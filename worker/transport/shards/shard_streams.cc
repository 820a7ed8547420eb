#include "worker/transport/shards/shard_streams.h"

#include <algorithm>
#include <deque>
#include <set>
#include <string>
#include <utility>
#include <vector>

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

  void Connect(const Plan& plan, bool joining) override {
    for (DialedStream& stream : streams_) stream.Close();
    streams_.clear();
    while (inbox_.Pop(0).has_value()) {
    }
    const Routes routes(plan, rank_);
    outboxes_.assign(routes.streams(), nullptr);
    for (int stream = 0; stream < routes.streams(); ++stream) {
      Plan::Owner server = routes.EndOf(plan, stream);
      std::stable_partition(
          server.mutable_addresses()->begin(), server.mutable_addresses()->end(),
          [this](const std::string& address) { return answered_.contains(address); });
      Open open = routes.OpenOf(plan, rank_, stream, joining);
      open.set_job_id(job_id_);
      streams_.emplace_back(std::move(server), std::move(open), access_,
                            [=, this](DialedStream::Arrival arrival) {
                              inbox_.Push({stream, Now(), std::move(arrival)});
                            });
    }
  }

  void Send(int stream, WorkerFrame frame) override {
    if (outboxes_[stream] == nullptr) return;
    traffic_.sent += WireBytes(frame.ByteSizeLong());
    outboxes_[stream]->Push(std::move(frame));
  }

  absl::StatusOr<std::optional<Delivery>> Receive(double seconds) override {
    std::optional<OutgoingFrame> next = inbox_.Pop(seconds);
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

  void AddTo(TaskReport& report) const override {
    for (const DialedStream& stream : streams_) stream.AddOutageTo(report);
  }

 private:
  struct OutgoingFrame {
    int stream;
    double time;
    DialedStream::Arrival arrival;
  };

  const std::string job_id_;
  const int rank_;
  const Access access_;
  Queue<OutgoingFrame> inbox_;
  std::deque<DialedStream> streams_;
  // By stream; null until its stream has opened.
  std::vector<std::shared_ptr<DialedStream::Outbox>> outboxes_;
  // Addresses that have worked are tried first.
  std::set<std::string> answered_;
  Traffic traffic_;
};

}  // namespace

std::unique_ptr<Transport> NewShardStreams(std::string job_id, int rank, const Access& access) {
  return std::make_unique<ShardStreams>(std::move(job_id), rank, access);
}

}  // namespace tandem
