#include "worker/client/shard_streams.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <set>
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

using Outbox = Queue<WorkerFrame>;
using RpcStream = grpc::ClientReaderWriter<WorkerFrame, OwnerFrame>;

struct Arrival {
  absl::StatusOr<Transport::Delivery> delivery;
  // With `opened`: the way out by that stream, and the address that answered.
  std::shared_ptr<Outbox> outbox;
  std::string address;
};

// How long one of a shard's addresses may stay silent before the next is tried.
constexpr double kConnectSeconds = 5;

// The stream to one shard for one generation, with a thread for each direction.
class ShardStream {
 public:
  ShardStream(Plan::Owner owner, int index, WorkerFrame open, bool use_proxy, Queue<Arrival>* inbox)
      : owner_(std::move(owner)),
        index_(index),
        open_(std::move(open)),
        use_proxy_(use_proxy),
        inbox_(inbox),
        thread_(&ShardStream::Run, this) {}
  ShardStream(const ShardStream&) = delete;
  ShardStream& operator=(const ShardStream&) = delete;

  ~ShardStream() {
    Close();
    thread_.join();
  }

  void Close() {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
    if (context_.has_value()) context_->TryCancel();
    closed_.notify_all();
  }

  std::optional<TaskReport::Outage> outage() const {
    const std::scoped_lock lock(mutex_);
    if (!down_since_.has_value()) return std::nullopt;
    TaskReport::Outage outage;
    outage.set_shard(owner_.name());
    outage.set_seconds(Now() - *down_since_);
    outage.set_error(error_);
    return outage;
  }

 private:
  void Run() {
    for (double pause = 0.01; !closing_; pause = std::min(2 * pause, 0.25)) {
      const absl::Status status = Serve();
      if (absl::IsInvalidArgument(status)) return inbox_->Push({status});
      std::unique_lock lock(mutex_);
      if (!down_since_.has_value()) {
        down_since_ = Now();
        pause = 0.01;
      }
      error_ = status.message();
      closed_.wait_for(lock, Seconds(pause), [this] { return closing_.load(); });
    }
  }

  // Returns why the stream ended, or could not be opened.
  absl::Status Serve() {
    std::vector<std::string> failures;
    for (const std::string& address : owner_.addresses()) {
      const absl::StatusOr<std::unique_ptr<RpcStream>> stream = Open(address);
      if (stream.ok()) return Pump(**stream, address);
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
      channel->WaitForStateChange(state,
                                  std::chrono::system_clock::now() + std::chrono::milliseconds(50));
    }
    std::unique_lock lock(mutex_);
    if (closing_) return absl::CancelledError("the stream is no longer wanted");
    grpc::ClientContext& context = context_.emplace();
    lock.unlock();
    std::unique_ptr<RpcStream> stream = Shard::NewStub(channel)->Exchange(&context);
    if (OwnerFrame answer; stream->Write(open_) && stream->Read(&answer)) return stream;
    return absl::UnavailableError(stream->Finish().error_message());
  }

  absl::Status Pump(RpcStream& stream, const std::string& address) {
    {
      const std::scoped_lock lock(mutex_);
      down_since_.reset();
    }
    const auto outbox = std::make_shared<Outbox>();
    std::thread writer([&] {
      for (bool alive = true; alive;) {
        const std::optional<WorkerFrame> frame = outbox->Pop();
        alive = frame.has_value() && stream.Write(*frame);
      }
    });
    OwnerFrame opened;
    opened.mutable_opened();
    inbox_->Push({Transport::Delivery{index_, opened, Now()}, outbox, address});
    for (OwnerFrame frame; stream.Read(&frame); frame.Clear()) {
      inbox_->Push({Transport::Delivery{index_, std::move(frame), Now()}});
    }
    outbox->Close();
    writer.join();
    const absl::Status end = FromRpc(stream.Finish());
    if (absl::IsInvalidArgument(end)) return WithContext("shard " + owner_.name(), end);
    return absl::UnavailableError(
        absl::StrCat("lost the connection to shard ", owner_.name(), ": ", end.message()));
  }

  const Plan::Owner owner_;
  const int index_;
  const WorkerFrame open_;
  const bool use_proxy_;
  Queue<Arrival>* const inbox_;

  mutable std::mutex mutex_;
  std::condition_variable closed_;
  std::atomic<bool> closing_ = false;
  std::optional<grpc::ClientContext> context_;
  std::optional<double> down_since_ = Now();
  std::string error_;

  std::thread thread_;
};

class ShardStreams final : public Transport {
 public:
  ShardStreams(std::string job_id, int rank, bool use_proxy)
      : job_id_(std::move(job_id)), rank_(rank), use_proxy_(use_proxy) {}

  void Connect(const Plan& plan, bool joining) override {
    for (ShardStream& stream : streams_) stream.Close();
    streams_.clear();
    while (inbox_.Pop(0).has_value()) {
    }
    outboxes_.assign(plan.owners_size(), nullptr);
    for (int index = 0; index < plan.owners_size(); ++index) {
      Plan::Owner owner = plan.owners(index);
      std::stable_partition(
          owner.mutable_addresses()->begin(), owner.mutable_addresses()->end(),
          [this](const std::string& address) { return answered_.contains(address); });
      WorkerFrame frame;
      Open& open = *frame.mutable_open();
      open.set_job_id(job_id_);
      open.set_rank(rank_);
      open.set_incarnation(plan.workers(rank_).incarnation());
      open.set_owner(owner.name());
      open.set_generation(plan.generation());
      open.set_joining(joining);
      streams_.emplace_back(std::move(owner), index, std::move(frame), use_proxy_, &inbox_);
    }
  }

  void Send(int owner, WorkerFrame frame) override {
    if (outboxes_[owner] == nullptr) return;
    traffic_.sent += WireBytes(frame.ByteSizeLong());
    outboxes_[owner]->Push(std::move(frame));
  }

  absl::StatusOr<std::optional<Delivery>> Receive(double seconds) override {
    std::optional<Arrival> next = inbox_.Pop(seconds);
    if (!next.has_value()) return std::nullopt;
    ASSIGN_OR_RETURN(Delivery delivery, std::move(next->delivery));
    if (next->outbox != nullptr) {
      outboxes_[delivery.owner] = next->outbox;
      answered_.insert(next->address);
    }
    traffic_.received += WireBytes(delivery.frame.ByteSizeLong());
    return delivery;
  }

  Traffic traffic() const override { return traffic_; }

  std::vector<TaskReport::Outage> outages() const override {
    std::vector<TaskReport::Outage> outages;
    for (const ShardStream& stream : streams_) {
      if (std::optional<TaskReport::Outage> outage = stream.outage())
        outages.push_back(*std::move(outage));
    }
    return outages;
  }

 private:
  const std::string job_id_;
  const int rank_;
  const bool use_proxy_;
  Queue<Arrival> inbox_;
  std::deque<ShardStream> streams_;
  // By owner; null until its stream has opened.
  std::vector<std::shared_ptr<Outbox>> outboxes_;
  // Addresses that have worked are tried first.
  std::set<std::string> answered_;
  Traffic traffic_;
};

}  // namespace

std::unique_ptr<Transport> NewShardStreams(std::string job_id, int rank, bool use_proxy) {
  return std::make_unique<ShardStreams>(std::move(job_id), rank, use_proxy);
}

}  // namespace tandem
