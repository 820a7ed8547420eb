// `tandem bench table`. This process joins real shards as their one worker, and sends them rows of
// keys that are drawn evenly, so that no cache helps.

#include <algorithm>
#include <ctime>
#include <future>
#include <iostream>
#include <mutex>
#include <set>

#include "absl/strings/str_format.h"
#include "common/base/clock.h"
#include "common/config/load.h"
#include "common/membership/member.h"
#include "common/placement/routes.h"
#include "common/table/row_optimizer.h"
#include "common/table/row_rules.h"
#include "tools/bench/benchmarks.h"
#include "tools/ctl/client.h"
#include "tools/ctl/local_cluster.h"
#include "tools/ctl/render.h"
#include "worker/transport/shards/shard_streams.h"

namespace tandem {
namespace {

constexpr int64_t kBatch = 16384;
constexpr int64_t kMeasuredRows = 30'000'000;

// Reports a model with only a table, and so takes the job as far as its plan.
Assignment AwaitPlan(JobSession& session) {
  session.ChangeReport([](TaskReport& report) { report.set_phase(TaskReport::LOADED); });
  const Job job = session.AwaitOrders(&Assignment::has_schema).job();
  session.ChangeReport([&](TaskReport& report) {
    report.set_phase(TaskReport::READY);
    report.mutable_findings()->set_train_examples(1);
    Layout& layout = *report.mutable_findings()->mutable_layout();
    layout.add_tensors()->add_shape(1);
    layout.mutable_table()->set_width(1 + job.model().factorization_machine().factors());
    layout.mutable_table()->set_init_deviation(0.01);
  });
  return session.AwaitOrders(&Assignment::has_plan);
}

class Load {
 public:
  explicit Load(const Assignment& planned)
      : rules_(planned.job(), planned.plan()),
        owners_(planned.plan().owners_size()),
        primaries_(PrimaryOwners(planned.plan())),
        transport_(NewShardStreams(planned.job_id(), 0, Access())),
        awaited_(2 * owners_) {
    transport_->Connect(planned.plan(), {Channel::kChunks, Channel::kRows}, /*joining=*/false)
        .IgnoreError();
  }

  // Updates or pulls the keys key(0) to key(count - 1), and waits for the shards.
  absl::Status Send(bool update, int64_t count, absl::FunctionRef<uint64_t(int64_t)> key) {
    RETURN_IF_ERROR(Await(0));
    for (int64_t first = 0; first < count; first += kBatch) {
      std::vector<RowList> lists(rules_.ranges);
      for (int64_t i = first; i < std::min(first + kBatch, count); ++i)
        lists[RangeOfKey(key(i), rules_.ranges)].add_keys(key(i));
      for (int owner = 0; owner < owners_; ++owner) SendLists(update, owner, lists);
      ticks_ += update ? 1 : 0;
      RETURN_IF_ERROR(Await(4 * owners_));
    }
    return Await(0);
  }

 private:
  // An empty pull after an update tells when that has been applied.
  void SendLists(bool update, int owner, std::vector<RowList>& lists) {
    const StreamId stream{Channel::kRows, owner};
    WorkerFrame push;
    WorkerFrame pull;
    push.mutable_row_push()->set_tick(ticks_);
    pull.mutable_row_pull()->set_after(ticks_ + (update ? 1 : 0));
    for (int range = 0; range < rules_.ranges; ++range) {
      if (primaries_[range] != owner) continue;
      RowList& list = lists[range];
      if (!update) {
        pull.mutable_row_pull()->mutable_list()->MergeFrom(list);
        continue;
      }
      gradient_.assign(static_cast<size_t>(list.keys_size()) * rules_.width, 1e-3);
      list.set_range(range);
      list.set_values(rules_.push.Encode(absl::MakeSpan(gradient_)));
      *push.mutable_row_push()->add_lists() = std::move(list);
    }
    if (update) transport_->Send(stream, std::move(push));
    transport_->Send(stream, std::move(pull));
    ++awaited_;
  }

  absl::Status Await(int most) {
    while (awaited_ > most) {
      ASSIGN_OR_RETURN(const std::optional<Transport::Delivery> frame, transport_->Receive(30));
      if (!frame.has_value())
        return absl::DeadlineExceededError("the shards have been silent for 30 s");
      if (!frame->frame.has_safe_ticks()) --awaited_;
      if (AwaitStop(0)) return absl::CancelledError("interrupted");
    }
    return absl::OkStatus();
  }

  const RowRules rules_;
  const int owners_;
  const std::vector<int> primaries_;
  const std::unique_ptr<Transport> transport_;
  int awaited_;
  int64_t ticks_ = 0;
  std::vector<float> gradient_;
};

// Of all the threads of all the shards' processes.
double ProcessorSeconds(LocalCluster& cluster, int servers) {
  double seconds = 0;
  for (int number = 1; number <= servers; ++number) {
    clockid_t clock = 0;
    timespec time{};
    clock_getcpuclockid(cluster.daemon(absl::StrCat("server-", number)).pid(), &clock);
    clock_gettime(clock, &time);
    seconds += static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
  }
  return seconds;
}

absl::StatusOr<Job> JobFor(const Flags& flags) {
  Job job;
  job.mutable_model()->mutable_factorization_machine()->set_factors(15);
  job.mutable_data()->set_train("-");
  job.mutable_plan()->mutable_servers()->set_shards(flags.servers);
  job.mutable_checkpoint()->set_every_seconds(0);
  job.mutable_table()->set_copies(1);
  return WithOverrides(job, flags.overrides);
}

}  // namespace

absl::Status BenchTable(const Flags& flags) {
  ASSIGN_OR_RETURN(const Job job, JobFor(flags));
  CatchStopSignals();
  ASSIGN_OR_RETURN(const auto dir, TemporaryDirectory::Create());
  ASSIGN_OR_RETURN(
      const auto cluster,
      LocalCluster::Start({.dir = dir->path(), .servers = flags.servers, .workers = 0}));
  ASSIGN_OR_RETURN(const Client client, Client::Connect(cluster->coordinator()));
  ASSIGN_OR_RETURN(const std::string id, client.Submit(job));
  std::promise<Assignment> planned;
  std::future<Assignment> plan = planned.get_future();
  Member::Options options{.coordinator = cluster->coordinator()};
  options.identity.set_name("load");
  std::once_flag first;
  options.new_task = [&](const Assignment& assignment, TaskHost* host) {
    const auto session = std::make_shared<JobSession>(assignment, host);
    return std::make_unique<Task>(session, [&, session] {
      std::call_once(first, [&] { planned.set_value(AwaitPlan(*session)); });
    });
  };
  const Member member(options);
  if (plan.wait_for(Seconds(30)) != std::future_status::ready)
    return absl::DeadlineExceededError("the job did not start in 30 s");
  Load load(plan.get());

  const int floats =
      RowOptimizer(job.table(), 1 + job.model().factorization_machine().factors()).floats();
  Rows report = {{"ROWS", "PEAK GB", "TO WEIGHTS AND STATE", "NEW ROWS", "PULLS", "UPDATES"}};
  int64_t filled = 0;
  for (const int64_t rows : std::set(flags.table_rows.begin(), flags.table_rows.end())) {
    const auto rate = [&](bool update, int64_t count,
                          absl::FunctionRef<uint64_t(int64_t)> key) -> absl::StatusOr<std::string> {
      const double start = ProcessorSeconds(*cluster, flags.servers);
      RETURN_IF_ERROR(load.Send(update, count, key));
      return absl::StrFormat("%.1f", 1e-6 * static_cast<double>(count) /
                                         (ProcessorSeconds(*cluster, flags.servers) - start));
    };
    const auto drawn = [=](int64_t i) { return ops::Mix64(i) % rows; };
    ASSIGN_OR_RETURN(const std::string new_rows,
                     rate(true, rows - filled, [=](int64_t i) { return filled + i; }));
    ASSIGN_OR_RETURN(const std::string pulls, rate(false, kMeasuredRows, drawn));
    ASSIGN_OR_RETURN(const std::string updates, rate(true, kMeasuredRows, drawn));
    filled = rows;
    ASSIGN_OR_RETURN(const ClusterStatus status, client.Status(id));
    double bytes = 0;
    for (const MemberStatus& shard : status.members())
      bytes +=
          shard.role() == MemberStatus::SHARD ? static_cast<double>(shard.peak_memory_bytes()) : 0;
    const int64_t held = status.jobs(0).table_rows();
    report.push_back({absl::StrCat(held), absl::StrFormat("%.2f", bytes / 1e9),
                      absl::StrFormat("%.3f", bytes / (4.0 * floats * static_cast<double>(held))),
                      new_rows, pulls, updates});
  }
  std::cout << FormatTable(report)
            << "\nMemory is that of the shards' whole processes. Rates are millions of rows for "
               "each second of\nprocessor time that those took.\n";
  return absl::OkStatus();
}

}  // namespace tandem
