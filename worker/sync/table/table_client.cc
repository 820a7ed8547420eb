#include "worker/sync/table/table_client.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "common/base/status.h"
#include "common/placement/plan.h"
#include "kernels/cpu/vector_kernels.h"

namespace tandem {

TableClient* TableClient::AddTo(Syncs& syncs, const SyncContext& context) {
  if (!context.rounds->plan().layout().has_table()) return nullptr;
  return static_cast<TableClient*>(
      syncs.emplace_back(std::make_unique<TableClient>(context)).get());
}

TableClient::TableClient(const SyncContext& context)
    : rounds_(context.rounds),
      rules_(rounds_->job(), rounds_->plan()),
      lockstep_(rounds_->job().sync().has_bsp()),
      seed_(ops::SubSeed(SeedFor(rounds_->job(), Draw::kRowPush), rounds_->rank())),
      send_(context.send),
      shards_(rounds_->plan().owners_size()) {}

// What was on its way through a relay goes straight to the shard, which drops it if that tick has
// been applied.
absl::Status TableClient::Regroup() {
  save_.Clear();
  for (Shard& shard : shards_) {
    shard.hot = nullptr;
    for (Sent& sent : shard.unapplied) {
      const std::shared_ptr<const Hot> hot = std::exchange(sent.hot, nullptr);
      if (hot == nullptr) continue;
      sent.pushes[kDirect].clear_hot_set();
      const RowList& by_rank = sent.pushes[kRelayed].lists(0);
      RowList& by_key = *sent.pushes[kDirect].add_lists();
      for (const uint32_t rank : by_rank.ranks())
        by_key.add_keys(hot->set.keys(static_cast<int>(rank)));
      by_key.set_values(by_rank.values());
    }
  }
  return absl::OkStatus();
}

void TableClient::Observe(Action next) {
  if (rounds_->saved() != save_.checkpoint()) {
    save_.set_checkpoint(rounds_->saved());
    save_.set_ticks(worker_clock_.ticks());
    for (int owner = 0; owner < std::ssize(shards_); ++owner) SendSave(owner);
  }
  // Under BSP a tick is a round, so the clock follows the rounds.
  if (lockstep_) {
    PassTo(rounds_->step_scheduler().rounds() +
           (next == Action::kAwaitReply || next == Action::kMerge ? 1 : 0));
  }
  const bool waits = next == Action::kAwaitReply || next == Action::kAwaitModel;
  const bool resting = next == Action::kEvaluate || next == Action::kAwaitEvalResult ||
                       next == Action::kHalted || next == Action::kDone || (waits && !lockstep_);
  if (!resting && !waits && next != Action::kComputeGradient) return;
  const int64_t version =
      rounds_->has_model() ? rounds_->version() : std::numeric_limits<int64_t>::max();
  // A step's push tells its version.
  const bool news = resting != worker_clock_.resting() ||
                    (next != Action::kComputeGradient && version != worker_clock_.version());
  worker_clock_.set_resting(resting);
  worker_clock_.set_version(version);
  for (int owner = 0; news && owner < std::ssize(shards_); ++owner) SendClock(owner, kDirect);
}

void TableClient::Send(int owner, int way, WorkerFrame frame) const {
  send_({way == kDirect ? Channel::kRows : Channel::kHotRows, owner}, std::move(frame));
}

void TableClient::SendSave(int owner) const {
  if (save_.checkpoint() == 0) return;
  WorkerFrame frame;
  *frame.mutable_save() = save_;
  Send(owner, kDirect, std::move(frame));
}

void TableClient::SendClock(int owner, int way) const {
  WorkerFrame frame;
  *frame.mutable_worker_clock() = worker_clock_;
  Send(owner, way, std::move(frame));
}

// A relay waits for each of its workers, also for one that has nothing for it.
void TableClient::SendPush(int owner, int way, const Sent& sent) const {
  WorkerFrame frame;
  if (way == kDirect || sent.hot != nullptr) {
    *frame.mutable_row_push() = sent.pushes[way];
  } else {
    frame.mutable_worker_clock()->set_ticks(sent.pushes[kDirect].tick() + 1);
  }
  Send(owner, way, std::move(frame));
}

void TableClient::PassTo(int64_t ticks) {
  if (ticks <= worker_clock_.ticks()) return;
  worker_clock_.set_ticks(ticks);
  for (int owner = 0; owner < std::ssize(shards_); ++owner) {
    for (const int way : {kDirect, kRelayed}) SendClock(owner, way);
  }
}

void TableClient::Resend(int owner, int way) {
  if (way == kDirect) SendSave(owner);
  for (const Sent& sent : shards_[owner].unapplied) SendPush(owner, way, sent);
  SendClock(owner, way);
  for (std::deque<Fetch>& queue : fetches_) {
    for (Fetch& fetch : queue) {
      if (fetch.Awaits(owner)) Ask(fetch, owner);
    }
  }
}

absl::Status TableClient::Receive(StreamId stream, const OwnerFrame& frame) {
  const int owner = stream.owner;
  const int way = stream.channel == Channel::kRows ? kDirect : kRelayed;
  if (frame.has_row_reply()) return TakeReply(owner, way, frame.row_reply());
  if (frame.has_opened()) {
    Resend(owner, way);
    PassTo(frame.opened().ticks());
  } else if (frame.has_advance_clock()) {
    // Under BSP the clock follows the rounds alone. A worker whose clock ran ahead would wait for
    // rows of a tick that the others cannot pass until it has pushed.
    if (!lockstep_ && worker_clock_.resting() &&
        frame.advance_clock().version() == worker_clock_.version())
      PassTo(frame.advance_clock().ticks());
  } else if (frame.has_hot_set() && way == kRelayed && frame.hot_set().number() != 0) {
    Hot hot{frame.hot_set()};
    for (int rank = 0; rank < hot.set.keys_size(); ++rank) hot.ranks[hot.set.keys(rank)] = rank;
    shards_[owner].hot = std::make_shared<const Hot>(std::move(hot));
  } else {
    return Invalid("it is not a frame of a table's");
  }
  return absl::OkStatus();
}

absl::Status TableClient::TakeReply(int owner, int way, const RowReply& reply) {
  for (std::deque<Fetch>& queue : fetches_) {
    for (Fetch& fetch : queue) {
      Request& request = fetch.requests[owner][way];
      if (request.id == 0 || request.id != reply.id()) continue;
      const int64_t rows = std::ssize(request.places);
      ASSIGN_OR_RETURN(absl::Cord payload, rules_.pull.Check(reply.values(), rows));
      rules_.pull.Decode(std::move(payload), rows, values_);
      const size_t width = rules_.width;
      for (int64_t i = 0; i < rows; ++i)
        std::copy_n(&values_[i * width], width, &fetch.rows[request.places[i] * width]);
      request.id = 0;
      std::deque<Sent>& unapplied = shards_[owner].unapplied;
      while (!unapplied.empty() && unapplied[0].pushes[kDirect].tick() < fetch.after)
        unapplied.pop_front();
    }
  }
  return absl::OkStatus();
}

TableClient::Split TableClient::SplitFor(const Fetch& fetch, int owner, bool may_relay) const {
  const Hot* hot = may_relay ? shards_[owner].hot.get() : nullptr;
  Split split;
  if (hot != nullptr) split.lists[kRelayed].set_hot_set(hot->set.number());
  for (const int32_t place : fetch.places[owner]) {
    const uint64_t key = fetch.keys[place];
    if (hot != nullptr) {
      if (const auto found = hot->ranks.find(key); found != hot->ranks.end()) {
        split.places[kRelayed].push_back(place);
        split.lists[kRelayed].add_ranks(found->second);
        continue;
      }
    }
    split.places[kDirect].push_back(place);
    split.lists[kDirect].add_keys(key);
  }
  return split;
}

// The shard is asked even for no rows: its answer is what bounds the staleness.
void TableClient::Ask(Fetch& fetch, int owner) {
  Split split = SplitFor(fetch, owner, /*may_relay=*/!fetch.settled.has_value());
  for (const int way : {kDirect, kRelayed}) {
    const bool needed = way == kDirect || !split.places[way].empty();
    fetch.requests[owner][way] = {needed ? ++last_id_ : 0, std::move(split.places[way])};
    if (!needed) continue;
    WorkerFrame frame;
    RowPull& pull = *frame.mutable_row_pull();
    pull.set_id(last_id_);
    *pull.mutable_list() = std::move(split.lists[way]);
    pull.set_after(fetch.after);
    if (fetch.settled.has_value()) pull.set_settled(*fetch.settled);
    Send(owner, way, std::move(frame));
  }
}

absl::StatusOr<TableClient::Fetch> TableClient::NewFetch(absl::Span<const uint64_t> keys) const {
  const auto owners = static_cast<int>(shards_.size());
  Fetch fetch{{keys.begin(), keys.end()},
              std::vector<Places>(owners),
              std::vector<std::array<Request, 2>>(owners)};
  for (int32_t place = 0; place < std::ssize(keys); ++place)
    fetch.places[OwnerOfKey(keys[place], owners)].push_back(place);
  for (const Places& places : fetch.places) {
    if (std::ssize(places) <= rules_.most_rows) continue;
    return Invalid("a batch has ", places.size(),
                   " keys on one shard, and the limit at this width is ", rules_.most_rows,
                   "; lower batch_size, or use more shards");
  }
  fetch.rows.resize(keys.size() * rules_.width);
  return fetch;
}

absl::Status TableClient::Aim(absl::Span<const uint64_t> keys) {
  ASSIGN_OR_RETURN(taken_, NewFetch(keys));
  return absl::OkStatus();
}

absl::Status TableClient::Pull(Use use, absl::Span<const uint64_t> keys) {
  ASSIGN_OR_RETURN(Fetch fetch, NewFetch(keys));
  if (use == Use::kTest) {
    fetch.settled = worker_clock_.version();
  } else {
    fetch.after = worker_clock_.ticks() + std::ssize(Queue(use)) - rules_.staleness;
  }
  Fetch& queued = Queue(use).emplace_back(std::move(fetch));
  for (int owner = 0; owner < std::ssize(shards_); ++owner) Ask(queued, owner);
  return absl::OkStatus();
}

std::optional<int> TableClient::AwaitedOwner(Use use) const {
  const std::deque<Fetch>& queue = fetches_[static_cast<int>(use)];
  for (int owner = 0; !queue.empty() && owner < std::ssize(shards_); ++owner) {
    if (queue[0].Awaits(owner)) return owner;
  }
  return std::nullopt;
}

std::string TableClient::WaitingFor(Action next) const {
  if (next != Action::kComputeGradient && next != Action::kEvaluate) return "";
  const std::optional<int> shard =
      AwaitedOwner(next == Action::kEvaluate ? Use::kTest : Use::kTraining);
  return shard.has_value() ? "rows from " + DescribeOwner(rounds_->plan(), *shard) : "";
}

bool TableClient::Ready(Use use) {
  // Rows that were asked for before this worker let ticks go by are too stale for its next steps.
  int64_t after = worker_clock_.ticks() - rules_.staleness;
  for (auto fetch = Queue(use).begin(); use == Use::kTraining && fetch != Queue(use).end();
       ++fetch, ++after) {
    if (fetch->after >= after) continue;
    fetch->after = after;
    for (int owner = 0; owner < std::ssize(shards_); ++owner) Ask(*fetch, owner);
  }
  return !Queue(use).empty() && !AwaitedOwner(use).has_value();
}

void TableClient::Take(Use use, float* rows) {
  std::ranges::copy(Queue(use)[0].rows, rows);
  if (use == Use::kTraining) taken_ = std::move(Queue(use)[0]);
  Queue(use).pop_front();
}

absl::Status TableClient::Push(const float* gradient, double job_step) {
  const size_t width = rules_.width;
  int32_t bad = 0;
  cpu::RunVectorized(ops::FlagNonFinite{gradient, std::ssize(taken_.rows), &bad});
  if (bad != 0) {
    return absl::OutOfRangeError(
        absl::StrCat("the gradient of the table is NaN or infinite at step ",
                     static_cast<int64_t>(job_step) + 1, "; try a lower learning rate"));
  }
  for (int owner = 0; owner < std::ssize(shards_); ++owner) {
    Split split = SplitFor(taken_, owner, /*may_relay=*/true);
    Sent& sent = shards_[owner].unapplied.emplace_back();
    sent.hot = shards_[owner].hot;
    for (const int way : {kDirect, kRelayed}) {
      values_.clear();
      for (const int32_t place : split.places[way])
        values_.insert(values_.end(), gradient + place * width, gradient + (place + 1) * width);
      RowPush& push = sent.pushes[way];
      push.set_tick(worker_clock_.ticks());
      push.set_hot_set(sent.hot == nullptr ? 0 : sent.hot->set.number());
      push.set_step(job_step);
      push.set_version(worker_clock_.version());
      RowList& list = *push.add_lists() = std::move(split.lists[way]);
      list.set_values(rules_.push.Encode(
          absl::MakeSpan(values_),
          ops::SubSeed(ops::SubSeed(seed_, worker_clock_.ticks()), 2 * owner + way)));
      SendPush(owner, way, sent);
    }
  }
  worker_clock_.set_ticks(worker_clock_.ticks() + 1);
  return absl::OkStatus();
}

}  // namespace tandem
