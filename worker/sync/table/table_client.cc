#include "worker/sync/table/table_client.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <map>
#include <ranges>
#include <utility>

#include "common/base/status.h"
#include "common/placement/plan.h"
#include "common/table/copy_row.h"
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
      ticks_are_rounds_(rounds_->job().sync().has_bsp()),
      asynchronous_(rounds_->has_quorum()),
      seed_(ops::SubSeed(SeedFor(rounds_->job(), Draw::kRowPush), rounds_->rank())),
      send_(context.send) {
  FollowPlan();
}

void TableClient::FollowPlan() {
  shards_.assign(rounds_->plan().owners_size(), {});
  const std::vector<int> primaries = PrimaryOwners(rounds_->plan());
  for (int range = 0; range < rules_.ranges; ++range)
    shards_[primaries[range]].ranges.push_back(range);
}

// Each list with no receipt goes to its range's present primary, which drops it if it has it. What
// was on its way through a relay goes straight there.
absl::Status TableClient::Regroup() {
  save_.Clear();
  std::multimap<int64_t, Sent> by_tick;
  for (Shard& shard : shards_) {
    for (Sent& sent : shard.unconfirmed)
      by_tick.emplace(sent.pushes[kDirect].tick(), std::move(sent));
  }
  FollowPlan();
  const std::vector<int> primaries = PrimaryOwners(rounds_->plan());
  for (auto& [tick, sent] : by_tick) {
    RowPush& push = sent.pushes[kDirect];
    std::vector<RowList> lists;
    if (sent.hot != nullptr) {
      const RowList& by_rank = sent.pushes[kRelayed].lists(0);
      std::vector<uint64_t> keys;
      for (const uint32_t rank : by_rank.ranks())
        keys.push_back(sent.hot->set.keys(static_cast<int>(rank)));
      lists = rules_.SplitRelayed(keys, by_rank.values(), ops::SubSeed(seed_, ~tick));
    }
    std::ranges::move(*push.mutable_lists(), std::back_inserter(lists));
    push.clear_lists();
    push.clear_hot_set();
    for (RowList& list : lists) {
      Shard& shard = shards_[primaries[list.range()]];
      if (list.relayed()) shard.rerouted_tick = tick;
      std::deque<Sent>& unconfirmed = shard.unconfirmed;
      if (unconfirmed.empty() || unconfirmed.back().pushes[kDirect].tick() != tick)
        unconfirmed.emplace_back().pushes[kDirect] = push;
      *unconfirmed.back().pushes[kDirect].add_lists() = std::move(list);
    }
  }
  // A pull that is not all answered starts again, once the streams have opened.
  for (Fetch& fetch : fetches_ | std::views::join) {
    if (std::ranges::none_of(fetch.requests, &Request::id)) continue;
    fetch.requests.clear();
    for (int owner = 0; owner < std::ssize(shards_); ++owner)
      fetch.requests.push_back({owner, ++last_id_});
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
  if (ticks_are_rounds_) {
    PassTo(rounds_->step_scheduler().rounds() +
           (next == Action::kAwaitReply || next == Action::kMerge ? 1 : 0));
  }
  const bool waits = next == Action::kAwaitReply || next == Action::kAwaitModel;
  const bool resting = next == Action::kEvaluate || next == Action::kAwaitEvalResult ||
                       next == Action::kHalted || next == Action::kDone ||
                       (waits && !ticks_are_rounds_);
  if (!resting && !waits && next != Action::kComputeGradient) return;
  // Steps beside a round in flight raise the version. A worker whose push is held for the decision
  // is then not told to pass their ticks, which would make the result depend on timing.
  if (next == Action::kComputeGradient && !rounds_->step_scheduler().between_rounds())
    overlapped_version_ = rounds_->version();
  const int64_t version =
      rounds_->has_model()
          ? 2 * rounds_->version() + (overlapped_version_ == rounds_->version() ? 1 : 0)
          : std::numeric_limits<int64_t>::max();
  // A step's push tells its version.
  const bool news = resting != worker_clock_.resting() ||
                    (next != Action::kComputeGradient && version != worker_clock_.version());
  worker_clock_.set_resting(resting);
  worker_clock_.set_version(version);
  for (int owner = 0; news && owner < std::ssize(shards_); ++owner) {
    SendClock(owner, kDirect);
    // The relay then sends on the sum that has this worker's last push.
    if (asynchronous_ && resting) SendClock(owner, kRelayed);
  }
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

// Where ticks are shared, a relay waits for each of its workers, also for one that has nothing for
// it.
void TableClient::SendPush(int owner, int way, const Sent& sent, bool resent) const {
  WorkerFrame frame;
  if (way == kRelayed && sent.hot == nullptr) {
    frame.mutable_worker_clock()->set_ticks(sent.pushes[kDirect].tick() + 1);
    if (!asynchronous_) Send(owner, way, std::move(frame));
    return;
  }
  RowPush& push = *frame.mutable_row_push() = sent.pushes[way];
  push.set_resent(resent);
  int64_t rows = 0;
  for (const RowList& list : push.lists()) rows += RowsIn(list);
  while (rows > rules_.most_rows && push.lists_size() > 1) {
    WorkerFrame part;
    part.mutable_row_push()->set_tick(push.tick());
    part.mutable_row_push()->set_continued(true);
    part.mutable_row_push()->mutable_lists()->AddAllocated(push.mutable_lists()->ReleaseLast());
    rows -= RowsIn(part.row_push().lists(0));
    Send(owner, way, std::move(part));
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
  for (const Sent& sent : shards_[owner].unconfirmed) SendPush(owner, way, sent, /*resent=*/true);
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
  if (frame.has_safe_ticks() && way == kDirect) {
    TakeReceipt(owner, frame.safe_ticks());
  } else if (frame.has_opened()) {
    Resend(owner, way);
    PassTo(frame.opened().ticks());
  } else if (frame.has_advance_clock()) {
    // Under BSP the clock follows the rounds alone. A worker whose clock ran ahead would wait for
    // rows of a tick that the others cannot pass until it has pushed.
    if (!ticks_are_rounds_ && worker_clock_.resting() &&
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

void TableClient::TakeReceipt(int owner, int64_t safe_ticks) {
  std::deque<Sent>& unconfirmed = shards_[owner].unconfirmed;
  while (!unconfirmed.empty() && unconfirmed.front().pushes[kDirect].tick() < safe_ticks)
    unconfirmed.pop_front();
}

absl::Status TableClient::TakeReply(int owner, int way, const RowReply& reply) {
  if (way == kDirect) TakeReceipt(owner, reply.safe_ticks());
  for (Fetch& fetch : fetches_ | std::views::join) {
    for (Request& request : fetch.requests) {
      if (request.id == 0 || request.id != reply.id() || request.owner != owner) continue;
      ASSIGN_OR_RETURN(request.rows, rules_.pull.Check(reply.values(), std::ssize(request.places)));
      request.id = 0;
    }
  }
  return absl::OkStatus();
}

void TableClient::Split(const Fetch& fetch, int range, const Hot* hot, Rows& direct,
                        Rows& relayed) {
  direct.list.mutable_keys()->Reserve(
      static_cast<int>(direct.places.size() + fetch.places[range].size()));
  for (const int32_t place : fetch.places[range]) {
    const uint64_t key = fetch.keys[place];
    if (hot != nullptr) {
      if (const auto found = hot->ranks.find(key); found != hot->ranks.end()) {
        relayed.places.push_back(place);
        relayed.list.add_ranks(found->second);
        continue;
      }
    }
    direct.places.push_back(place);
    direct.list.add_keys(key);
  }
}

// The shard is asked even for no rows: its answer is what bounds the staleness.
void TableClient::Ask(Fetch& fetch, int owner) {
  std::erase_if(fetch.requests, [=](const Request& request) { return request.owner == owner; });
  const Hot* hot = fetch.settled.has_value() ? nullptr : shards_[owner].hot.get();
  Rows direct;
  Rows relayed;
  for (const int range : shards_[owner].ranges) {
    if (std::cmp_greater(direct.places.size() + fetch.places[range].size(), rules_.most_rows))
      SendPull(fetch, owner, kDirect, std::exchange(direct, {}));
    Split(fetch, range, hot, direct, relayed);
  }
  SendPull(fetch, owner, kDirect, std::move(direct));
  if (hot == nullptr || relayed.places.empty()) return;
  relayed.list.set_hot_set(hot->set.number());
  SendPull(fetch, owner, kRelayed, std::move(relayed));
}

void TableClient::SendPull(Fetch& fetch, int owner, int way, Rows rows) {
  fetch.requests.push_back({owner, ++last_id_, std::move(rows.places)});
  WorkerFrame frame;
  RowPull& pull = *frame.mutable_row_pull();
  pull.set_id(last_id_);
  *pull.mutable_list() = std::move(rows.list);
  pull.set_after(fetch.after);
  if (fetch.settled.has_value()) {
    pull.set_settled(*fetch.settled);
    pull.set_skips_laggards(asynchronous_ && !rounds_->progress().last());
  }
  Send(owner, way, std::move(frame));
}

absl::StatusOr<TableClient::Fetch> TableClient::NewFetch(absl::Span<const uint64_t> keys) const {
  Fetch fetch{{keys.begin(), keys.end()}, std::vector<Places>(rules_.ranges)};
  // Ranges get about equal shares of the keys.
  for (Places& places : fetch.places) places.reserve(keys.size() / rules_.ranges * 5 / 4);
  for (int32_t place = 0; place < std::ssize(keys); ++place)
    fetch.places[RangeOfKey(keys[place], rules_.ranges)].push_back(place);
  for (const Places& places : fetch.places) {
    if (std::ssize(places) <= rules_.most_rows) continue;
    return Invalid("a batch has ", places.size(),
                   " keys in one range of the table, and the limit at this width is ",
                   rules_.most_rows, "; lower batch_size, or use more shards");
  }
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
    if (asynchronous_) fetch.after = worker_clock_.ticks();
  } else {
    fetch.after = worker_clock_.ticks() + std::ssize(Queue(use)) - rules_.staleness;
  }
  Fetch& queued = Queue(use).emplace_back(std::move(fetch));
  for (int owner = 0; owner < std::ssize(shards_); ++owner) Ask(queued, owner);
  return absl::OkStatus();
}

std::optional<int> TableClient::AwaitedOwner(Use use) const {
  const std::deque<Fetch>& queue = fetches_[static_cast<int>(use)];
  if (queue.empty()) return std::nullopt;
  const auto awaited = std::ranges::find_if(queue[0].requests, &Request::id);
  return awaited == queue[0].requests.end() ? std::nullopt : std::optional(awaited->owner);
}

std::string TableClient::WaitingFor(Action next) const {
  for (int owner = 0; next == Action::kDone && owner < std::ssize(shards_); ++owner) {
    if (!shards_[owner].unconfirmed.empty())
      return "a receipt for its last rows from " + DescribeOwner(rounds_->plan(), owner);
  }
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
    fetch->requests.clear();
    for (int owner = 0; owner < std::ssize(shards_); ++owner) Ask(*fetch, owner);
  }
  return !Queue(use).empty() && !AwaitedOwner(use).has_value();
}

void TableClient::Take(Use use, float* rows) {
  const size_t width = rules_.width;
  for (Request& request : Queue(use)[0].requests) {
    const Places& places = request.places;
    rules_.pull.Decode(std::move(request.rows), std::ssize(places), values_);
    for (size_t i = 0; i < places.size(); ++i)
      CopyRow(&values_[i * width], width, rows + places[i] * width);
  }
  if (use == Use::kTraining) taken_ = std::move(Queue(use)[0]);
  Queue(use).pop_front();
}

TableClient::Sent TableClient::NewPush(int owner, const float* gradient, double job_step) {
  const Shard& shard = shards_[owner];
  const bool rerouting = !shard.unconfirmed.empty() &&
                         shard.unconfirmed.front().pushes[kDirect].tick() <= shard.rerouted_tick;
  Sent sent{.hot = rerouting ? nullptr : shard.hot};
  for (RowPush& push : sent.pushes) {
    push.set_tick(worker_clock_.ticks());
    push.set_hot_set(sent.hot == nullptr ? 0 : sent.hot->set.number());
    push.set_step(job_step);
    push.set_version(worker_clock_.version());
  }
  const uint64_t seed = ops::SubSeed(seed_, worker_clock_.ticks());
  const size_t width = rules_.width;
  const auto add = [&](int way, Rows& rows, int64_t draw) {
    values_.resize(rows.places.size() * width);
    for (size_t i = 0; i < rows.places.size(); ++i)
      CopyRow(gradient + rows.places[i] * width, width, &values_[i * width]);
    rows.list.set_values(rules_.push.Encode(absl::MakeSpan(values_), ops::SubSeed(seed, draw)));
    *sent.pushes[way].add_lists() = std::move(rows.list);
  };
  Rows relayed;
  for (const int range : shard.ranges) {
    Rows direct;
    direct.list.set_range(range);
    Split(taken_, range, sent.hot.get(), direct, relayed);
    if (!direct.places.empty()) add(kDirect, direct, range);
  }
  if (sent.hot != nullptr) {
    relayed.list.set_hot_set(sent.hot->set.number());
    add(kRelayed, relayed, ~owner);
  }
  return sent;
}

absl::Status TableClient::Push(const float* gradient, double job_step) {
  int32_t bad = 0;
  cpu::RunVectorized(ops::FlagNonFinite{gradient, std::ssize(taken_.keys) * rules_.width, &bad});
  if (bad != 0) {
    return absl::OutOfRangeError(
        absl::StrCat("the gradient of the table is NaN or infinite at step ",
                     static_cast<int64_t>(job_step) + 1, "; try a lower learning rate"));
  }
  for (int owner = 0; owner < std::ssize(shards_); ++owner) {
    const Sent& sent = shards_[owner].unconfirmed.emplace_back(NewPush(owner, gradient, job_step));
    for (const int way : {kDirect, kRelayed}) SendPush(owner, way, sent, /*resent=*/false);
  }
  worker_clock_.set_ticks(worker_clock_.ticks() + 1);
  return absl::OkStatus();
}

}  // namespace tandem
