// What makes a worker, a shard or a relay a member of a cluster: it reports to the coordinator, and
// starts and ends tasks as it is ordered to. Heartbeats have a thread and a connection of their
// own, so a slow step or a full link never looks like a death.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/base/periodic_task.h"
#include "common/base/process.h"
#include "common/membership/task.h"
#include "common/net/access.h"

namespace grpc {
class Channel;
class ClientContext;
}  // namespace grpc

namespace tandem {

// Thread-safe.
class Member final : public TaskHost {
 public:
  using TaskFactory = std::function<std::unique_ptr<Task>(const Assignment&, TaskHost*)>;

  struct Options {
    // Its name, role, and device or addresses.
    MemberStatus identity;
    // Separated by commas.
    std::string coordinator;
    Access access;
    TaskFactory new_task;
    // Called once the coordinator has refused this member for good.
    std::function<void()> on_refusal = RequestStop;
    // Called with each change of the cluster's revocations, for a daemon that listens.
    std::function<void(const Revocations&)> on_revocations = [](const Revocations&) {};
  };

  // How things stand with the coordinator.
  struct Contact {
    // An error once it has refused this member for good.
    absl::Status refusal;
    // Why it cannot be reached; empty while it can.
    std::string outage = "no answer yet";
    // As in Orders.
    std::optional<Dismissal> dismissal;
    std::string waiting_for;
  };

  // Keeps trying until the coordinator is there.
  explicit Member(Options options);
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;
  // Tells the coordinator that it is leaving, and ends its tasks.
  ~Member() override;

  Contact contact() const;
  // Tells the coordinator that the process is to stop. Returns what its jobs still need it for, or
  // nothing once it may go or the coordinator has stayed away. It is called until then.
  std::optional<std::string> Stop();

  void ReportSoon() override;
  void StoreModel(const Assignment& assignment, const ChunkSource& source,
                  const Cancelled& cancelled) override;
  void StoreTable(const Assignment& assignment, RowStream rows,
                  const Cancelled& cancelled) override;
  void StoreCheckpoint(const std::string& job_id, CheckpointShare share,
                       const Cancelled& cancelled) override;
  absl::StatusOr<CheckpointReader> OpenCheckpoint(const Assignment& assignment,
                                                  Cancelled cancelled) override;

 private:
  enum class Beat : uint8_t { kIdle, kNews, kLeaving };
  using Channel = std::shared_ptr<grpc::Channel>;

  struct Running {
    uint64_t ticket;
    // Null while it ends. It is still reported, so that the member is not given new work.
    std::shared_ptr<Task> task;
  };

  // The address that heartbeats go to now.
  std::string coordinator() const;
  // Repeats `call`, on a new channel each time, while the coordinator cannot be reached.
  absl::Status Insist(Channel& channel, const Cancelled& cancelled,
                      absl::FunctionRef<absl::Status()> call) const;

  // Likewise for a piece of a table's snapshot. Ticks may be waiting for that to be read, so after
  // a time it gives up with DeadlineExceeded.
  absl::Status InsistBriefly(Channel& channel, const Cancelled& cancelled,
                             absl::FunctionRef<absl::Status(const Cancelled&)> call) const;

  void HeartbeatLoop();
  // These two need mutex_ held.
  void ReportNow();
  void TakeOrders(Orders orders);
  void Probe(const ProbeOrder& order, const Cancelled& cancelled);
  absl::StatusOr<Orders> Heartbeat(const std::shared_ptr<grpc::Channel>& channel, Beat beat);
  // Ending a task can take as long as a step, so orders are carried out on a thread of their own.
  void OrdersLoop();
  void CarryOut(const Orders& orders);

  const Options options_;
  const uint64_t incarnation_;
  const std::vector<std::string> addresses_;
  std::atomic<size_t> address_ = 0;
  // Of its certificate. Heartbeats must not wait for a disk, so the orders' thread reads it.
  std::atomic<double> expiry_;
  std::atomic<bool> has_new_certificate_ = false;

  // Tasks call back into the member, so they are never called with mutex_ held.
  std::mutex tasks_mutex_;
  std::map<std::string, Running> tasks_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  // When Stop was first called, and whether the orders have answered that.
  std::optional<double> stop_called_at_;
  bool may_leave_ = false;
  // When the coordinator last answered, and whether the last call has timed out.
  double answered_at_ = 0;
  bool timed_out_ = false;
  bool ending_ = false;
  bool report_stale_ = false;
  // The heartbeat under way, and whether the coordinator may hold it open.
  grpc::ClientContext* call_ = nullptr;
  bool call_held_ = false;
  std::optional<Orders> new_orders_;
  Contact contact_;
  std::optional<ProbeResult> probe_result_;

  // The heartbeat thread's own.
  uint64_t sequence_ = 0;
  uint64_t view_ = 0;
  uint64_t cluster_ = 0;
  uint64_t epoch_ = 0;
  uint64_t revocations_version_ = 0;
  uint64_t probe_number_ = 0;
  std::optional<ProbeOrder> next_probe_;
  BackgroundTask probe_;

  const std::unique_ptr<PeriodicTask> renewal_;
  std::future<void> heartbeats_;
  std::thread orders_thread_;
};

}  // namespace tandem
