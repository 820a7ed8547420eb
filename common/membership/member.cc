#include "common/membership/member.h"

#include <algorithm>
#include <set>
#include <utility>

#include "common/base/clock.h"
#include "common/base/process.h"
#include "common/base/random.h"
#include "common/base/version.h"
#include "common/config/address.h"
#include "common/membership/probe.h"
#include "common/membership/share_pieces.h"
#include "common/membership/transfers.h"
#include "common/net/credentials.h"
#include "common/net/renewal.h"
#include "common/net/rpc.h"
#include "common/net/tls.h"
#include "proto/control.grpc.pb.h"
#include "spdlog/spdlog.h"

namespace tandem {
namespace {

constexpr double kRetrySeconds = 0.2;
// A name is held for a moment by the killed process that this one replaces, and for good by a twin.
constexpr double kNamePatienceSeconds = 5;
// How long a stopping member waits for a coordinator that is not there, and for one that is silent,
// as under the load of a checkpoint.
constexpr double kAbsentCoordinatorSeconds = 3;
constexpr double kSilentCoordinatorSeconds = 30;
constexpr double kTablePatienceSeconds = 30;
// How long a member that ends waits for the heartbeat under way. With its last report's second,
// that is within the time that a daemon has to end.
constexpr double kEndingPatienceSeconds = 2;

// A shard on the coordinator's machine that cannot be reached at its own addresses is tried at the
// coordinator's.
void AddForwardedAddresses(const std::string& coordinator, Orders& orders) {
  const auto add = [&](auto& shard) {
    if (std::ranges::count(orders.forwarded(), shard.name()) > 0 &&
        std::ranges::count(shard.addresses(), coordinator) == 0)
      shard.add_addresses(coordinator);
  };
  for (Assignment& assignment : *orders.mutable_assignments()) {
    if (assignment.has_plan())
      std::ranges::for_each(*assignment.mutable_plan()->mutable_owners(), add);
  }
  if (!orders.has_probe()) return;
  for (MemberStatus& peer : *orders.mutable_probe()->mutable_peers()) {
    if (peer.role() == MemberStatus::SHARD) add(peer);
  }
}

}  // namespace

Member::Member(Options options)
    : options_(std::move(options)),
      incarnation_(RandomId()),
      addresses_(SplitAddresses(options_.coordinator)),
      expiry_(ExpiryOf(options_.access.credentials)),
      renewal_(KeepRenewed(options_.access.credentials,
                           AskCoordinator(options_.coordinator, options_.access))) {
  heartbeats_ = std::async(std::launch::async, &Member::HeartbeatLoop, this);
  orders_thread_ = std::thread(&Member::OrdersLoop, this);
}

Member::~Member() {
  {
    const std::scoped_lock lock(mutex_);
    ending_ = true;
    changed_.notify_all();
  }
  ReportSoon();
  if (heartbeats_.wait_for(Seconds(kEndingPatienceSeconds)) == std::future_status::timeout) {
    const std::scoped_lock lock(mutex_);
    if (call_ != nullptr) call_->TryCancel();
  }
  heartbeats_.wait();
  probe_.Cancel();
  orders_thread_.join();
  CarryOut(Orders());
}

Member::Contact Member::contact() const {
  const std::scoped_lock lock(mutex_);
  return contact_;
}

std::optional<std::string> Member::Stop() {
  std::unique_lock tasks_lock(tasks_mutex_);
  const bool idle = tasks_.empty();
  tasks_lock.unlock();
  const std::scoped_lock lock(mutex_);
  if (!stop_called_at_.has_value()) {
    stop_called_at_ = Now();
    contact_.waiting_for.clear();
    ReportNow();
  }
  if (idle || may_leave_ || !contact_.refusal.ok()) return std::nullopt;
  if (contact_.outage.empty()) return contact_.waiting_for;
  if (Now() - std::max(*stop_called_at_, answered_at_) >
      (timed_out_ ? kSilentCoordinatorSeconds : kAbsentCoordinatorSeconds))
    return std::nullopt;
  return "the coordinator";
}

void Member::ReportSoon() {
  const std::scoped_lock lock(mutex_);
  ReportNow();
}

void Member::ReportNow() {
  report_stale_ = true;
  // The coordinator holds a heartbeat open until it has news, so cut that short.
  if (call_ != nullptr && call_held_) call_->TryCancel();
}

std::string Member::coordinator() const { return addresses_[address_ % addresses_.size()]; }

absl::Status Member::Insist(Channel& channel, const Cancelled& cancelled,
                            absl::FunctionRef<absl::Status()> call) const {
  while (!cancelled()) {
    if (channel == nullptr) channel = Dial(coordinator(), options_.access);
    absl::Status status = call();
    if (!absl::IsUnavailable(status) && !absl::IsCancelled(status)) return status;
    channel = nullptr;
    if (!cancelled()) std::this_thread::sleep_for(Seconds(kRetrySeconds));
  }
  return absl::CancelledError();
}

absl::Status Member::InsistBriefly(Channel& channel, const Cancelled& cancelled,
                                   absl::FunctionRef<absl::Status(const Cancelled&)> call) const {
  const Cancelled late = [&, deadline = Now() + kTablePatienceSeconds] {
    return cancelled() || Now() > deadline;
  };
  absl::Status status = Insist(channel, late, [&] { return call(late); });
  if (!absl::IsCancelled(status) || cancelled()) return status;
  return absl::DeadlineExceededError(
      absl::StrCat("the coordinator took no part of the table for ", kTablePatienceSeconds, " s"));
}

// A repeated chunk does no harm. The coordinator knows of any error, and asks again if it wants to.
void Member::StoreModel(const Assignment& assignment, const ChunkSource& source,
                        const Cancelled& cancelled) {
  Channel channel;
  Insist(channel, cancelled, [&] {
    return UploadModel(channel, assignment, source, cancelled);
  }).IgnoreError();
}

// A snapshot can be read only once, so each piece is tried until it is in.
void Member::StoreTable(const Assignment& assignment, RowStream rows, const Cancelled& cancelled) {
  Channel channel;
  ModelPiece piece;
  piece.set_job_id(assignment.job_id());
  piece.set_model_request(assignment.table_request());
  ModelPiece::Rows& run = *piece.mutable_rows();
  run.set_owner(rows.owner);
  run.set_total(rows.rows);
  absl::Status status;
  do {
    const RowBlock block = rows.next();
    run.mutable_keys()->Assign(block.keys.begin(), block.keys.end());
    piece.set_values(block.value_bytes());
    status = InsistBriefly(channel, cancelled,
                           [&](const Cancelled& late) { return UploadRows(channel, piece, late); });
    run.set_first(run.first() + run.keys_size());
  } while (status.ok() && run.first() < run.total());
  if (!absl::IsDeadlineExceeded(status)) return;
  rows = {};
  piece.clear_rows();
  piece.clear_values();
  piece.set_error(absl::StrCat(options_.identity.name(), ": ", status.message()));
  Insist(channel, cancelled, [&] { return UploadRows(channel, piece, cancelled); }).IgnoreError();
}

void Member::StoreCheckpoint(const std::string& job_id, CheckpointShare share,
                             const Cancelled& cancelled) {
  Channel channel;
  CheckpointPiece piece;
  piece.set_job_id(job_id);
  piece.set_number(share.number);
  {
    const std::scoped_lock lock(tasks_mutex_);
    if (const auto found = tasks_.find(job_id); found != tasks_.end())
      piece.set_ticket(found->second.ticket);
  }
  const absl::Status status = SendShare(share, piece, [&](const CheckpointPiece& next) {
    const auto upload = [&](const Cancelled& until) { return UploadPiece(channel, next, until); };
    return share.rows.has_value() ? InsistBriefly(channel, cancelled, upload)
                                  : Insist(channel, cancelled, [&] { return upload(cancelled); });
  });
  if (status.ok() || absl::IsAborted(status) || absl::IsCancelled(status)) return;
  share.rows.reset();
  piece.set_error(absl::StrCat(options_.identity.name(), ": ", status.message()));
  Insist(channel, cancelled, [&] { return UploadPiece(channel, piece, cancelled); }).IgnoreError();
}

absl::StatusOr<CheckpointReader> Member::OpenCheckpoint(const Assignment& assignment,
                                                        Cancelled cancelled) {
  ReadCheckpointRequest request;
  request.set_job_id(assignment.job_id());
  request.set_checkpoint(assignment.resume_from());
  return CheckpointReader::Open(
      [this, request, cancelled = std::move(cancelled),
       channel = Channel()](const std::string& file) mutable -> absl::StatusOr<std::string> {
        request.set_file(file);
        absl::StatusOr<std::string> bytes;
        RETURN_IF_ERROR(Insist(channel, cancelled, [&] {
          return (bytes = DownloadFile(channel, request, cancelled)).status();
        }));
        return bytes;
      });
}

absl::StatusOr<Orders> Member::Heartbeat(const std::shared_ptr<grpc::Channel>& channel, Beat beat) {
  MemberReport report;
  *report.mutable_member() = options_.identity;
  report.mutable_member()->set_peak_memory_bytes(PeakMemoryBytes());
  report.mutable_member()->set_version(kVersion);
  report.mutable_member()->set_protocol(kProtocol);
  report.mutable_member()->set_certificate_expiry(expiry_);
  report.set_incarnation(incarnation_);
  report.set_sequence(++sequence_);
  report.set_view(view_);
  report.set_cluster(cluster_);
  report.set_epoch(epoch_);
  report.set_revocations(revocations_version_);
  report.set_leaving(beat == Beat::kLeaving);
  {
    const std::scoped_lock lock(tasks_mutex_);
    for (const auto& [job_id, running] : tasks_) {
      TaskReport& entry = *report.add_tasks() =
          running.task != nullptr ? running.task->session().Report() : TaskReport();
      entry.set_ticket(running.ticket);
      entry.set_job_id(job_id);
    }
  }

  grpc::ClientContext context;
  SetTimeout(context, beat == Beat::kLeaving ? 1 : 5);
  {
    const std::scoped_lock lock(mutex_);
    // Only a call that carries no news is held open, and only such a call is cut short for news.
    report.set_hold(beat == Beat::kIdle && !report_stale_);
    call_held_ = report.hold();
    if (beat != Beat::kLeaving) call_ = &context;
    report.set_stopping(stop_called_at_.has_value());
    if (probe_result_.has_value()) *report.mutable_probe() = *probe_result_;
  }
  Orders orders;
  const grpc::Status status = Membership::NewStub(channel)->Heartbeat(&context, report, &orders);
  const std::scoped_lock lock(mutex_);
  call_ = nullptr;
  timed_out_ = status.error_code() == grpc::DEADLINE_EXCEEDED;
  if (!status.ok()) return FromRpc(status);
  if (orders.protocol() != kProtocol) {
    return Invalid("the coordinator speaks protocol ", orders.protocol(), " and this member ",
                   kProtocol, "; give all members the same release");
  }
  if (orders.cluster() == cluster_ && orders.epoch() < epoch_) {
    return absl::UnavailableError("that coordinator has been replaced");
  }
  // Views are counted within a cluster.
  if (std::exchange(cluster_, orders.cluster()) != orders.cluster()) view_ = 0;
  epoch_ = orders.epoch();
  if (orders.has_revocations()) {
    revocations_version_ = orders.revocations().version();
    options_.on_revocations(orders.revocations());
  }
  AddForwardedAddresses(coordinator(), orders);
  return orders;
}

void Member::Probe(const ProbeOrder& order, const Cancelled& cancelled) {
  ProbeResult result;
  result.set_number(order.number());
  for (const MemberStatus& peer : order.peers()) {
    if (!cancelled()) *result.add_links() = ProbeLink(peer, options_.access);
  }
  {
    const std::scoped_lock lock(mutex_);
    probe_result_ = std::move(result);
  }
  ReportSoon();
}

void Member::TakeOrders(Orders orders) {
  if (!std::exchange(contact_.outage, "").empty())
    spdlog::info("joined the coordinator at {}", coordinator());
  if (orders.has_dismissal()) contact_.dismissal = orders.dismissal();
  contact_.waiting_for = orders.waiting_for();
  may_leave_ = orders.may_leave();
  answered_at_ = Now();
  // A probe that is under way ends first, so that heartbeats never wait for one.
  if (orders.probe().number() != probe_number_ &&
      (probe_number_ == 0 || probe_result_.has_value())) {
    probe_number_ = orders.probe().number();
    probe_result_.reset();
    if (probe_number_ != 0) next_probe_ = orders.probe();
  }
  if (std::exchange(view_, orders.view()) != orders.view()) new_orders_ = std::move(orders);
  changed_.notify_all();
}

void Member::HeartbeatLoop() {
  std::shared_ptr<grpc::Channel> channel = Dial(coordinator(), options_.access);
  double last_not_refused = Now();
  std::set<std::string> logged;
  std::unique_lock lock(mutex_);
  while (!ending_) {
    const bool has_news = std::exchange(report_stale_, false);
    lock.unlock();
    // The coordinator knows a member by the certificate of its heartbeats.
    if (has_new_certificate_.exchange(false)) channel = Dial(coordinator(), options_.access);
    absl::StatusOr<Orders> orders = Heartbeat(channel, has_news ? Beat::kNews : Beat::kIdle);
    lock.lock();
    const absl::Status status = orders.status();
    if (!absl::IsAlreadyExists(status)) last_not_refused = Now();
    if (status.ok()) {
      TakeOrders(*std::move(orders));
      if (const std::optional<ProbeOrder> order = std::exchange(next_probe_, std::nullopt)) {
        lock.unlock();
        probe_.Start(std::bind_front(&Member::Probe, this, *order));
        lock.lock();
      }
    } else if (absl::IsInvalidArgument(status) || absl::IsUnimplemented(status) ||
               absl::IsPermissionDenied(status) || absl::IsUnauthenticated(status) ||
               Now() - last_not_refused > kNamePatienceSeconds) {
      contact_.refusal = Invalid(
          coordinator(), " refused ", options_.identity.name(), ": ",
          absl::IsUnimplemented(status) ? "that server is not a coordinator" : status.message());
      options_.on_refusal();
      return;
    } else if (!absl::IsCancelled(status) || !report_stale_) {
      const std::string outage = ExplainOutage(status.message(), options_.access);
      if (contact_.outage.empty()) logged.clear();
      if (logged.insert(outage).second)
        spdlog::warn("waiting for the coordinator at {}: {}", options_.coordinator, outage);
      contact_.outage = outage.empty() ? "no answer" : outage;
      changed_.wait_for(lock, Seconds(kRetrySeconds), [this] { return ending_; });
      // A new channel has no back-off, however long the coordinator has been away.
      if (!absl::IsAlreadyExists(status)) ++address_;
      channel = Dial(coordinator(), options_.access);
    }
  }
  lock.unlock();
  if (contact().outage.empty()) Heartbeat(channel, Beat::kLeaving).IgnoreError();
}

void Member::OrdersLoop() {
  for (double read_at = Now();;) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, Seconds(1), [this] { return ending_ || new_orders_.has_value(); });
    const std::optional<Orders> orders = std::exchange(new_orders_, std::nullopt);
    if (ending_) return;
    lock.unlock();
    if (orders.has_value()) CarryOut(*orders);
    if (Now() - read_at < 1) continue;
    read_at = Now();
    const double expiry = ExpiryOf(options_.access.credentials);
    if (expiry_.exchange(expiry) != expiry && expiry > 0) has_new_certificate_ = true;
  }
}

// Only one thread at a time is here, and only it changes tasks_.
void Member::CarryOut(const Orders& orders) {
  for (auto entry = tasks_.begin(); entry != tasks_.end();) {
    const auto current = entry++;
    if (std::ranges::any_of(orders.assignments(), [&](const Assignment& assignment) {
          return assignment.job_id() == current->first &&
                 assignment.ticket() == current->second.ticket;
        })) {
      continue;
    }
    spdlog::info("leaving job {}", current->first);
    std::unique_lock lock(tasks_mutex_);
    std::shared_ptr<Task> ending = std::move(current->second.task);
    lock.unlock();
    ending.reset();
    lock.lock();
    tasks_.erase(current);
    ReportSoon();
  }
  for (const Assignment& assignment : orders.assignments()) {
    if (!tasks_.contains(assignment.job_id())) {
      spdlog::info("joining job {} ({})", assignment.job_id(), assignment.job().name());
      // Under the lock, so that the task's first call of ReportSoon finds it listed.
      const std::scoped_lock lock(tasks_mutex_);
      tasks_.emplace(assignment.job_id(),
                     Running{assignment.ticket(), options_.new_task(assignment, this)});
    }
    tasks_.at(assignment.job_id()).task->session().Update(assignment);
  }
}

}  // namespace tandem
