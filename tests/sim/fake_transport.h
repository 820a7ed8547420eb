// A worker's Transport on made-up wires: as ShardStreams, or where workers own the chunks, as
// PeerStreams with a production Peer.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "common/base/status.h"
#include "tests/sim/fake_member.h"
#include "worker/transport/peers/peer.h"

namespace tandem {

class FakeTransport final : public Transport {
 public:
  FakeTransport(std::string name, World* world, const Assignment& assignment)
      : name_(std::move(name)), world_(world), rank_(assignment.rank()) {
    if (!WorkersOwn(assignment.plan())) return;
    const auto write = [this](int to, WorkerFrame frame) {
      Write({Channel::kChunks, to}, std::move(frame));
    };
    const auto deliver = [this](StreamId stream, OwnerFrame frame) {
      delayed_.push_back({stream, std::move(frame), world_->now});
    };
    peer_ = std::make_unique<Peer>(assignment.job(), assignment.plan(), rank_,
                                   Peer::Ends{write, deliver});
  }

  absl::Status Connect(const Plan& plan, const Channels& channels, bool joining) override {
    streams_.clear();
    own_.clear();
    delayed_.clear();
    inbox_.clear();
    if (peer_ == nullptr) {
      for (const Route& route : RoutesToShards(plan, rank_, channels, joining))
        streams_.try_emplace(route.stream, world_, name_, route.server.name(), route.open);
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(peer_->Begin(plan, channels, joining));
    // As from PeerStreams, every `opened` comes at once.
    inbox_ = std::exchange(delayed_, {});
    server_.Attach(peer_.get());
    for (const int rank : TargetsOf(plan, rank_))
      streams_.try_emplace({Channel::kChunks, rank}, world_, name_, OwnerName(plan, rank),
                           peer_->OpenTo(rank));
    return absl::OkStatus();
  }

  void Send(StreamId stream, WorkerFrame frame) override {
    if (peer_ == nullptr) return Write(stream, std::move(frame));
    own_.emplace_back(stream, std::move(frame));
  }

  absl::StatusOr<std::optional<Delivery>> Receive(double /*seconds*/) override {
    if (inbox_.empty()) return std::nullopt;
    Delivery next = std::move(inbox_.front());
    inbox_.pop_front();
    return next;
  }

  Traffic traffic() const override { return {}; }
  LocalOwner* local_owner() override { return peer_.get(); }

  void AddTo(TaskReport& report) const override {
    for (const auto& [id, stream] : streams_) stream.AddOutage(report);
    if (peer_ == nullptr) return;
    for (const int rank : SourcesOf(peer_->plan(), rank_)) {
      if (!server_.Has(rank)) report.add_unconnected(peer_->plan().workers(rank).ticket());
    }
  }

  // Mends broken streams, and moves a few frames each way between the worker and its Peer.
  absl::Status Tend(uint64_t random) {
    for (auto& [id, stream] : streams_) stream.Tend();
    server_.Tend();
    for (uint64_t count = random % 8; count > 0 && !own_.empty(); --count, own_.pop_front())
      RETURN_IF_ERROR(peer_->Send(own_.front().first, std::move(own_.front().second), world_->now));
    for (uint64_t count = random / 8 % 8; count > 0 && !delayed_.empty();
         --count, delayed_.pop_front())
      inbox_.push_back(std::move(delayed_.front()));
    return absl::OkStatus();
  }

  // As for a FakeTask.
  absl::Status Deliver(const std::shared_ptr<Wire>& wire, bool repeated) {
    if (wire->server == name_) return server_.Deliver(wire, repeated, world_->now);
    for (auto& [id, stream] : streams_) {
      std::optional<OwnerFrame> frame = stream.Take(wire, repeated);
      if (!frame.has_value()) continue;
      if (peer_ != nullptr) {
        peer_->OnAnswer(id.owner, *frame);
      } else {
        inbox_.push_back({id, *std::move(frame), world_->now});
      }
    }
    return absl::OkStatus();
  }

 private:
  void Write(StreamId id, WorkerFrame frame) {
    if (const auto stream = streams_.find(id); stream != streams_.end())
      stream->second.Send(std::move(frame));
  }

  const std::string name_;
  World* world_;
  int rank_;
  std::unique_ptr<Peer> peer_;
  FakeStreamServer server_;
  std::map<StreamId, FakeStream> streams_;
  // On their way from the worker to its Peer, and back.
  std::deque<std::pair<StreamId, WorkerFrame>> own_;
  std::deque<Delivery> delayed_;
  std::deque<Delivery> inbox_;
};

}  // namespace tandem
