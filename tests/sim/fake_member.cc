#include "tests/sim/fake_member.h"

#include <utility>

#include "common/base/status.h"

namespace tandem {

FakeStream::FakeStream(World* world, std::string client, std::string server, Open open)
    : world_(world),
      wire_(std::make_shared<Wire>(std::move(client), std::move(server), std::move(open))) {
  wire_->broken = true;
  Tend();
}

void FakeStream::Tend() {
  if (!wire_->broken) return;
  wire_ =
      world_->wires.emplace_back(std::make_shared<Wire>(wire_->client, wire_->server, wire_->open));
  wire_->moved = world_->now;
  down_since_ = down_since_.value_or(world_->now);
}

void FakeStream::Send(WorkerFrame frame) const {
  if (!down_since_.has_value()) wire_->up.push_back(std::move(frame));
}

std::optional<OwnerFrame> FakeStream::Take(const std::shared_ptr<Wire>& wire, bool repeated) {
  if (wire != wire_ || wire->down.empty()) return std::nullopt;
  OwnerFrame frame = wire->down.front();
  if (!repeated) wire->down.pop_front();
  down_since_.reset();
  return frame;
}

void FakeStream::AddOutage(TaskReport& report) const {
  if (!down_since_.has_value()) return;
  TaskReport::Outage& outage = *report.add_outages();
  outage.set_shard(wire_->open.owner());
  outage.set_relayed(wire_->open.to_relay());
  outage.set_seconds(world_->now - *down_since_);
  outage.set_error("no stream");
}

void FakeStreamServer::Attach(FrameHandler* handler) {
  for (const auto& [peer, wire] : std::exchange(links_, {})) wire->broken = true;
  handler_ = handler;
}

void FakeStreamServer::Post(const FrameHandler::OutgoingFrames& outgoing) {
  for (const FrameHandler::OutgoingFrame& addressed : outgoing) {
    for (const int peer : addressed.peers) {
      if (Has(peer)) links_[peer]->down.push_back(addressed.frame);
    }
  }
}

void FakeStreamServer::Tend() {
  for (const auto& [peer, wire] : std::map(links_)) {
    if (!wire->broken) continue;
    links_.erase(peer);
    Post(handler_->Disconnect(peer));
  }
}

absl::Status FakeStreamServer::Deliver(const std::shared_ptr<Wire>& wire, bool repeated,
                                       double now) {
  if (handler_ == nullptr) return absl::OkStatus();
  const int peer = PeerOf(wire->open);
  if (!Has(peer) || links_[peer] != wire) {
    const absl::StatusOr<FrameHandler::OutgoingFrames> outgoing = handler_->Connect(wire->open);
    wire->broken = !outgoing.ok();
    if (!outgoing.ok()) return absl::OkStatus();
    if (const std::shared_ptr<Wire> old = std::exchange(links_[peer], wire)) old->broken = true;
    Post(*outgoing);
  } else if (!wire->up.empty()) {
    ASSIGN_OR_RETURN(const FrameHandler::OutgoingFrames outgoing,
                     handler_->Receive(peer, wire->up.front(), now));
    if (!repeated) wire->up.pop_front();
    Post(outgoing);
  }
  return absl::OkStatus();
}

}  // namespace tandem
