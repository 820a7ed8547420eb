#include "tests/sim/schedule.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "absl/strings/str_format.h"
#include "common/base/file.h"
#include "common/base/status.h"
#include "common/base/version.h"
#include "common/layout/layout.h"
#include "common/membership/share_pieces.h"
#include "common/placement/topology.h"
#include "google/protobuf/text_format.h"
#include "kernels/cpu/cpu_device.h"
#include "server/coordinator/job/stored_files.h"
#include "server/coordinator/scheduler/scheduler.h"
#include "tests/sim/fake_member.h"

namespace tandem {

absl::StatusOr<CheckpointReader> World::OpenCheckpoint(const std::string& name) {
  return CheckpointReader::Open(
      [this, name](const std::string& file) -> absl::StatusOr<std::string> {
        const Path path = (Path(name) / file).lexically_normal();
        const auto& files = checkpoints[path.parent_path()];
        const auto found = files.find(path.filename());
        if (found == files.end()) return absl::NotFoundError(file);
        return found->second;
      });
}

namespace {

using absl::StrCat;

constexpr double kTick = 0.02;
// A stream that nothing has crossed for this long breaks, as a keepalive would have it.
constexpr double kKeepalive = 8;

struct Process {
  MemberReport report;
  std::unique_ptr<FakeTask> task;
  // Until when it is dead, frozen, cut off from all, and still alive after a SIGTERM.
  double dead = 0;
  double frozen = 0;
  double isolated = 0;
  std::optional<double> leaving;
};

class Schedule {
 public:
  Schedule(uint64_t seed, Cluster cluster)
      : random_(seed),
        workers_own_(cluster == Cluster::kPeers),
        stragglers_(cluster == Cluster::kStragglers),
        sharded_(workers_own_ && seed % 4 == 3),
        spare_first_(seed % 2 == 0 && cluster != Cluster::kTables),
        table_(cluster == Cluster::kTables || (cluster == Cluster::kShards && seed / 2 % 3 == 2) ||
               (stragglers_ && seed % 7 == 3)),
        faults_on_shards_(cluster == Cluster::kTables) {
    static const std::unique_ptr<Device> device = NewCpuDevice(1);
    world_.device = device.get();
    const int levels = workers_own_ && seed % 3 == 0 ? 2 + Below(4) / 3 : 0;
    const int workers = levels > 0    ? 1 << levels
                        : stragglers_ ? WorkersAmongStragglers(seed)
                                      : 1 + Below(workers_own_ ? 5 : 4);
    for (int i = 0, count = workers + (levels > 0 ? 0 : Below(2)); i < count; ++i)
      Add(StrCat("w", i), MemberStatus::WORKER);
    const std::string more =
        workers_own_ ? WirePeers(seed % 3 == 1, levels) : AddServers(seed / 2 % 3 == 1);
    const char* syncs[] = {
        "bsp {}", "local_sgd { period: 2 }", "losp { min_steps: 2 max_steps: 6 }",
        "losp { min_steps: 2 max_steps: 6 fragments: 2 }", "osp { min_steps: 2 merge_after: 1 }"};
    const char* sync = syncs[sharded_ ? 0 : stragglers_ ? 2 + Below(2) : Below(5)];
    const int least = 1 + Below(workers);
    const int most = workers + (levels > 0 || sharded_ ? 0 : Below(2));
    const bool raw = sharded_ || Below(3) > 0;
    const bool keep_best = Below(4) == 0 && !table_ && !sharded_;
    const bool at_end = Below(2) == 0;
    text_ = absl::StrFormat(
        "status { id: '1' } job { workers: %d min_workers: %d max_workers: %d batch_size: 4 stop { "
        "steps: %d } "
        "optimizer { sgd {} learning_rate: 0.015625 } sync { %s } %s eval { every_steps: 7 "
        "keep_best: %v } "
        "checkpoint { every_rounds: 6 at_end: %v } %s }",
        workers, least, most,
        stragglers_                                      ? (workers > 8 ? 30 : 120)
        : faults_on_shards_ || (table_ && Below(3) == 0) ? 180
                                                         : 50,
        sync, raw ? "push { raw {} } pull { raw {} }" : "", keep_best, at_end, more);
    faults_left_ = 1 + Below(12);
    for (int i = 0, count = stragglers_ ? Below(2 + workers / 3) : 0; i < count; ++i)
      (Below(2) == 0 ? slow_processors_ : slow_links_)[StrCat("w", Below(workers))] = 2 + Below(12);
    // So short a log makes a worker fall behind, or the others wait, within a few rounds.
    if (!spare_first_ && seed % 5 == 0) world_.log_bytes = 0;
  }

  absl::StatusOr<JobLog> Run() {
    if (!google::protobuf::TextFormat::ParseFromString(text_, &stored_)) return Invalid(text_);
    absl::Status status;
    while (status.ok() && (scheduler_ == nullptr || !HasEnded(run().record().status()))) {
      status = world_.now > 1000 ? absl::DeadlineExceededError("the job hangs") : Step();
    }
    if (status.ok()) status = CheckOutcome();
    if (status.ok()) {
      JobLog log = run().Log();
      if (world_.rows_summed > 0) log.add_events()->set_text("hot rows were summed");
      if (world_.hot_set > 1) log.add_events()->set_text("the hot keys were chosen again");
      if (world_.incremental_checkpoints > 0)
        log.add_events()->set_text("a checkpoint had only changed rows");
      if (world_.late_updates > 0) log.add_events()->set_text("an update was late");
      return log;
    }
    std::string story = StrCat(status.message(), "\n", text_, "\n", faults_);
    for (const JobEvent& event : (scheduler_ == nullptr ? stored_ : run().record()).events()) {
      if (event.text().starts_with("stored checkpoint")) continue;
      absl::StrAppendFormat(&story, "%.2f %s\n", event.time(), event.text());
    }
    for (const auto& [name, process] : members_) {
      if (process.task == nullptr) continue;
      TaskReport report = process.task->Report();
      report.clear_findings();
      absl::StrAppend(&story, name, ": ", report.ShortDebugString(), "\n");
    }
    if (scheduler_ != nullptr)
      absl::StrAppend(&story, "waiting for ", run().Status().waiting_for(), "\n");
    return absl::Status(status.code(), story);
  }

 private:
  int Below(int count) { return static_cast<int>(random_() % count); }
  int WorkersAmongStragglers(uint64_t seed) {
    return seed % 1000 == 0 ? 256 : seed % 50 == 0 ? 32 : 2 + Below(5);
  }
  // Whether that member, which may be among the `slow`, gets no turn in this tick.
  bool SkipsTick(const std::map<std::string, int>& slow, const std::string& name) {
    const auto found = slow.find(name);
    return found != slow.end() && Below(found->second) > 0;
  }
  JobRun& run() { return **scheduler_->Find("1"); }
  bool Runs(const Process& process) const {
    return world_.now >= std::max(process.dead, process.frozen);
  }
  bool Reaches(const Process& process) const {
    return Runs(process) && world_.now >= process.isolated;
  }
  bool DiskIsFull() const { return world_.now < disk_full_; }

  void Add(const std::string& name, MemberStatus::Role role) {
    MemberStatus& member = *members_[name].report.mutable_member();
    member.set_name(name);
    member.set_role(role);
    member.set_protocol(kProtocol);
    member.add_addresses(name);
    member.set_site(Below(4) == 0 ? "far" : "near");
    members_[name].report.set_incarnation(random_());
  }

  // These two return the job's plan.
  std::string AddServers(bool relays) {
    for (int i = 0, count = (faults_on_shards_ ? 2 : 1) + Below(3); i < count; ++i)
      Add(StrCat("s", i), MemberStatus::SHARD);
    const bool libra = table_ ? Below(4) > 0 : relays;
    for (int i = 0, count = libra ? 1 + Below(3) : 0; i < count; ++i)
      Add(StrCat("r", i), MemberStatus::RELAY);
    return StrCat(libra ? "plan { libra { hot_keys: 8 } } " : "",
                  table_
                      ? StrCat("model { sparse_linear {} } table { sgd {} damping: false "
                               "learning_rate: 1 push { raw {} } pull { raw {} } staleness: ",
                               Below(4), faults_on_shards_ && Below(4) == 0 ? " copies: 3 }" : " }")
                      : "");
  }

  std::string WirePeers(bool ring, int levels) {
    for (int rank = 0; levels > 0 && rank < 1 << levels; ++rank) {
      MemberStatus& member = *members_[StrCat("w", rank)].report.mutable_member();
      for (int level = 0; level < levels; ++level) {
        member.add_links(member.name());
        member.add_switches(StrCat(level, "-", CubeSwitch(1 << levels, levels, level, rank)));
      }
    }
    return absl::StrFormat("plan { %s sharded: %v }",
                           levels > 0 ? StrCat("bcube { levels: ", levels, " }")
                           : ring     ? "ring {}"
                                      : "direct {}",
                           sharded_);
  }

  absl::Status Step() {
    world_.now += kTick;
    if (faults_left_ > 0 && Below(table_ || workers_own_ ? 120 : 60) == 0) Strike();
    if (Runs(coordinator_)) RETURN_IF_ERROR(Coordinate());
    for (auto& [name, process] : members_) {
      if (process.leaving.has_value() && world_.now > *process.leaving) {
        process.report.set_leaving(true);
        RETURN_IF_ERROR(Beat(process));
        Kill(process);
      }
      if (!Runs(process)) continue;
      // Often enough to be alive, and at odd times, so that members hear news in any order.
      if (Below(12) == 0 || std::lround(world_.now / kTick) % 20 == 0)
        RETURN_IF_ERROR(Beat(process));
      if (SkipsTick(slow_processors_, name)) continue;
      for (int acts = Below(stragglers_ ? 6 : 3); acts > 0 && process.task != nullptr; --acts) {
        RETURN_IF_ERROR(WithContext(name, process.task->Act(random_())));
      }
    }
    std::erase_if(world_.wires, [](const auto& wire) { return wire->broken; });
    for (const std::shared_ptr<Wire>& wire : world_.wires) RETURN_IF_ERROR(Carry(wire));
    return absl::OkStatus();
  }

  absl::Status Carry(const std::shared_ptr<Wire>& wire) {
    Process& worker = members_[wire->client];
    Process& shard = members_[wire->server];
    if (!Reaches(worker) || !Reaches(shard) || world_.now < cuts_[{wire->client, wire->server}]) {
      wire->broken = wire->broken || world_.now - wire->moved > kKeepalive;
      return absl::OkStatus();
    }
    wire->moved = world_.now;
    if (SkipsTick(slow_links_, wire->client)) return absl::OkStatus();
    // What goes through a relay may overtake what a worker has sent straight to the shard.
    if (faults_on_shards_ && wire->open.rows() && wire->client == "w0" && !wire->open.to_relay() &&
        wire->server == "s0" && Below(4) > 0)
      return absl::OkStatus();
    // A relay's stream carries the frames of all its workers.
    const int most = !stragglers_              ? 3
                     : wire->open.from_relay() ? 6 * static_cast<int>(members_.size())
                                               : 6;
    for (Process* end : {&shard, &worker}) {
      for (int frames = Below(most); frames > 0 && end->task != nullptr && !wire->broken;
           --frames) {
        RETURN_IF_ERROR(
            WithContext(end->report.member().name(), end->task->Deliver(wire, Below(10) == 0)));
      }
    }
    return absl::OkStatus();
  }

  void Kill(Process& process) {
    MemberReport report;
    *report.mutable_member() = process.report.member();
    report.set_incarnation(random_());
    process = {report, nullptr, world_.now + (Below(4) == 0 ? Below(40) : 0.2)};
  }

  void Strike() {
    --faults_left_;
    const auto pick = [&] {
      return std::next(members_.begin(), Below(static_cast<int>(members_.size())));
    };
    auto struck = pick();
    for (int tries = faults_on_shards_ ? 3 : 0; tries > 0 && struck->first[0] != 's'; --tries)
      struck = pick();
    auto& [name, process] = *struck;
    const std::string other = pick()->first;
    const double until = world_.now + (Below(3) == 0 ? Below(40) : Below(30) / 10.0);
    const int kind = Below(12);
    absl::StrAppendFormat(&faults_, "%.2f fault %d on %s, %s until %.2f\n", world_.now, kind, name,
                          other, until);
    if (kind == 0 && Below(3) == 0) {
      coordinator_.leaving = until;
    } else if (kind == 0) {
      scheduler_.reset();
      coordinator_.dead = until;
    } else if (kind == 1) {
      coordinator_.frozen = until;
    } else if (kind == 2 && !world_.wires.empty()) {
      world_.wires[Below(static_cast<int>(world_.wires.size()))]->broken = true;
    } else if (kind == 3 && !spare_first_) {
      (Below(2) == 0 ? disk_full_ : coordinator_.isolated) = until;
    } else if (kind >= 4 && !(spare_first_ && (name == "w0" || (table_ && name[0] == 's')))) {
      StrikeMember(kind, process, other, until);
    }
  }

  void StrikeMember(int kind, Process& process, const std::string& other, double until) {
    if (kind <= 6) {
      Kill(process);
    } else if (kind == 7) {
      process.frozen = until;
    } else if (kind == 8) {
      process.isolated = until;
    } else if (kind == 9) {
      // A link that has never worked fails a job, as a wrong address should.
      if (scheduler_ != nullptr && run().Status().rounds() > 0 &&
          !(spare_first_ && workers_own_ && other == "w0"))
        cuts_[{process.report.member().name(), other}] = until;
    } else if (process.task != nullptr && kind == 10 && !process.leaving.has_value()) {
      process.report.set_stopping(true);
      process.leaving = until + 2;
    } else if (process.task != nullptr && anchored_) {
      process.task->Poison();
    }
  }

  absl::Status Coordinate() {
    if (scheduler_ != nullptr && coordinator_.leaving.has_value() &&
        (!scheduler_->Stop(world_.now).has_value() || world_.now > *coordinator_.leaving)) {
      scheduler_.reset();
      coordinator_.leaving.reset();
    }
    if (scheduler_ == nullptr) {
      if (DiskIsFull()) return absl::OkStatus();
      scheduler_ = std::make_unique<Scheduler>(Term{++epoch_, 5, world_.now},
                                               [this](const JobRun& changed, bool durable) {
                                                 if (durable && !DiskIsFull())
                                                   stored_ = changed.record();
                                               });
      scheduler_->Add(stored_);
    }
    if (Below(4) == 0) scheduler_->Tick(world_.now);
    const bool first_holds =
        run().record().has_attempt() &&
        std::ranges::any_of(run().plan().workers(), [](const Plan::Worker& worker) {
          return worker.name() == "w0" && worker.standing() == Plan::Worker::HOLDER;
        });
    // A worker that lags when a shard is lost may need a round that nobody has any more.
    const bool fell_behind = std::ranges::any_of(
        run().record().events(),
        [](const JobEvent& event) { return event.text().starts_with("worker w0 fell behind"); });
    if (anchored_ && !first_holds && !fell_behind && !HasEnded(run().record().status())) {
      return absl::InternalError("the job has given up a sound worker that had the model");
    }
    anchored_ = spare_first_ && first_holds && !fell_behind;
    if (run().state().search == 0 || Below(10) > 0) return absl::OkStatus();
    std::optional<FoundCheckpoint> newest;
    for (const auto& [name, files] : world_.checkpoints) {
      if (!files.contains(kManifestFile)) continue;
      ASSIGN_OR_RETURN(const CheckpointReader reader, world_.OpenCheckpoint(name));
      newest = {name, reader.manifest()};
    }
    OnSearched(run(), run().state().search, newest, {});
    return absl::OkStatus();
  }

  absl::Status Beat(Process& process) {
    if (scheduler_ == nullptr || !Reaches(coordinator_) || !Reaches(process))
      return absl::OkStatus();
    MemberReport& report = process.report;
    report.set_sequence(report.sequence() + 1);
    report.clear_tasks();
    if (process.task != nullptr) {
      TaskReport& task = *report.add_tasks() = process.task->Report();
      task.set_job_id("1");
      task.set_ticket(process.task->assignment.ticket());
      if (Below(2) == 0) RETURN_IF_ERROR(Upload(process));
    }
    // The name may still be taken, and an answer may be lost.
    if (!scheduler_->OnReport(report, world_.now).ok() || Below(10) == 0) return absl::OkStatus();
    Orders orders = scheduler_->OrdersFor(report);
    scheduler_->AddNewsOfStop(report, orders);
    if (orders.may_leave()) process.leaving = world_.now;
    if (orders.assignments().empty()) {
      process.task = nullptr;
      return absl::OkStatus();
    }
    if (process.task == nullptr ||
        process.task->assignment.ticket() != orders.assignments(0).ticket()) {
      const MemberStatus& member = report.member();
      process.task = member.role() == MemberStatus::WORKER  ? NewFakeWorker(member.name(), &world_)
                     : member.role() == MemberStatus::RELAY ? NewFakeRelay(member.name(), &world_)
                                                            : NewFakeShard(member.name(), &world_);
    }
    process.task->assignment = orders.assignments(0);
    return absl::OkStatus();
  }

  absl::Status Upload(Process& process) {
    FakeTask& task = *process.task;
    UploadModel(task);
    std::optional<CheckpointShare> share = std::exchange(task.share, std::nullopt);
    if (!share.has_value() || !WantsCheckpoint(run(), share->number)) return absl::OkStatus();
    CheckpointPiece header;
    header.set_number(share->number);
    header.set_ticket(task.assignment.ticket());
    absl::Status sent = SendShare(*share, header, std::bind_front(&Schedule::Store, this));
    if (absl::IsDataLoss(sent)) return sent;
    if (!sent.ok() && !absl::IsCancelled(sent)) OnCheckpointStored(run(), share->number, sent);
    return absl::OkStatus();
  }

  void UploadModel(const FakeTask& task) {
    const uint64_t request = task.assignment.model_request();
    if (request == 0 || request != run().state().model_request ||
        task.Report().generation() != run().plan().generation())
      return;
    if (DiskIsFull()) return OnModelStored(run(), request, absl::ResourceExhaustedError("full"));
    std::map<int, uint64_t>& hashes = models_[request];
    for (const auto& [chunk, values] : task.Model())
      hashes[chunk] = HashParameters(run().plan().chunks(chunk).offset(), values);
    uint64_t hash = 0;
    for (const auto& [chunk, part] : hashes) hash += part;
    if (std::ssize(hashes) == run().plan().chunks_size())
      OnModelStored(run(), request, StoredFile{hash});
  }

  absl::Status Store(const CheckpointPiece& piece) {
    if (DiskIsFull()) return absl::ResourceExhaustedError("full");
    std::map<std::string, std::string>& files = world_.checkpoints[CheckpointName(piece.number())];
    OnPieceStored(run(), piece);
    if (!piece.has_share()) {
      files[piece.has_part() ? FileOf(piece.part()) : FileOf(piece.table_part())] = piece.data();
      return absl::OkStatus();
    }
    const std::optional<Manifest> manifest =
        OnShare(run(), piece.number(), piece.ticket(), piece.share());
    if (!manifest.has_value()) return absl::OkStatus();
    files[kManifestFile] = EncodeManifest(*manifest);
    world_.incremental_checkpoints +=
        std::ranges::any_of(manifest->table_parts(), &Manifest::TablePart::checkpoint) ? 1 : 0;
    const Plan plan = run().plan();
    OnCheckpointStored(run(), piece.number(), *manifest);
    // The grace period ends before the rest is stored, and every member is killed.
    if (manifest->model_only() && !spare_first_ && Below(8) == 0) {
      for (auto& [name, process] : members_) process.leaving = 0;
      return absl::CancelledError();
    }
    if (!run().queued()) return absl::OkStatus();
    // The job has halted there, so the workers' state is dropped on purpose.
    anchored_ = false;
    for (const Manifest::Worker& saved : manifest->workers()) {
      const Plan::Worker& worker = plan.workers(saved.rank());
      const Process& process = members_[worker.name()];
      if (process.task != nullptr && process.task->assignment.ticket() == worker.ticket() &&
          process.task->Report().worker().steps() != saved.steps())
        return absl::DataLossError(worker.name() +
                                   " has steps that its stopped job's checkpoint lacks");
    }
    return absl::OkStatus();
  }

  absl::Status CheckOutcome() {
    const JobStatus status = run().Status();
    if (status.state() != JobStatus::SUCCEEDED) return absl::InternalError(status.error());
    if (status.examples() < status.total_examples())
      return absl::InternalError("the job ended early");
    if (Policy::From(run().job()).has_quorum && status.examples() > status.total_examples())
      return absl::InternalError("the job has counted a batch twice");
    return absl::OkStatus();
  }

  std::mt19937_64 random_;
  bool workers_own_;
  bool stragglers_;
  bool sharded_;
  // No fault touches the first worker, a table's shards or the coordinator's records. Once that
  // worker has the model, no round may ever be lost.
  bool spare_first_;
  bool table_;
  // Most faults strike a table's shards, of which there are several.
  bool faults_on_shards_;
  bool anchored_ = false;
  std::string text_;
  std::string faults_;
  int faults_left_ = 0;
  World world_;
  std::map<std::string, Process> members_;
  // By worker: how many times slower it computes, and its links are.
  std::map<std::string, int> slow_processors_;
  std::map<std::string, int> slow_links_;
  // By worker and shard: until when.
  std::map<std::pair<std::string, std::string>, double> cuts_;

  Process coordinator_;
  std::unique_ptr<Scheduler> scheduler_;
  uint64_t epoch_ = 0;
  JobRecord stored_;
  double disk_full_ = 0;
  // By request and chunk.
  std::map<uint64_t, std::map<int, uint64_t>> models_;
};

}  // namespace

absl::StatusOr<JobLog> RunSchedule(uint64_t seed, Cluster cluster) {
  return Schedule(seed, cluster).Run();
}

}  // namespace tandem
