// As PeerStreams: a production Peer on made-up wires.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "common/base/status.h"
#include "common/placement/plan.h"
#include "tests/sim/fake_member.h"
#include "worker/transport/peers/peer.h"

namespace tandem {

class FakePeer {
 public:
  FakePeer(std::string name, Surroundings* world, const Assignment& assignment)
      : name_(std::move(name)),
        world_(world),
        rank_(assignment.rank()),
        core_(Peer::Create(assignment.job(), assignment.plan(), rank_,
                           {[this](int to, WorkerFrame frame) {
                              if (streams_.contains(to)) streams_.at(to).Send(std::move(frame));
                            },
                            [this](int stream, OwnerFrame frame) {
                              inbox_.emplace_back(stream, std::move(frame));
                            }})
                  .value()) {}

  Peer& core() { return *core_; }

  absl::Status Connect(const Plan& plan, bool joining) {
    streams_.clear();
    own_.clear();
    inbox_.clear();
    RETURN_IF_ERROR(core_->Begin(plan, joining));
    board_.Attach(core_.get());
    for (const int rank : TargetsOf(plan, rank_))
      streams_.try_emplace(rank, world_, name_, OwnerName(plan, rank), core_->OpenTo(rank));
    return absl::OkStatus();
  }

  void Send(int stream, WorkerFrame frame) { own_.emplace_back(stream, std::move(frame)); }

  // Moves a few of its own worker's frames, each way.
  absl::Status Tend(uint64_t random, const std::function<absl::Status(int, OwnerFrame)>& take) {
    for (auto& [rank, stream] : streams_) stream.Tend();
    board_.Tend();
    for (uint64_t count = random % 8; count > 0 && !own_.empty(); --count, own_.pop_front())
      RETURN_IF_ERROR(core_->Send(own_.front().first, std::move(own_.front().second), 0));
    // As a Trainer does, it takes all the `opened` before it sends anything more.
    for (; !inbox_.empty() && inbox_.front().second.has_opened(); inbox_.pop_front())
      RETURN_IF_ERROR(take(inbox_.front().first, std::move(inbox_.front().second)));
    for (uint64_t count = random / 8 % 8; count > 0 && !inbox_.empty(); --count, inbox_.pop_front())
      RETURN_IF_ERROR(take(inbox_.front().first, std::move(inbox_.front().second)));
    return absl::OkStatus();
  }

  absl::Status Deliver(const std::shared_ptr<Wire>& wire, bool repeated) {
    if (wire->server == name_) return board_.Deliver(wire, repeated);
    for (auto& [rank, stream] : streams_) {
      if (const std::optional<OwnerFrame> answer = stream.Take(wire, repeated))
        core_->OnAnswer(rank, *answer);
    }
    return absl::OkStatus();
  }

  void AddTo(TaskReport& report) const {
    for (const auto& [rank, stream] : streams_) stream.AddOutage(report);
    for (const int rank : SourcesOf(core_->plan(), rank_)) {
      if (!board_.Has(rank)) report.add_unconnected(core_->plan().workers(rank).ticket());
    }
  }

 private:
  const std::string name_;
  Surroundings* world_;
  int rank_;
  std::unique_ptr<Peer> core_;
  FakeStreamServer board_;
  std::map<int, FakeStream> streams_;
  std::deque<std::pair<int, WorkerFrame>> own_;
  std::deque<std::pair<int, OwnerFrame>> inbox_;
};

}  // namespace tandem
