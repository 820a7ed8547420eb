#include "server/shard/table/table_server.h"

#include <algorithm>
#include <cmath>

#include "common/base/status.h"
#include "common/placement/plan.h"

namespace tandem {
namespace {

constexpr size_t kMostWaitingPulls = 1 << 17;

std::vector<int> RelayPeers(const Plan& plan) {
  std::vector<int> peers;
  for (int relay = 0; relay < plan.relays_size(); ++relay) peers.push_back(PeerOfRelay(relay));
  return peers;
}

}  // namespace

TableServer::TableServer(const Job& job, const Plan& plan, int index, Table table)
    : index_(index),
      rules_(job, plan),
      share_(1.0F / static_cast<float>(job.workers())),
      table_(std::move(table)) {
  Regroup(plan);
}

absl::StatusOr<std::unique_ptr<TableServer>> TableServer::Create(const Job& job, const Plan& plan,
                                                                 int index) {
  ASSIGN_OR_RETURN(Table table, Table::Create(job, plan.layout().table(), plan.steps()));
  return std::unique_ptr<TableServer>(new TableServer(job, plan, index, std::move(table)));
}

absl::Status TableServer::Restore(const CheckpointReader& checkpoint) {
  const RowOptimizer saved(checkpoint.manifest().job().table(), rules_.width);
  const bool with_state = saved.SharesStateWith(table_.optimizer());
  for (const Manifest::TablePart& part : checkpoint.manifest().table_parts()) {
    if (!RangesOverlap(part.range(), part.ranges(), index_, plan_.owners_size())) continue;
    if (part.floats() != saved.floats())
      return absl::DataLossError("the checkpoint's rows are of another width");
    ASSIGN_OR_RETURN(const RowBlock block, checkpoint.ReadRows(part));
    for (size_t i = 0; i < block.keys.size(); ++i) {
      if (OwnerOfKey(block.keys[i], plan_.owners_size()) != index_) continue;
      RETURN_IF_ERROR(
          WithContext("cannot load the checkpoint's table",
                      table_.Load(block.keys[i], &block.values[i * part.floats()], with_state)));
    }
  }
  return absl::OkStatus();
}

void TableServer::Regroup(const Plan& plan) {
  plan_ = plan;
  workers_.clear();
  for (const int rank : RanksTakingPart(plan)) workers_[rank].worker_clock.set_version(-1);
  from_workers_ = TickQueue(RanksTakingPart(plan), ticks_);
  from_relays_ = TickQueue(RelayPeers(plan), ticks_);
  pulls_.clear();
  DropCut();
}

absl::StatusOr<FrameHandler::OutgoingFrames> TableServer::Connect(const Open& open) {
  RETURN_IF_ERROR(CheckOpen(plan_, index_, open));
  const int peer = PeerOf(open);
  OutgoingFrames out = Disconnect(peer);
  Post(out, {peer}).mutable_opened()->set_ticks(ticks_);
  if (IsRelay(peer) && hot_set_ != 0) PostHotSet({peer}, out);
  return out;
}

FrameHandler::OutgoingFrames TableServer::Disconnect(int peer) {
  std::erase_if(pulls_, [=](const auto& entry) { return entry.first == peer; });
  if (!IsRelay(peer)) workers_.at(peer).prompted = 0;
  return {};
}

absl::StatusOr<FrameHandler::OutgoingFrames> TableServer::Receive(int peer, WorkerFrame frame,
                                                                  double /*now*/) {
  RETURN_IF_ERROR(Take(peer, frame));
  return Proceed();
}

absl::Status TableServer::CheckList(const RowList& list, bool relay) const {
  const auto set = hot_sets_.find(list.hot_set());
  const size_t hot = set == hot_sets_.end() ? 0 : set->second.size();
  const auto is_own = [&](uint64_t key) { return OwnerOfKey(key, plan_.owners_size()) == index_; };
  if (!(relay ? list.keys().empty() : list.ranks().empty()) || RowsIn(list) > rules_.most_rows ||
      !std::ranges::all_of(list.keys(), is_own) ||
      !std::ranges::all_of(list.ranks(), [=](uint32_t rank) { return rank < hot; })) {
    return Invalid("it names rows that are not this shard's, or too many");
  }
  return absl::OkStatus();
}

absl::Status TableServer::Take(int peer, WorkerFrame& frame) {
  const bool relay = IsRelay(peer);
  if (frame.has_row_pull()) {
    RETURN_IF_ERROR(CheckList(frame.row_pull().list(), relay));
    if (pulls_.size() >= kMostWaitingPulls) return Invalid("too many pulls are waiting");
    pulls_.emplace_back(peer, std::move(*frame.mutable_row_pull()));
  } else if (frame.has_row_push()) {
    RowPush& push = *frame.mutable_row_push();
    TickQueue& queue = relay ? from_relays_ : from_workers_;
    if (push.tick() < std::max(queue.passed(peer), ticks_)) return absl::OkStatus();
    if (!std::isfinite(push.step()) ||
        (!relay && push.hot_set() != 0 && !RelayOf(plan_, peer).has_value()))
      return Invalid("its step or its route is impossible");
    for (RowList& list : *push.mutable_lists()) {
      RETURN_IF_ERROR(CheckList(list, relay));
      ASSIGN_OR_RETURN(const absl::Cord flat, rules_.push.Check(list.values(), RowsIn(list)));
      list.set_values(flat);
    }
    if (!relay) workers_.at(peer).worker_clock.set_version(push.version());
    return queue.Add(peer, std::move(push));
  } else if (frame.has_worker_clock() && !relay) {
    workers_.at(peer).worker_clock = frame.worker_clock();
    workers_.at(peer).prompted = 0;
    from_workers_.Pass(peer, frame.worker_clock().ticks());
  } else if (frame.has_save() && !relay) {
    workers_.at(peer).save = frame.save();
    if (frame.save().checkpoint() > cut_number_) DropCut();
  } else {
    return Invalid("it is not a frame for this table");
  }
  return absl::OkStatus();
}

FrameHandler::OutgoingFrames TableServer::Proceed() {
  OutgoingFrames out;
  while (true) {
    const std::optional<int64_t> tick = from_workers_.FirstComplete();
    ticks_ = tick.value_or(from_workers_.passed_by_all());
    CutIfDue();
    if (!tick.has_value() || !RelaysAreIn(*tick) || store().Backlogged()) break;
    Apply(*tick, out);
  }
  Answer(out);
  if (index_ == 0) AdvanceRestingClocks(out);
  return out;
}

bool TableServer::RelaysAreIn(int64_t tick) const {
  return std::ranges::all_of(from_workers_.open().at(tick), [&](const auto& entry) {
    return entry.second.hot_set() == 0 ||
           from_relays_.passed(PeerOfRelay(*RelayOf(plan_, entry.first))) > tick;
  });
}

absl::Span<const uint64_t> TableServer::KeysOf(const RowList& list) {
  if (list.ranks().empty()) return list.keys();
  // Only a peer that breaks the protocol can have a set go from under its frame.
  if (!hot_sets_.contains(list.hot_set())) return {};
  const std::vector<uint64_t>& hot = hot_sets_.at(list.hot_set());
  named_.clear();
  for (const uint32_t rank : list.ranks()) named_.push_back(hot[rank]);
  return named_;
}

void TableServer::Apply(int64_t tick, OutgoingFrames& out) {
  TickQueue::Pushes pushes = from_workers_.Take(tick);
  const double step = pushes.begin()->second.step();
  pushes.merge(from_relays_.Take(tick));
  if (const RowPush& only = pushes.begin()->second; pushes.size() == 1 && only.lists_size() == 1) {
    rules_.push.Decode(only.lists(0).values(), RowsIn(only.lists(0)), values_, share_);
    table_.Update(only.lists(0).keys(), values_.data(), step);
  } else {
    Sum(pushes);
    table_.Update(sums_.keys, sums_.values.data(), step);
  }
  if (plan_.relays().empty()) return;

  if (hot_keys_.Wants(tick)) Sample(pushes);
  Refresh(pushes, out);
}

void TableServer::Sum(const TickQueue::Pushes& pushes) {
  const size_t width = rules_.width;
  // Unlike clear(), this keeps the memory.
  places_.erase(places_.begin(), places_.end());
  sums_.keys.clear();
  sums_.values.clear();
  for (const auto& [peer, push] : pushes) {
    for (const RowList& list : push.lists()) {
      rules_.push.Decode(list.values(), RowsIn(list), values_, share_);
      const float* gradient = values_.data();
      for (const uint64_t key : KeysOf(list)) {
        if (const auto [place, fresh] = places_.try_emplace(key, sums_.values.size()); fresh) {
          sums_.keys.push_back(key);
          sums_.values.insert(sums_.values.end(), gradient, gradient + width);
        } else {
          float* sum = &sums_.values[place->second];
          for (size_t i = 0; i < width; ++i) sum[i] += gradient[i];
        }
        gradient += width;
      }
    }
  }
}

void TableServer::Sample(const TickQueue::Pushes& pushes) {
  for (const auto& [peer, push] : pushes) {
    for (const RowList& list : push.lists()) {
      const absl::Span<const uint64_t> keys = KeysOf(list);
      for (size_t i = 0; i < keys.size(); ++i)
        hot_keys_.Count(keys[i],
                        i < list.counts().size() ? static_cast<uint8_t>(list.counts()[i]) : 1);
    }
  }
  if (auto better = hot_keys_.EndSample(hot_sets_[hot_set_], rules_.most_hot))
    next_hot_set_ = std::move(better);
}

// A worker that has pushed by the present set has no frame by an earlier one on its way.
void TableServer::Refresh(const TickQueue::Pushes& pushes, OutgoingFrames& out) {
  const auto is_up_to_date = [&](const auto& worker) {
    const auto push = pushes.find(worker.first);
    return !RelayOf(plan_, worker.first).has_value() ||
           (push != pushes.end() && push->second.hot_set() == hot_set_);
  };
  if (!next_hot_set_.has_value() || !std::ranges::all_of(workers_, is_up_to_date)) return;
  Answer(out);
  hot_sets_.erase(hot_set_ - 1);
  hot_sets_[++hot_set_] = *std::exchange(next_hot_set_, std::nullopt);
  PostHotSet(RelayPeers(plan_), out);
}

void TableServer::PostHotSet(std::vector<int> peers, OutgoingFrames& out) const {
  HotSet& set = *Post(out, std::move(peers)).mutable_hot_set();
  set.set_number(hot_set_);
  set.mutable_keys()->Assign(hot_sets_.at(hot_set_).begin(), hot_sets_.at(hot_set_).end());
}

bool TableServer::IsSettled(int64_t version) const {
  for (const auto& [rank, worker] : workers_) {
    if (worker.worker_clock.version() < version ||
        (worker.worker_clock.version() == version && !worker.worker_clock.resting()))
      return false;
  }
  for (const auto& [tick, pushes] : from_workers_.open()) {
    if (std::ranges::any_of(pushes,
                            [=](const auto& entry) { return entry.second.version() <= version; }))
      return false;
  }
  return true;
}

void TableServer::Answer(OutgoingFrames& out) {
  std::erase_if(pulls_, [&](const std::pair<int, RowPull>& entry) {
    const auto& [peer, pull] = entry;

    if (pull.after() > ticks_ || (pull.has_settled() && !IsSettled(pull.settled()))) return false;
    const absl::Span<const uint64_t> keys = KeysOf(pull.list());
    values_.resize(keys.size() * rules_.width);
    table_.Read(keys, /*training=*/!pull.has_settled(), values_.data());
    RowReply& reply = *Post(out, {peer}).mutable_row_reply();
    reply.set_id(pull.id());
    reply.set_values(rules_.pull.Encode(absl::MakeSpan(values_)));
    return true;
  });
}

// A worker of a higher version has had a reply or an evaluation result that the resting one is yet
// to get, and that will end its rest. Any other may need it to pass ticks first.
void TableServer::AdvanceRestingClocks(OutgoingFrames& out) {
  for (auto& [rank, worker] : workers_) {
    if (!worker.worker_clock.resting()) continue;
    int64_t wanted = 0;
    for (const auto& [other, state] : workers_) {
      if (state.worker_clock.version() <= worker.worker_clock.version())
        wanted = std::max(wanted, from_workers_.passed(other));
    }
    if (wanted <= std::max(from_workers_.passed(rank), worker.prompted)) continue;
    AdvanceClock& prompt = *Post(out, {rank}).mutable_advance_clock();
    prompt.set_ticks(worker.prompted = wanted);
    prompt.set_version(worker.worker_clock.version());
  }
}

// No later tick can have been applied: a worker's Save comes before its part in those.
void TableServer::CutIfDue() {
  const uint64_t number = workers_.begin()->second.save.checkpoint();
  const auto is_there = [&](const auto& worker) {
    return worker.second.save.checkpoint() == number && worker.second.save.ticks() <= ticks_;
  };
  if (number <= cut_number_ || !std::ranges::all_of(workers_, is_there)) return;
  cut_number_ = number;
  cut_ = Begin(table_.optimizer().floats());
}

void TableServer::DropCut() {
  if (cut_.has_value()) store().EndSnapshot(std::exchange(cut_, std::nullopt)->id);
}

std::optional<TableServer::Snapshot> TableServer::TakeCut(uint64_t checkpoint) {
  return checkpoint == cut_number_ ? std::exchange(cut_, std::nullopt) : std::nullopt;
}

TableStatus TableServer::Status() const {
  TableStatus status = table_.Status();
  status.set_ticks(ticks_);
  status.set_hot_sets(hot_set_);
  if (hot_set_ != 0) status.set_hot_keys(std::ssize(hot_sets_.at(hot_set_)));
  return status;
}

}  // namespace tandem
