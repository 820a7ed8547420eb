#include "server/relay/row_relay.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <string>

#include "common/aggregate/policy.h"
#include "common/aggregate/reducer.h"
#include "common/base/status.h"
#include "server/rows/hot_keys.h"

namespace tandem {
namespace {

constexpr int64_t kNever = std::numeric_limits<int64_t>::min();
constexpr size_t kMostWaitingPulls = 1 << 17;

}  // namespace

RowRelay::RowRelay(const Job& job, Context context)
    : context_(std::move(context)),
      rules_(job, context_.plan),
      unit_(std::ldexp(1.0F, job.plan().libra().fraction_bits())),
      words_(Registers::WordsFor(rules_.most_hot, rules_.width)),
      registers_(words_, rules_.width),
      queue_(context_.ranks()),
      asynchronous_(Policy::From(job).has_quorum),
      workers_(context_.ranks().size()),
      fixed_(rules_.width) {}

absl::StatusOr<FrameHandler::OutgoingFrames> RowRelay::Connect(const Open& open) {
  RETURN_IF_ERROR(context_.Check(open));
  OutgoingFrames out = Disconnect(open.rank());
  Post(out, {open.rank()}).mutable_opened();
  if (hot_set_.has_value()) *Post(out, {open.rank()}).mutable_hot_set() = *hot_set_;
  return out;
}

FrameHandler::OutgoingFrames RowRelay::Disconnect(int rank) {
  for (auto* pulls : {&waiting_, &held_})
    std::erase_if(*pulls, [=](const auto& entry) { return entry.first == rank; });
  return {};
}

absl::Status RowRelay::CheckList(const RowList& list) const {
  const auto fits = [&](uint32_t rank) { return std::cmp_less(rank, rules_.most_hot); };
  if (list.hot_set() != 0 && list.keys().empty() && list.ranks_size() <= rules_.most_hot &&
      std::ranges::all_of(list.ranks(), fits)) {
    return absl::OkStatus();
  }
  return Invalid("it names rows that are not hot");
}

absl::StatusOr<FrameHandler::OutgoingFrames> RowRelay::Receive(int rank, WorkerFrame frame,
                                                               double /*now*/) {
  if (frame.has_row_pull()) {
    RETURN_IF_ERROR(TakePull(rank, std::move(*frame.mutable_row_pull())));
    return Answer();
  }
  const int64_t sums_before = closed_sums_;
  if (frame.has_row_push()) {
    RETURN_IF_ERROR(TakePush(rank, std::move(*frame.mutable_row_push())));
  } else if (frame.has_worker_clock()) {
    asynchronous_ ? CloseOpenSum() : queue_.Pass(rank, frame.worker_clock().ticks());
  } else {
    return Invalid("it is not a frame for this relay");
  }
  while (const std::optional<int64_t> tick = queue_.FirstComplete()) Sum(*tick, queue_.Take(*tick));
  // A pull that was held back may need no row that the cache lacks.
  return closed_sums_ > sums_before ? Answer() : OutgoingFrames();
}

absl::Status RowRelay::TakePush(int rank, RowPush push) {
  if (push.lists_size() != 1 || !std::isfinite(push.step()))
    return Invalid("it must have one list of rows, and a step");
  RowList& list = *push.mutable_lists(0);
  RETURN_IF_ERROR(CheckList(list));
  ASSIGN_OR_RETURN(const absl::Cord flat, rules_.push.Check(list.values(), RowsIn(list)));
  list.set_values(flat);
  if (!asynchronous_) return queue_.Add(rank, std::move(push));
  if (push.tick() < queue_.passed(rank)) return absl::OkStatus();
  if (push.tick() > kMostCount) return Invalid("it is too far ahead");
  queue_.Pass(rank, push.tick() + 1);
  AddToOpenSum(rank, std::move(push));
  return absl::OkStatus();
}

// With no staleness, a worker's next step waits for this push.
void RowRelay::AddToOpenSum(int rank, RowPush push) {
  const bool alone = push.resent();
  if (alone || open_sum_.contains(rank)) CloseOpenSum();
  open_sum_[rank] = std::move(push);
  if (alone || open_sum_.size() == workers_ || rules_.staleness == 0) CloseOpenSum();
}

void RowRelay::CloseOpenSum() {
  if (open_sum_.empty()) return;
  Sum(closed_sums_++, open_sum_);
  for (const auto& [rank, push] : std::exchange(open_sum_, {})) sums_with_[rank] = closed_sums_;
  for (auto& [rank, pull] : std::exchange(held_, {})) Fetch(rank, std::move(pull));
}

// What the registers cannot take is summed as floats, and goes on beside their sums.
void RowRelay::AddToRegisters(const RowList& list, RowList& out) {
  rules_.push.Decode(list.values(), RowsIn(list), values_);
  const int width = rules_.width;
  const float* row = values_.data();
  for (const uint32_t rank : list.ranks()) {
    const bool fits = ops::LargestMagnitude(row, width) * unit_ < 0x1p31F;
    for (int i = 0; fits && i < width; ++i)
      fixed_[i] = static_cast<int32_t>(std::lrint(row[i] * unit_));
    if (!fits || !registers_.Add(rank, fixed_.data())) {
      const auto [place, fresh] = overflowed_.try_emplace(rank, sums_.size());
      if (fresh) {
        out.add_ranks(rank);
        sums_.resize(sums_.size() + width);
      }
      for (int i = 0; i < width; ++i) sums_[place->second + i] += row[i];
      context_.status->set_overflows(context_.status->overflows() + 1);
    }
    row += width;
  }
}

// While a new hot set spreads, a tick may have pushes by two.
void RowRelay::Sum(int64_t tick, const TickQueue::Pushes& pushes) {
  std::set<uint32_t> sets;
  for (const auto& [rank, push] : pushes) sets.insert(push.lists(0).hot_set());
  WorkerFrame frame;
  frame.mutable_row_push()->set_tick(tick);
  frame.mutable_row_push()->set_step(pushes.begin()->second.step());
  for (const uint32_t set : sets) {
    RowList& out = *frame.mutable_row_push()->add_lists();
    out.set_hot_set(set);
    sums_.clear();
    overflowed_.clear();
    int64_t taken = 0;
    for (const auto& [rank, push] : pushes) {
      if (push.lists(0).hot_set() != set) continue;
      AddToRegisters(push.lists(0), out);
      taken += RowsIn(push.lists(0));
      RowList::Source& source = *out.add_sources();
      source.set_rank(rank);
      source.set_tick(push.tick());
    }
    std::string counts(out.ranks_size(), 1);
    registers_.Drain([&](size_t rank, int32_t count, const int32_t* sums) {
      out.add_ranks(rank);
      counts += static_cast<char>(std::min(count, 255));
      for (int i = 0; i < rules_.width; ++i) sums_.push_back(static_cast<float>(sums[i]) / unit_);
    });
    if (HotKeys::IsSampled(tick)) out.set_counts(std::move(counts));
    out.set_values(rules_.push.Encode(absl::MakeSpan(sums_), ops::SubSeed(context_.relay, tick)));
    CountFlow(*context_.status->mutable_updates(), taken, RowsIn(out));
  }
  context_.send(std::move(frame));
}

absl::Status RowRelay::TakePull(int rank, RowPull pull) {
  RETURN_IF_ERROR(CheckList(pull.list()));
  if (waiting_.size() + held_.size() >= kMostWaitingPulls)
    return Invalid("too many pulls are waiting");
  if (const auto open = open_sum_.find(rank);
      open != open_sum_.end() && open->second.tick() < pull.after()) {
    held_.emplace_back(rank, std::move(pull));
  } else {
    Fetch(rank, std::move(pull));
  }
  return absl::OkStatus();
}

void RowRelay::Fetch(int rank, RowPull pull) {
  if (asynchronous_) pull.set_after(sums_with_[rank]);
  const RowList& list = pull.list();
  Cache& cache = caches_[list.hot_set() % 2];
  if (list.hot_set() < cache.hot_set) return;
  if (std::exchange(cache.hot_set, list.hot_set()) != list.hot_set()) {
    cache.held.assign(rules_.most_hot, kNever);
    cache.asked.clear();
    cache.rows.resize(cache.held.size() * rules_.width);
  }
  // Workers are at most the staleness apart, and each pulls that far ahead.
  if (std::ssize(cache.asked) > 2 * rules_.staleness + 2) cache.asked.erase(cache.asked.begin());
  std::vector<bool>& asked = cache.asked.try_emplace(pull.after(), rules_.most_hot).first->second;
  WorkerFrame frame;
  RowPull& own = *frame.mutable_row_pull();
  own.set_id(++last_id_);
  own.set_after(pull.after());
  own.mutable_list()->set_hot_set(list.hot_set());
  for (const uint32_t row : list.ranks()) {
    if (cache.held[row] >= pull.after() || asked[row]) continue;
    asked[row] = true;
    own.mutable_list()->add_ranks(row);
  }
  CountFlow(*context_.status->mutable_pulls(), RowsIn(list), RowsIn(own.list()));
  if (RowsIn(own.list()) > 0) {
    asked_[own.id()] = own;
    context_.send(std::move(frame));
  }
  waiting_.emplace_back(rank, std::move(pull));
}

absl::StatusOr<FrameHandler::OutgoingFrames> RowRelay::ReceiveFromOwner(const OwnerFrame& frame) {
  if (frame.has_row_reply()) {
    RETURN_IF_ERROR(TakeReply(frame.row_reply()));
    return Answer();
  }
  if (!frame.has_hot_set()) return Invalid("it is not a frame for a relay");
  hot_set_ = frame.hot_set();
  return OutgoingFrames{{context_.ranks(), frame}};
}

absl::Status RowRelay::TakeReply(const RowReply& reply) {
  const auto asked = asked_.extract(reply.id());
  if (asked.empty()) return absl::OkStatus();
  const RowPull& pull = asked.mapped();
  Cache& cache = caches_[pull.list().hot_set() % 2];
  if (cache.hot_set != pull.list().hot_set()) return absl::OkStatus();
  ASSIGN_OR_RETURN(absl::Cord payload, rules_.pull.Check(reply.values(), RowsIn(pull.list())));
  rules_.pull.Decode(std::move(payload), RowsIn(pull.list()), values_);
  const size_t width = rules_.width;
  const float* row = values_.data();
  // The shard reads in the order of its replies, so these rows are the newest.
  for (const uint32_t rank : pull.list().ranks()) {
    std::copy_n(std::exchange(row, row + width), width, &cache.rows[rank * width]);
    cache.held[rank] = std::max(cache.held[rank], pull.after());
  }
  return absl::OkStatus();
}

FrameHandler::OutgoingFrames RowRelay::Answer() {
  OutgoingFrames out;
  std::erase_if(waiting_, [&](const std::pair<int, RowPull>& entry) {
    const RowPull& pull = entry.second;
    const Cache& cache = caches_[pull.list().hot_set() % 2];
    if (cache.hot_set != pull.list().hot_set()) return true;
    if (std::ranges::any_of(pull.list().ranks(),
                            [&](uint32_t rank) { return cache.held[rank] < pull.after(); }))
      return false;
    const size_t width = rules_.width;
    values_.clear();
    for (const uint32_t rank : pull.list().ranks())
      values_.insert(values_.end(), &cache.rows[rank * width], &cache.rows[rank * width] + width);
    RowReply& reply = *Post(out, {entry.first}).mutable_row_reply();
    reply.set_id(pull.id());
    reply.set_values(rules_.pull.Encode(absl::MakeSpan(values_)));
    return true;
  });
  return out;
}

}  // namespace tandem
