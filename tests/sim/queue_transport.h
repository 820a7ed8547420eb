// A Transport with no sockets. The test carries what it sends, and fills its inbox.
#pragma once

#include <deque>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "worker/sync/round_client.h"
#include "worker/transport/transport.h"

namespace tandem {

class QueueTransport final : public Transport {
 public:
  explicit QueueTransport(SendFrame send) : send_(std::move(send)) {}

  void Deliver(int owner, OwnerFrame frame, double now = 0) {
    inbox_.push_back({{Channel::kChunks, owner}, std::move(frame), now});
  }

  absl::Status Connect(const Plan& plan, const Channels& /*channels*/, bool /*joining*/) override {
    OwnerFrame opened;
    opened.mutable_opened();
    for (int owner = 0; owner < OwnerCount(plan); ++owner) Deliver(owner, opened);
    return absl::OkStatus();
  }
  void Send(StreamId stream, WorkerFrame frame) override { send_(stream, std::move(frame)); }
  absl::StatusOr<std::optional<Delivery>> Receive(double /*seconds*/) override {
    if (inbox_.empty()) return std::nullopt;
    Delivery next = std::move(inbox_.front());
    inbox_.pop_front();
    return next;
  }
  Traffic traffic() const override { return {}; }
  void AddTo(TaskReport& /*report*/) const override {}
  LocalOwner* local_owner() override { return nullptr; }

 private:
  SendFrame send_;
  std::deque<Delivery> inbox_;
};

}  // namespace tandem
