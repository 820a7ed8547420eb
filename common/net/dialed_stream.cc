#include "common/net/dialed_stream.h"

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/net/rpc.h"
#include "common/net/send_window.h"
#include "common/net/tls.h"
#include "common/net/writer.h"
#include "proto/data.grpc.pb.h"

namespace tandem {
namespace {

// How long one of a server's addresses may stay silent before the next is tried.
constexpr double kConnectSeconds = 5;

}  // namespace

DialedStream::DialedStream(Plan::Owner server, Open open, Access access,
                           std::function<void(Arrival)> take, std::optional<Naming> naming)
    : server_(std::move(server)),
      open_(std::move(open)),
      to_worker_(naming.has_value()),
      naming_(std::move(naming).value_or(
          Naming{(open_.to_relay() ? "relay " : "shard ") + server_.name()})),
      access_(std::move(access)),
      take_(std::move(take)),
      down_since_(Now()),
      thread_(&DialedStream::Run, this) {}

DialedStream::~DialedStream() {
  Close();
  thread_.join();
}

void DialedStream::Close() {
  const std::scoped_lock lock(mutex_);
  closing_ = true;
  if (context_.has_value()) context_->TryCancel();
  closed_.notify_all();
}

std::optional<TaskReport::Outage> DialedStream::outage() const {
  const std::scoped_lock lock(mutex_);
  if (!down_since_.has_value()) return std::nullopt;
  TaskReport::Outage outage;
  outage.set_shard(open_.owner());
  outage.set_relayed(open_.to_relay());
  outage.set_seconds(Now() - *down_since_);
  outage.set_error(error_);
  return outage;
}

void DialedStream::Run() {
  for (double pause = 0.01; !closing_; pause = std::min(2 * pause, 0.25)) {
    const absl::Status status = Serve();
    if (absl::IsInvalidArgument(status)) return take_({status});
    std::unique_lock lock(mutex_);
    if (!down_since_.has_value()) {
      down_since_ = Now();
      pause = 0.01;
    }
    error_ = status.message();
    closed_.wait_for(lock, Seconds(pause), [this] { return closing_.load(); });
  }
}

absl::Status DialedStream::Serve() {
  std::vector<std::string> failures;
  for (const std::string& address : server_.addresses()) {
    Opening opening;
    const absl::StatusOr<std::unique_ptr<Rpc>> stream = Call(address, opening);
    if (stream.ok()) return Pump(**stream, address, std::move(opening));
    failures.push_back(absl::StrCat(address, " (", stream.status().message(), ")"));
  }
  return absl::UnavailableError(absl::StrCat("cannot reach ", naming_.peer, " at ",
                                             absl::StrJoin(failures, " or "), "; ",
                                             naming_.advice));
}

absl::StatusOr<std::unique_ptr<DialedStream::Rpc>> DialedStream::Call(const std::string& address,
                                                                      Opening& opening) {
  const double dialed_at = Now();
  const std::shared_ptr<grpc::Channel> channel = Dial(address, access_, to_worker_);
  const double deadline = Now() + kConnectSeconds;
  // A channel that has failed fails the call below, with the cause.
  for (grpc_connectivity_state state = channel->GetState(/*try_to_connect=*/true);
       state != GRPC_CHANNEL_READY && state != GRPC_CHANNEL_TRANSIENT_FAILURE;
       state = channel->GetState(/*try_to_connect=*/true)) {
    if (closing_ || Now() > deadline) return absl::UnavailableError("no answer");
    channel->WaitForStateChange(state,
                                std::chrono::system_clock::now() + std::chrono::milliseconds(50));
  }
  std::unique_lock lock(mutex_);
  if (closing_) return absl::CancelledError("the stream is no longer wanted");
  grpc::ClientContext& context = context_.emplace();
  lock.unlock();
  std::unique_ptr<Rpc> stream = Shard::NewStub(channel)->Exchange(&context);
  WorkerFrame first;
  *first.mutable_open() = open_;
  const double connected_at = Now();
  if (stream->Write(first) && stream->Read(&opening.opened)) {
    // Each takes at least a round trip, and the server may also have been waiting for its plan.
    opening.round_trip_seconds = std::min(connected_at - dialed_at, Now() - connected_at);
    return stream;
  }
  const grpc::Status end = stream->Finish();
  return absl::UnavailableError(
      end.error_code() == grpc::UNIMPLEMENTED ? "what listens there takes no streams"
      : end.error_code() == grpc::UNAVAILABLE ? ExplainOutage(end.error_message(), access_)
                                              : end.error_message());
}

absl::Status DialedStream::Pump(Rpc& stream, const std::string& address, Opening opening) {
  {
    const std::scoped_lock lock(mutex_);
    down_since_.reset();
  }
  const auto outbox = std::make_shared<Outbox>();
  SendWindow window(opening.round_trip_seconds);
  std::thread writer([&] {
    WriteAll(*outbox, [&](const WorkerFrame& frame, bool more) {
      const bool has_room = window.Add(frame);
      return stream.Write(frame, WriteOptionsFor(more && has_room)) && window.AwaitRoom();
    });
  });
  take_({std::move(opening.opened), outbox, address});
  for (OwnerFrame frame; stream.Read(&frame); frame.Clear()) {
    frame.has_bytes_read() ? window.OnRead(frame.bytes_read()) : take_({std::move(frame)});
  }
  outbox->Close();
  window.Close();
  writer.join();
  const absl::Status end = FromRpc(stream.Finish());
  if (absl::IsInvalidArgument(end)) return WithContext(naming_.peer, end);
  return absl::UnavailableError(
      absl::StrCat("lost the connection to ", naming_.peer, ": ", end.message()));
}

}  // namespace tandem
