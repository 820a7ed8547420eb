#include "server/shard/dense/relay_demux.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <utility>

#include "common/base/status.h"
#include "common/placement/plan.h"

namespace tandem {

// Any frame of a relay's other workers may lie behind one worker's pushes.
bool RelayDemux::IsAhead(int peer) const { return !IsRelay(peer) && owner_->IsAhead(peer); }

absl::StatusOr<FrameHandler::OutgoingFrames> RelayDemux::Tick(double now) {
  ASSIGN_OR_RETURN(OutgoingFrames outgoing, owner_->Tick(now));
  return Address(std::move(outgoing));
}

FrameHandler::OutgoingFrames RelayDemux::Address(OutgoingFrames outgoing) const {
  if (owner_->plan().relays().empty()) return outgoing;
  OutgoingFrames out;
  for (const OutgoingFrame& addressed : outgoing) {
    std::vector<int> direct;
    std::map<int, std::vector<int>> relayed;
    for (const int rank : addressed.peers) {
      const std::optional<int> relay = RelayOf(owner_->plan(), rank);
      (relay.has_value() ? relayed[*relay] : direct).push_back(rank);
    }
    for (const auto& [relay, ranks] : relayed)
      (Post(out, {PeerOfRelay(relay)}) = addressed.frame)
          .mutable_ranks()
          ->Assign(ranks.begin(), ranks.end());
    Post(out, std::move(direct)) = addressed.frame;
  }
  return out;
}

absl::StatusOr<FrameHandler::OutgoingFrames> RelayDemux::ConnectWorker(const Open& open) {
  ASSIGN_OR_RETURN(OutgoingFrames outgoing, owner_->Connect(open));
  connected_.insert(open.rank());
  return Address(std::move(outgoing));
}

FrameHandler::OutgoingFrames RelayDemux::DisconnectWorker(int rank) {
  connected_.erase(rank);
  return Address(owner_->Disconnect(rank));
}

absl::StatusOr<FrameHandler::OutgoingFrames> RelayDemux::Connect(const Open& open) {
  RETURN_IF_ERROR(CheckOpen(owner_->plan(), index_, open));
  if (!open.from_relay()) {
    if (RelayOf(owner_->plan(), open.rank()).has_value())
      return Invalid("that worker is to come through its relay");
    return ConnectWorker(open);
  }
  const int peer = PeerOf(open);
  OutgoingFrames out = Disconnect(peer);
  std::erase_if(
      out, [=](const OutgoingFrame& addressed) { return addressed.peers == std::vector{peer}; });
  Post(out, {peer}).mutable_opened();
  // Some of its workers may have a reply that others lack, and then it would wait for ever for the
  // former's pushes.
  for (Reply& reply : owner_->LastReplies()) *Post(out, {peer}).mutable_reply() = std::move(reply);
  return out;
}

FrameHandler::OutgoingFrames RelayDemux::Disconnect(int peer) {
  if (!IsRelay(peer)) return DisconnectWorker(peer);
  OutgoingFrames out;
  for (const int rank : RanksOfRelay(owner_->plan(), ~peer))
    std::ranges::move(DisconnectWorker(rank), std::back_inserter(out));
  return out;
}

absl::StatusOr<FrameHandler::OutgoingFrames> RelayDemux::Receive(int peer, WorkerFrame frame,
                                                                 double now) {
  const int rank = IsRelay(peer) ? frame.rank() : peer;
  const auto is_its_own = [&](int other) {
    const Plan& plan = owner_->plan();
    return IsRelay(peer) && other >= 0 && other < plan.workers_size() &&
           RelayOf(plan, other) == ~peer;
  };
  if ((IsRelay(peer) && !is_its_own(rank)) ||
      !std::ranges::all_of(frame.push().shares(), is_its_own, &Push::Share::rank))
    return Invalid("it speaks for a worker that is not its own");
  if (IsRelay(peer) && frame.has_open() && frame.open().rank() == rank &&
      !frame.open().from_relay())
    return ConnectWorker(frame.open());
  if (IsRelay(peer) && frame.has_gone()) return DisconnectWorker(rank);
  ASSIGN_OR_RETURN(OutgoingFrames outgoing, owner_->Receive(rank, std::move(frame), now));
  return Address(std::move(outgoing));
}

}  // namespace tandem
