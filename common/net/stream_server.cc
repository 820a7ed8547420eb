#include "common/net/stream_server.h"

#include <thread>
#include <utility>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/membership/task.h"
#include "common/net/send_window.h"
#include "common/net/writer.h"

namespace tandem {

StreamServer::StreamServer(std::mutex* mutex, std::function<void()> on_frame,
                           std::function<void()> on_trouble)
    : mutex_(mutex), on_frame_(std::move(on_frame)), on_trouble_(std::move(on_trouble)) {}

void StreamServer::Attach(FrameHandler* handler, uint64_t generation) {
  for (const auto& [peer, link] : std::exchange(links_, {})) link->stream->Cancel();
  refusals_.clear();
  handler_ = handler;
  generation_ = generation;
  moved_.notify_all();
}

void StreamServer::Close() {
  closed_ = true;
  Attach(nullptr, 0);
}

bool StreamServer::IsCurrent(const Link& link) const {
  const auto found = links_.find(link.peer);
  return found != links_.end() && found->second == &link;
}

void StreamServer::Post(FrameHandler::OutgoingFrames outgoing) {
  for (FrameHandler::OutgoingFrame& addressed : outgoing) {
    const auto shared = std::make_shared<const OwnerFrame>(std::move(addressed.frame));
    for (const int peer : addressed.peers) {
      if (const auto link = links_.find(peer); link != links_.end())
        link->second->outbox.Push(shared);
    }
  }
  moved_.notify_all();
}

void StreamServer::Follow(absl::StatusOr<FrameHandler::OutgoingFrames> outgoing) {
  if (outgoing.ok()) return Post(*std::move(outgoing));
  failure_ = outgoing.status();
  on_trouble_();
}

absl::Status StreamServer::Admit(const Open& open, Link& link) {
  std::unique_lock lock(*mutex_);
  // The peer may have heard of a new plan a moment before this server.
  const auto ready = [&] { return handler_ != nullptr && generation_ >= open.generation(); };
  moved_.wait_for(lock, Seconds(1), [&] { return closed_ || ready(); });
  if (closed_ || !ready() || !failure_.ok())
    return absl::UnavailableError("it is not ready for that job");
  ASSIGN_OR_RETURN(FrameHandler::OutgoingFrames outgoing, handler_->Connect(open));
  if (const Link* old = std::exchange(links_[link.peer], &link)) old->stream->Cancel();
  Post(std::move(outgoing));
  return absl::OkStatus();
}

absl::Status StreamServer::Serve(const Open& open, WorkerStream& stream) {
  Link link{PeerOf(open), &stream};
  RETURN_IF_ERROR(Admit(open, link));
  std::thread writer([&] {
    WriteAll(link.outbox, [&](const auto& frame, bool more) { return stream.Write(*frame, more); });
  });
  absl::Status status = ReadFrames(link);
  // The link stays listed until its writer has ended, so that Attach can free one that is stuck.
  link.outbox.Close();
  writer.join();
  const std::scoped_lock lock(*mutex_);
  if (IsCurrent(link)) {
    links_.erase(link.peer);
    Post(handler_->Disconnect(link.peer));
    on_trouble_();
  }
  return status;
}

absl::Status StreamServer::ReadFrames(Link& link) {
  ReadCounter counter;
  for (WorkerFrame frame; link.stream->Read(&frame); frame.Clear()) {
    const double now = Now();
    if (std::optional<OwnerFrame> receipt = counter.Count(frame))
      link.outbox.Push(std::make_shared<const OwnerFrame>(*std::move(receipt)));
    std::unique_lock lock(*mutex_);
    if (!IsCurrent(link) || !failure_.ok()) break;
    absl::StatusOr<FrameHandler::OutgoingFrames> outgoing =
        handler_->Receive(link.peer, std::move(frame), now);
    if (absl::IsInvalidArgument(outgoing.status())) {
      refusals_[link.peer] = outgoing.status().message();
      on_trouble_();
      return WithContext("refused a frame", outgoing.status());
    }
    Follow(std::move(outgoing));
    if (!failure_.ok()) break;
    on_frame_();
    moved_.wait(lock, [&] { return !IsCurrent(link) || !handler_->IsAhead(link.peer); });
  }
  return absl::UnavailableError("the stream has ended");
}

void ReportTrouble(const StreamServer& stream_server, const Plan& plan, TaskReport& report) {
  for (const auto& [peer, why] : stream_server.refusals()) {
    const bool relay = IsRelay(peer);
    (*report
          .mutable_refusals())[relay ? plan.relays(~peer).ticket() : plan.workers(peer).ticket()] =
        absl::StrCat(
            "refused a frame from ",
            relay ? "relay " + plan.relays(~peer).name() : "worker " + plan.workers(peer).name(),
            ": ", why);
  }
  if (!stream_server.failure().ok()) MarkFailed(report, stream_server.failure());
}

}  // namespace tandem
