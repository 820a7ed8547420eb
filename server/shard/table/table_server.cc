#include "server/shard/table/table_server.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <ranges>
#include <set>

#include "common/aggregate/policy.h"
#include "common/base/status.h"
#include "common/placement/plan.h"

namespace tandem {
namespace {

constexpr size_t kMostWaitingPulls = 1 << 17;
// No push is applied while the copies of changed rows that snapshots keep take this much memory, or
// while a backup lags by this many steps of each worker.
constexpr size_t kMostSnapshotBytes = 64 << 20;
constexpr int64_t kMostLagTicks = 512;
// Receipts travel with the answers to pulls. One is sent by itself after this many ticks.
constexpr int64_t kTicksForReceipt = 16;
// How long a test that `skips_laggards` waits for them.
constexpr double kLaggardSeconds = 0.05;

absl::Status NotItsRows() {
  return Invalid("it names rows that are not this shard's, or too many");
}

}  // namespace

TableServer::TableServer(const Job& job, const Plan& plan, std::unique_ptr<HeldRanges> ranges,
                         BackupSender::Send send)
    : job_(job),
      rules_(job, plan),
      asynchronous_(Policy::From(job).has_quorum),
      ranges_(std::move(ranges)),
      backup_sender_(ranges_.get(), kMostLagTicks * (asynchronous_ ? job.workers() : 1),
                     std::move(send)),
      backup_receiver_(ranges_.get(), &plan_, &index_) {}

absl::StatusOr<std::unique_ptr<TableServer>> TableServer::Create(const Job& job, const Plan& plan,
                                                                 int index,
                                                                 const CheckpointReader* checkpoint,
                                                                 BackupSender::Send send) {
  ASSIGN_OR_RETURN(auto ranges, HeldRanges::Create(job, plan, plan.owners(index).ticket()));
  if (checkpoint != nullptr) RETURN_IF_ERROR(ranges->Restore(*checkpoint));
  std::unique_ptr<TableServer> server(
      new TableServer(job, plan, std::move(ranges), std::move(send)));
  server->Regroup(plan, index);
  return server;
}

void TableServer::Regroup(const Plan& plan, int index) {
  plan_ = plan;
  index_ = index;
  cut_.reset();
  ranges_->Follow(plan);
  backup_sender_.Follow(plan);
  hot_sets_.Regroup(plan, RowRules(job_, plan).most_hot);
  workers_.clear();
  for (const int rank : RanksTakingPart(plan)) workers_[rank].clock.set_version(-1);
  queue_ = asynchronous_ ? NewArrivalQueue(plan) : NewLockstepQueue(plan);
  resting_ = {};
  receipts_.clear();
  moved_.clear();
  pulls_.clear();
  test_pulls_.clear();
  settled_ = std::numeric_limits<int64_t>::min();
  saves_ = 0;
}

absl::StatusOr<FrameHandler::OutgoingFrames> TableServer::Connect(const Open& open) {
  RETURN_IF_ERROR(CheckOpen(plan_, index_, open));
  if (ranges_->lacks_rows()) return absl::UnavailableError("it lacks rows that it is to serve");
  const int peer = PeerOf(open);
  OutgoingFrames out = Disconnect(peer);
  Post(out, {peer}).mutable_opened()->set_ticks(asynchronous_ ? 0 : ticks_);
  if (!IsRelay(peer)) {
    workers_.at(peer).told = 0;
    workers_.at(peer).continued.Clear();
  } else if (hot_sets_.number() != 0) {
    *Post(out, {peer}).mutable_hot_set() = hot_sets_.Present();
  }
  return out;
}

FrameHandler::OutgoingFrames TableServer::Disconnect(int peer) {
  std::erase_if(pulls_, [=](const auto& entry) { return entry.second.peer == peer; });
  std::erase_if(test_pulls_, [=](const Pull& waiting) { return waiting.peer == peer; });
  return {};
}

absl::StatusOr<FrameHandler::OutgoingFrames> TableServer::Receive(int peer, WorkerFrame frame,
                                                                  double now) {
  now_ = now;
  OutgoingFrames out;
  if (frame.has_row_pull()) {
    RETURN_IF_ERROR(TakePull(peer, std::move(*frame.mutable_row_pull())));
  } else if (frame.has_row_push()) {
    RETURN_IF_ERROR(TakePush(peer, std::move(*frame.mutable_row_push()), out));
  } else if (frame.has_worker_clock() && !IsRelay(peer)) {
    TakeClock(peer, frame.worker_clock());
  } else if (frame.has_save() && !IsRelay(peer)) {
    TakeSave(peer, frame.save());
  } else {
    return Invalid("it is not a frame for this table");
  }
  moved_.push_back(peer);
  Proceed(out);
  return out;
}

absl::Status TableServer::NameByKeys(RowList& list, bool relay) const {
  const bool sound = (relay ? list.keys().empty() : list.ranks().empty()) &&
                     RowsIn(list) <= rules_.most_rows && hot_sets_.NameByKeys(list) &&
                     ranges_->Serves(list.keys());
  return sound ? absl::OkStatus() : NotItsRows();
}

absl::Status TableServer::TakePull(int peer, RowPull pull) {
  RETURN_IF_ERROR(NameByKeys(*pull.mutable_list(), IsRelay(peer)));
  if (pulls_.size() + test_pulls_.size() >= kMostWaitingPulls)
    return Invalid("too many pulls are waiting");
  if (pull.has_settled()) {
    test_pulls_.push_back({peer, std::move(pull), now_});
  } else {
    const std::pair due(queue_->ClockOf(peer), pull.after());
    pulls_.emplace(due, Pull{peer, std::move(pull), now_});
  }
  return absl::OkStatus();
}

absl::Status TableServer::TakePush(int peer, RowPush push, OutgoingFrames& out) {
  if (queue_->IsRepeat(peer, push)) return absl::OkStatus();
  const bool relay = IsRelay(peer);
  if (!relay) {
    // A push has at most a direct and a relayed list for each range.
    auto& earlier = *workers_.at(peer).continued.mutable_lists();
    if (earlier.size() + push.lists_size() > 2 * rules_.ranges) return NotItsRows();
    if (push.continued()) {
      earlier.MergeFrom(push.lists());
      return absl::OkStatus();
    }
    push.mutable_lists()->MergeFrom(std::exchange(earlier, {}));
  }
  for (RowList& list : *push.mutable_lists()) {
    RETURN_IF_ERROR(NameByKeys(list, relay));
    ASSIGN_OR_RETURN(const absl::Cord flat, rules_.push.Check(list.values(), list.keys_size()));
    list.set_values(flat);
  }
  if (!std::isfinite(push.step())) return Invalid("its step is impossible");
  RETURN_IF_ERROR(relay ? CheckRelayPush(peer, push) : CheckWorkerPush(peer, push));
  if (hot_sets_.Observe(push, relay)) {
    for (int index = 0; index < plan_.relays_size(); ++index)
      *Post(out, {PeerOfRelay(index)}).mutable_hot_set() = hot_sets_.Present();
  }
  if (relay) {
    SplitByRange(push);
    return queue_->Add(peer, std::move(push));
  }
  WorkerClock clock = workers_.at(peer).clock;
  clock.set_version(push.version());
  RETURN_IF_ERROR(queue_->Add(peer, std::move(push)));
  TakeClock(peer, clock);
  return absl::OkStatus();
}

absl::Status TableServer::CheckWorkerPush(int rank, RowPush& push) const {
  if (push.hot_set() != 0 && !RelayOf(plan_, rank).has_value())
    return Invalid("its route is impossible");
  for (RowList& list : *push.mutable_lists()) {
    if (!AreInRange(list.keys(), list.range(), rules_.ranges)) return NotItsRows();
    list.clear_sources();
    RowList::Source& source = *list.add_sources();
    source.set_rank(rank);
    source.set_tick(push.tick());
    source.set_ticket(plan_.workers(rank).ticket());
  }
  return absl::OkStatus();
}

absl::Status TableServer::CheckRelayPush(int peer, RowPush& push) const {
  for (RowList& list : *push.mutable_lists()) {
    if (list.sources().empty()) return Invalid("it does not say whose pushes it sums");
    for (RowList::Source& source : *list.mutable_sources()) {
      if (!workers_.contains(source.rank()) || RelayOf(plan_, source.rank()) != ~peer)
        return Invalid("it sums the push of another site's worker");
      source.set_ticket(plan_.workers(source.rank()).ticket());
    }
  }
  return absl::OkStatus();
}

// A sum of no rows stays as it is, since it still says whose pushes are in.
void TableServer::SplitByRange(RowPush& push) const {
  google::protobuf::RepeatedPtrField<RowList> sums;
  sums.Swap(push.mutable_lists());
  for (const RowList& sum : sums) {
    if (sum.keys().empty()) *push.add_lists() = sum;
    for (RowList& list : rules_.SplitRelayed(sum.keys(), sum.values(), push.tick())) {
      *list.mutable_sources() = sum.sources();
      *push.add_lists() = std::move(list);
    }
  }
}

void TableServer::TakeClock(int rank, const WorkerClock& clock) {
  queue_->Pass(rank, clock.ticks());
  WorkerClock& own = workers_.at(rank).clock = clock;
  own.set_ticks(queue_->Passed(rank));
  if (!asynchronous_ && index_ == 0) resting_.Update(rank, own);
}

void TableServer::TakeSave(int rank, const Save& save) {
  Save& own = workers_.at(rank).save;
  if (save.checkpoint() <= own.checkpoint()) return;
  own = save;
  if (save.checkpoint() > save_number_) {
    save_number_ = save.checkpoint();
    saves_ = 0;
    cut_.reset();
  }
  if (save.checkpoint() == save_number_) ++saves_;
}

FrameHandler::OutgoingFrames TableServer::Tick(double now) {
  now_ = now;
  backup_sender_.Flush();
  return Proceed();
}

std::map<int, Open> TableServer::StreamsToBackups() const {
  std::map<int, Open> streams;
  for (const int owner : backup_sender_.Receivers()) {
    Open& open = streams[owner];
    open.set_rank(index_);
    open.set_incarnation(plan_.owners(index_).incarnation());
    open.set_owner(plan_.owners(owner).name());
    open.set_generation(plan_.generation());
    open.set_rows(true);
    open.set_from_shard(true);
  }
  return streams;
}

absl::StatusOr<FrameHandler::OutgoingFrames> TableServer::ReceiveFromBackup(
    int owner, const OwnerFrame& frame) {
  RETURN_IF_ERROR(backup_sender_.Receive(owner, frame));
  return Proceed();
}

FrameHandler::OutgoingFrames TableServer::Proceed() {
  OutgoingFrames out;
  Proceed(out);
  return out;
}

void TableServer::Proceed(OutgoingFrames& out) {
  for (CutIfDue(); !Backlogged(); CutIfDue()) {
    const std::optional<PushQueue::Pushes> pushes = queue_->TakeNext();
    if (!pushes.has_value()) break;
    Apply(*pushes);
  }
  for (const int64_t confirmed = backup_sender_.Confirmed();
       !receipts_.empty() && receipts_.front().updates <= confirmed; receipts_.pop_front()) {
    workers_.at(receipts_.front().rank).safe = receipts_.front().ticks;
    moved_.push_back(receipts_.front().rank);
  }
  for (const int peer : moved_) {
    const int clock = queue_->ClockOf(peer);
    const auto end = pulls_.upper_bound({clock, queue_->Applied(peer)});
    for (auto due = pulls_.lower_bound({clock, std::numeric_limits<int64_t>::min()}); due != end;
         due = pulls_.erase(due))
      Answer(due->second, out);
    if (IsRelay(peer)) continue;
    ticks_ = std::max(ticks_, queue_->Applied(peer));
    SendReceiptIfDue(peer, out);
  }
  moved_.clear();
  AnswerTests(out);
  resting_.Prompt(out);
}

bool TableServer::Backlogged() const {
  size_t bytes = 0;
  for (const auto& [range, copy] : ranges_->primaries())
    bytes += copy->table.store().BacklogBytes();
  return bytes > kMostSnapshotBytes || backup_sender_.Backlogged();
}

// A backup gets even the lists that this copy had already, since it may have missed them.
void TableServer::Apply(const PushQueue::Pushes& pushes) {
  const auto worker = pushes.lower_bound(0);
  BackupFrame::Step step;
  step.set_step((worker != pushes.end() ? worker : pushes.begin())->second.step());
  std::map<int, std::vector<const RowList*>> by_range;
  std::set<int> ranks;
  for (const auto& [peer, push] : pushes) {
    moved_.push_back(peer);
    if (!IsRelay(peer)) ranks.insert(peer);
    for (const RowList& list : push.lists()) {
      if (!list.keys().empty()) by_range[list.range()].push_back(&list);
      for (const RowList::Source& source : list.sources()) ranks.insert(source.rank());
    }
  }
  for (const auto& [range, lists] : by_range) {
    *step.mutable_choices() = ranges_->Update(range, lists, step.step());
    backup_sender_.Add(range, lists, step);
  }
  backup_sender_.EndUpdate();
  for (const int rank : ranks) {
    receipts_.push_back({backup_sender_.updates(), rank, queue_->Applied(rank)});
    moved_.push_back(rank);
  }
}

// In lockstep no later tick can have been applied: a worker's Save comes before its part in those.
void TableServer::CutIfDue() {
  if (save_number_ <= cut_number_ || saves_ < workers_.size() ||
      std::ranges::any_of(
          workers_,
          [this](const auto& worker) {
            return worker.second.save.ticks() > queue_->Applied(worker.first);
          }))
    return;
  cut_number_ = save_number_;
  cut_ = std::make_unique<TableSnapshot>(ranges_->primaries(), TableSnapshot::Purpose::kCheckpoint);
}

std::unique_ptr<TableSnapshot> TableServer::TakeCut(uint64_t checkpoint) {
  return checkpoint == cut_number_ ? std::move(cut_) : nullptr;
}

std::unique_ptr<TableSnapshot> TableServer::SnapshotValues() const {
  if (ranges_->lacks_rows()) return nullptr;
  return std::make_unique<TableSnapshot>(ranges_->primaries(), TableSnapshot::Purpose::kExport);
}

bool TableServer::IsSettled(int64_t version) const {
  const auto may_step = [=](const Worker& worker) {
    return worker.clock.version() < version ||
           (worker.clock.version() == version && !worker.clock.resting());
  };
  return std::ranges::none_of(workers_ | std::views::values, may_step) &&
         !queue_->HasStepUpTo(version);
}

void TableServer::AnswerTests(OutgoingFrames& out) {
  // Pulls of one version come in runs, and one look at the workers serves a run.
  std::optional<int64_t> unsettled;
  std::erase_if(test_pulls_, [&](const Pull& waiting) {
    const int64_t version = waiting.pull.settled();
    if (version > settled_) {
      const bool overdue = waiting.pull.skips_laggards() && now_ - waiting.came >= kLaggardSeconds;
      if (!overdue && (version == unsettled || !IsSettled(version))) {
        unsettled = version;
        return false;
      }
      settled_ = version;
    }
    if (waiting.pull.after() > queue_->Applied(waiting.peer)) return false;
    Answer(waiting, out);
    return true;
  });
}

void TableServer::Answer(const Pull& waiting, OutgoingFrames& out) {
  const absl::Span<const uint64_t> keys = waiting.pull.list().keys();
  values_.resize(keys.size() * rules_.width);
  ranges_->Read(keys, /*training=*/!waiting.pull.has_settled(), values_.data());
  RowReply& reply = *Post(out, {waiting.peer}).mutable_row_reply();
  reply.set_id(waiting.pull.id());
  reply.set_values(rules_.pull.Encode(absl::MakeSpan(values_)));
  if (IsRelay(waiting.peer)) return;
  Worker& worker = workers_.at(waiting.peer);
  reply.set_safe_ticks(worker.told = worker.safe);
}

void TableServer::SendReceiptIfDue(int rank, OutgoingFrames& out) {
  Worker& worker = workers_.at(rank);
  if (worker.safe - worker.told < (worker.clock.resting() ? 1 : kTicksForReceipt)) return;
  Post(out, {rank}).set_safe_ticks(worker.told = worker.safe);
}

void TableServer::AddTo(TaskReport& report) const {
  TableStatus& status = *report.mutable_shard()->mutable_table();
  ranges_->AddTo(status);
  ranges_->AddTo(*report.mutable_backups());
  status.set_ticks(ticks_);
  status.set_hot_sets(hot_sets_.number());
  status.set_hot_keys(hot_sets_.Present().keys_size());
}

}  // namespace tandem
