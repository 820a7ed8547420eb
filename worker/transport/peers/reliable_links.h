// Carries parcels over a worker's links to other workers, each once and in order, however often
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

class Courier {
 public:
  // Queues a frame on the stream to that rank, or drops it if none is open.
  using Write = std::function<void(int, WorkerFrame)>;

  explicit Courier(Write write) : write_(std::move(write)) {}

  void Send(int to, Parcel parcel) {
    Outgoing& link = outgoing_[to];
    parcel.set_sequence(link.sent++);
    *link.unconfirmed.emplace_back().mutable_parcel() = std::move(parcel);
    write_(to, link.unconfirmed.back());
  }

  // Takes what came back by that stream: `opened`, or a receipt.
  void OnAnswer(int to, const OwnerFrame& answer) {
    std::deque<WorkerFrame>& frames = outgoing_[to].unconfirmed;
    const int64_t taken = std::max(answer.opened().parcels(), answer.receipt());
    while (!frames.empty() && frames.front().parcel().sequence() < taken) frames.pop_front();
    if (!answer.has_opened()) return;
    for (const WorkerFrame& frame : frames) write_(to, frame);
  }

  int64_t Taken(int from) { return incoming_[from].taken; }

  // Returns whether the parcel is new.
  absl::StatusOr<bool> Take(int from, const Parcel& parcel) {
    Incoming& link = incoming_[from];
    if (parcel.sequence() > link.taken) return Invalid("parcel ", link.taken, " is missing");
    if (parcel.sequence() < link.taken) return false;
    ++link.taken;
    link.unconfirmed_bytes += parcel.ByteSizeLong();
    return true;
  }

  // A receipt for each small parcel would double the packets.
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
