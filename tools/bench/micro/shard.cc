// `tandem bench shard`. A shard's job and its senders share this process, and talk over loopback.

#include <deque>
#include <iostream>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/base/clock.h"
#include "common/base/process.h"
#include "common/net/dialed_stream.h"
#include "common/net/exchange_service.h"
#include "common/net/listener.h"
#include "common/net/send_window.h"
#include "common/placement/routes.h"
#include "server/shard/shard_job.h"
#include "spdlog/spdlog.h"
#include "tools/bench/benchmarks.h"
#include "tools/bench/micro/lone_worker.h"
#include "tools/ctl/render.h"

namespace tandem {
namespace {

// No coordinator asks this shard for a model or a checkpoint.
class NoCoordinator final : public TaskHost {
 public:
  void ReportSoon() override {}
  void StoreModel(const Assignment& /*assignment*/, const ChunkSource& /*source*/,
                  const Cancelled& /*cancelled*/) override {}
  void StoreTable(const Assignment& /*assignment*/, RowStream /*rows*/,
                  const Cancelled& /*cancelled*/) override {}
  void StoreCheckpoint(const std::string& /*job_id*/, CheckpointShare /*share*/,
                       const Cancelled& /*cancelled*/) override {}
  absl::StatusOr<CheckpointReader> OpenCheckpoint(const Assignment& /*assignment*/,
                                                  Cancelled /*cancelled*/) override {
    return absl::NotFoundError("there is no checkpoint");
  }
};

// Drops each frame and answers the last chunk's, or sends every payload back.
class BareStreams final : public StreamEndpoint {
 public:
  BareStreams(int last_chunk, bool echo) : last_chunk_(last_chunk), echo_(echo) {}

  absl::Status Serve(const Open& /*open*/, WorkerStream& stream) override {
    OwnerFrame out;
    out.mutable_opened();
    bool alive = stream.Write(out, /*more=*/false);
    ReadCounter counter;
    for (WorkerFrame in; alive && stream.Read(&in); in.Clear()) {
      if (const std::optional<OwnerFrame> receipt = counter.Count(in))
        stream.Write(*receipt, /*more=*/false);
      out.mutable_reply()->set_chunk(in.push().chunk());
      if (echo_) out.mutable_reply()->set_payload(in.push().payload());
      if (echo_ || in.push().chunk() == last_chunk_) alive = stream.Write(out, /*more=*/false);
    }
    return absl::UnavailableError("the stream has ended");
  }

 private:
  int last_chunk_;
  bool echo_;
};

// A connection for each of the plan's workers. All send the same raw values.
class Senders {
 public:
  Senders(const Plan& plan, const std::string& job_id) : plan_(plan) {
    std::vector<float> values(kLargestChunk);
    for (uint32_t i = 0; i < values.size(); ++i) values[i] = ops::Uniform(1, i) - 0.5F;
    payload_ = Codec::Raw().Pack(absl::MakeSpan(values), 0);
    for (int rank = 0; rank < plan.workers_size(); ++rank) {
      Open open = OpenOfWorker(plan, rank, 0, /*joining=*/false);
      open.set_job_id(job_id);
      streams_.emplace_back(plan.owners(0), std::move(open), Access(),
                            [this](DialedStream::Arrival arrival) {
                              if (!arrival.frame.ok() || arrival.outbox != nullptr ||
                                  arrival.frame->reply().chunk() == plan_.chunks_size() - 1)
                                news_.Push(std::move(arrival));
                            });
    }
  }

  // The seconds from the first push to the last reply.
  absl::StatusOr<double> Round() {
    if (outboxes_.empty()) RETURN_IF_ERROR(AwaitAll());
    const double start = Now();
    for (int chunk = 0; chunk < plan_.chunks_size(); ++chunk) {
      WorkerFrame frame;
      Push& push = *frame.mutable_push();
      push.set_round(rounds_);
      push.set_chunk(chunk);
      push.set_samples(1);
      push.set_payload(payload_.Subcord(0, plan_.chunks(chunk).size() * sizeof(float)));
      for (const auto& outbox : outboxes_) outbox->Push(frame);
    }
    ++rounds_;
    RETURN_IF_ERROR(AwaitAll());
    return Now() - start;
  }

 private:
  absl::Status AwaitAll() {
    for (size_t i = 0; i < streams_.size(); ++i) {
      const std::optional<DialedStream::Arrival> arrival = news_.Pop(120);
      if (!arrival.has_value())
        return absl::DeadlineExceededError("the shard has been silent for 120 s");
      RETURN_IF_ERROR(arrival->frame.status());
      if (arrival->outbox != nullptr) outboxes_.push_back(arrival->outbox);
    }
    return absl::OkStatus();
  }

  const Plan& plan_;
  absl::Cord payload_;
  int64_t rounds_ = 0;
  Queue<DialedStream::Arrival> news_;
  std::vector<std::shared_ptr<DialedStream::Outbox>> outboxes_;
  std::deque<DialedStream> streams_;
};

struct Load {
  int senders;
  int64_t values;
  bool raw_replies;
};

Assignment AssignmentFor(const Load& load, const std::string& address) {
  Assignment assignment;
  Job& job = *assignment.mutable_job();
  job.set_workers(load.senders);
  job.mutable_sync()->mutable_local_sgd();
  job.mutable_push()->mutable_raw();
  if (load.raw_replies) job.mutable_pull()->mutable_raw();
  Plan& plan = *assignment.mutable_plan();
  plan.set_steps(1 << 30);
  plan.mutable_layout()->add_tensors()->add_shape(load.values);
  plan.add_owners()->add_addresses(address);
  for (int rank = 0; rank < load.senders; ++rank) plan.add_workers();
  DealChunks(plan);
  return assignment;
}

struct Timing {
  double shard;
  double bare;
  // The median of the pairs' ratios of speed.
  double share;
};

absl::StatusOr<Timing> MeasureLoad(const Load& load, int repeats) {
  ExchangeService service;
  ASSIGN_OR_RETURN(const auto listener, Listener::Start({"127.0.0.1:0"}, {&service}));
  const Assignment assignment = AssignmentFor(load, listener->bound()[0].ToString());
  NoCoordinator host;
  const auto shard = std::make_shared<ShardJob>(assignment, &host, Access());
  const auto bare =
      std::make_shared<BareStreams>(assignment.plan().chunks_size() - 1, load.raw_replies);
  service.Add("shard", /*relay=*/false, shard);
  service.Add("bare", /*relay=*/false, bare);
  const Task task(shard, [&] { shard->Run(); });
  while (shard->Report().phase() != TaskReport::READY) {
    if (shard->Report().phase() == TaskReport::FAILED) return Invalid(shard->Report().error());
    if (AwaitStop(0.01)) return absl::CancelledError("interrupted");
  }

  Senders to_shard(assignment.plan(), "shard");
  Senders to_bare(assignment.plan(), "bare");
  std::vector<double> shard_seconds;
  std::vector<double> bare_seconds;
  std::vector<double> shares;
  // The first pair warms both up.
  for (int pair = 0; pair <= repeats; ++pair) {
    ASSIGN_OR_RETURN(const double first, to_shard.Round());
    ASSIGN_OR_RETURN(const double second, to_bare.Round());
    if (AwaitStop(0)) return absl::CancelledError("interrupted");
    if (pair == 0) continue;
    shard_seconds.push_back(first);
    bare_seconds.push_back(second);
    shares.push_back(second / first);
  }
  return Timing{Median(shard_seconds), Median(bare_seconds), Median(shares)};
}

}  // namespace

absl::Status BenchShard(const Flags& flags) {
  const ShardFlags& own = flags.shard;
  CatchStopSignals();
  spdlog::set_level(spdlog::level::warn);
  Rows rows = {
      {"REPLIES", "SENDERS", "VALUES", "SECONDS", "GB/S IN", "BARE GB/S", "OF BARE", "TO LINEAR"}};
  for (const bool raw_replies : {false, true}) {
    std::vector<Load> loads;
    for (const int senders : own.senders) loads.push_back({senders, own.values[0], raw_replies});
    for (size_t i = 1; i < own.values.size(); ++i)
      loads.push_back({own.senders[0], own.values[i], raw_replies});
    double first_rate = 0;
    for (const Load& load : loads) {
      ASSIGN_OR_RETURN(const Timing timing, MeasureLoad(load, own.repeats));
      const double gigabytes = 4e-9 * load.senders * static_cast<double>(load.values);
      const double rate = gigabytes / timing.shard;
      if (first_rate == 0) first_rate = rate;
      rows.push_back({raw_replies ? "raw" : "top-k", absl::StrCat(load.senders),
                      absl::StrCat(load.values), absl::StrFormat("%.3f", timing.shard),
                      absl::StrFormat("%.2f", rate),
                      absl::StrFormat("%.2f", gigabytes / timing.bare),
                      absl::StrFormat("%.0f%%", 100 * timing.share),
                      absl::StrFormat("%.2f", first_rate / rate)});
    }
  }
  std::cout << FormatTable(rows)
            << "\nBeside raw replies the bare streams echo every frame. TO LINEAR is the time for "
               "a byte, over that\nof the first row with such replies.\n";
  return absl::OkStatus();
}

}  // namespace tandem
