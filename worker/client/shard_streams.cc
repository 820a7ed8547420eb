#include "worker/client/shard_streams.h"

#include <atomic>
#include <chrono>
#include <deque>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "common/base/clock.h"
#include "common/base/queue.h"
#include "common/base/status.h"
#include "common/net/rpc.h"
#include "proto/data.grpc.pb.h"

namespace tandem {
namespace {

using Inbox = Queue<absl::StatusOr<Transport::Delivery>>;
using RpcStream = grpc::ClientReaderWriter<WorkerFrame, OwnerFrame>;

// How long one of a shard's addresses may stay silent before the next is tried.
constexpr double kConnectSeconds = 5;

// The stream to one shard, with a thread for each direction.
class ShardStream {
 public:
  ShardStream(Plan::Owner owner, int index, WorkerFrame open, bool use_proxy, Inbox* inbox)
      : owner_(std::move(owner)),
        index_(index),
        open_(std::move(open)),
        use_proxy_(use_proxy),
        inbox_(inbox),
        thread_([this] { inbox_->Push(Run()); }) {}
  ShardStream(const ShardStream&) = delete;
  ShardStream& operator=(const ShardStream&) = delete;

  ~ShardStream() {
    {
      const std::scoped_lock lock(mutex_);
      closing_ = true;
      if (context_.has_value()) context_->TryCancel();
    }
    thread_.join();
  }

  void Send(WorkerFrame frame) { outbox_.Push(std::move(frame)); }

 private:
  // Returns why the stream ended.
  absl::Status Run() {
    std::vector<std::string> failures;
    for (const std::string& address : owner_.addresses()) {
      const absl::StatusOr<std::unique_ptr<RpcStream>> stream = Open(address);
      if (stream.ok()) return Pump(**stream);
      failures.push_back(absl::StrCat(address, " (", stream.status().message(), ")"));
    }
    return absl::UnavailableError(
        absl::StrCat("cannot reach shard ", owner_.name(), " at ", absl::StrJoin(failures, " or "),
                     "; its `advertise` must hold an address that this worker can reach"));
  }

  absl::StatusOr<std::unique_ptr<RpcStream>> Open(const std::string& address) {
    const std::shared_ptr<grpc::Channel> channel = Dial(address, use_proxy_);
    const double deadline = Now() + kConnectSeconds;
    // A channel that has failed fails the call below, with the cause.
    for (grpc_connectivity_state state = channel->GetState(/*try_to_connect=*/true);
         state != GRPC_CHANNEL_READY && state != GRPC_CHANNEL_TRANSIENT_FAILURE;
         state = channel->GetState(/*try_to_connect=*/true)) {
      if (closing_ || Now() > deadline) return absl::UnavailableError("no answer");
      channel->WaitForStateChange(
          state, std::chrono::system_clock::now() + std::chrono::milliseconds(100));
    }
    std::unique_lock lock(mutex_);
    if (closing_) return absl::CancelledError("the job has ended");
    grpc::ClientContext& context = context_.emplace();
    lock.unlock();
    std::unique_ptr<RpcStream> stream = Shard::NewStub(channel)->Exchange(&context);
    if (OwnerFrame answer; stream->Write(open_) && stream->Read(&answer)) return stream;
    return absl::UnavailableError(stream->Finish().error_message());
  }

  absl::Status Pump(RpcStream& stream) {
    std::thread writer([&] {
      for (bool alive = true; alive;) {
        const std::optional<WorkerFrame> frame = outbox_.Pop();
        alive = frame.has_value() && stream.Write(*frame);
      }
    });
    for (OwnerFrame frame; stream.Read(&frame); frame.Clear()) {
      inbox_->Push(Transport::Delivery{index_, std::move(frame), Now()});
    }
    outbox_.Close();
    writer.join();
    return absl::UnavailableError(absl::StrCat("lost the connection to shard ", owner_.name(), ": ",
                                               stream.Finish().error_message()));
  }

  const Plan::Owner owner_;
  const int index_;
  const WorkerFrame open_;
  const bool use_proxy_;
  Inbox* const inbox_;
  Queue<WorkerFrame> outbox_;

  // Held while the context is replaced or cancelled.
  std::mutex mutex_;
  std::atomic<bool> closing_ = false;
  std::optional<grpc::ClientContext> context_;

  std::thread thread_;
};

class ShardStreams final : public Transport {
 public:
  ShardStreams(const Assignment& assignment, bool use_proxy) {
    const Plan& plan = assignment.plan();
    for (int index = 0; index < plan.owners_size(); ++index) {
      WorkerFrame frame;
      Open& open = *frame.mutable_open();
      open.set_job_id(assignment.job_id());
      open.set_rank(assignment.rank());
      open.set_incarnation(plan.workers(assignment.rank()).incarnation());
      open.set_owner(plan.owners(index).name());
      streams_.emplace_back(plan.owners(index), index, std::move(frame), use_proxy, &inbox_);
    }
  }

  void Send(int owner, WorkerFrame frame) override {
    traffic_.sent += WireBytes(frame.ByteSizeLong());
    streams_[owner].Send(std::move(frame));
  }

  absl::StatusOr<std::optional<Delivery>> Receive(double seconds) override {
    std::optional<absl::StatusOr<Delivery>> next = inbox_.Pop(seconds);
    if (!next.has_value()) return std::nullopt;
    ASSIGN_OR_RETURN(Delivery delivery, *std::move(next));
    traffic_.received += WireBytes(delivery.frame.ByteSizeLong());
    return delivery;
  }

  Traffic traffic() const override { return traffic_; }

 private:
  Inbox inbox_;
  std::deque<ShardStream> streams_;
  Traffic traffic_;
};

}  // namespace

std::unique_ptr<Transport> ConnectToShards(const Assignment& assignment, bool use_proxy) {
  return std::make_unique<ShardStreams>(assignment, use_proxy);
}

}  // namespace tandem
