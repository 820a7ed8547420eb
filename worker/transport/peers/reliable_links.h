// Carries messages over a worker's links to other workers, each once and in order, however often
// the streams break. So nothing above it sends anything again within a generation.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <utility>

#include "absl/status/statusor.h"
#include "common/base/status.h"
#include "proto/data.pb.h"

namespace tandem {

class ReliableLinks {
 public:
  // Queues a frame on the stream to that rank, or drops it if none is open.
  using Write = std::function<void(int, WorkerFrame)>;

  explicit ReliableLinks(Write write) : write_(std::move(write)) {}

  void Send(int to, PeerMessage peer_message) {
    Outgoing& link = outgoing_[to];
    peer_message.set_sequence(link.sent++);
    *link.unconfirmed.emplace_back().mutable_peer_message() = std::move(peer_message);
    write_(to, link.unconfirmed.back());
  }

  // Takes what came back by that stream: `opened`, or a receipt.
  void OnAnswer(int to, const OwnerFrame& answer) {
    std::deque<WorkerFrame>& frames = outgoing_[to].unconfirmed;
    const int64_t taken = std::max(answer.opened().messages(), answer.receipt());
    while (!frames.empty() && frames.front().peer_message().sequence() < taken) frames.pop_front();
    if (!answer.has_opened()) return;
    for (const WorkerFrame& frame : frames) write_(to, frame);
  }

  int64_t Taken(int from) { return incoming_[from].taken; }

  // Returns whether the message is new.
  absl::StatusOr<bool> Take(int from, const PeerMessage& peer_message) {
    Incoming& link = incoming_[from];
    if (peer_message.sequence() > link.taken) return Invalid("message ", link.taken, " is missing");
    if (peer_message.sequence() < link.taken) return false;
    ++link.taken;
    link.unconfirmed_bytes += peer_message.ByteSizeLong();
    return true;
  }

  // A receipt for each small message would double the packets.
  bool OwesReceipt(int from) {
    size_t& bytes = incoming_[from].unconfirmed_bytes;
    return bytes >= kReceiptBytes && std::exchange(bytes, 0) > 0;
  }

 private:
  static constexpr size_t kReceiptBytes = 32 << 10;

  struct Outgoing {
    int64_t sent = 0;
    std::deque<WorkerFrame> unconfirmed;
  };
  struct Incoming {
    int64_t taken = 0;
    size_t unconfirmed_bytes = 0;
  };

  Write write_;
  // By rank.
  std::map<int, Outgoing> outgoing_;
  std::map<int, Incoming> incoming_;
};

}  // namespace tandem
