#include "server/shard/table/backup_sender.h"

#include <algorithm>
#include <ranges>

#include "common/base/status.h"

namespace tandem {
namespace {

// A frame is sent once it has this many bytes, or spans this many updates.
constexpr size_t kFullFrameBytes = 512 << 10;
constexpr int64_t kFullFrameUpdates = 32;
// Rows for a new backup are sent while less than this is on its way, so updates never wait long.
constexpr size_t kRowWindowBytes = 4 << 20;
constexpr size_t kMostLagBytes = 64 << 20;

}  // namespace

void BackupSender::Follow(const Plan& plan) {
  std::map<uint64_t, std::map<uint64_t, Backup>> wanted;
  for (const int range : ranges_->primaries() | std::views::keys) {
    for (const Plan::Range::Backup& backup : plan.ranges(range).backups())
      wanted[backup.shard()].emplace(backup.id(), Backup{range, backup.complete()});
  }
  std::erase_if(links_, [&](const auto& entry) { return !wanted.contains(entry.first); });
  backups_.clear();
  for (auto& [shard, backups] : wanted) {
    Link& link = links_[shard];
    link.owner = static_cast<int>(std::ranges::find(plan.owners(), shard, &Plan::Owner::ticket) -
                                  plan.owners().begin());
    // Should this shard serve such a range again, its old entries would come out of order.
    const auto is_unwanted = [&](const BackupFrame::Entry& entry) {
      return !backups.contains(entry.backup());
    };
    const auto purge = [&](Frame& kept) {
      auto& entries = *kept.frame.mutable_entries();
      entries.erase(std::remove_if(entries.begin(), entries.end(), is_unwanted), entries.end());
    };
    std::ranges::for_each(link.unconfirmed, purge);
    purge(link.open);
    for (auto& [id, backup] : backups) {
      backups_.emplace(backup.range, std::pair(&link, id));
      if (const auto same = link.backups.find(id); same != link.backups.end()) {
        backup = same->second;
      } else if (!backup.filled) {
        BackupFrame::Entry start;
        *start.mutable_start() = ranges_->primaries().at(backup.range)->applied;
        Append(link, id, std::move(start));
      }
    }
    link.backups = std::move(backups);
  }
}

std::vector<int> BackupSender::Receivers() const {
  std::vector<int> owners;
  for (const Link& link : links_ | std::views::values) owners.push_back(link.owner);
  return owners;
}

absl::Status BackupSender::Receive(int owner, const OwnerFrame& frame) {
  const auto links = links_ | std::views::values;
  const auto found = std::ranges::find(links, owner, &Link::owner);
  if (found == links.end() || !(frame.has_opened() || frame.has_receipt()))
    return Invalid("it is not a frame for a primary");
  Link& link = *found;
  if (frame.has_opened()) {
    for (const Frame& unconfirmed : link.unconfirmed) SendFrame(link, unconfirmed);
  }
  while (!link.unconfirmed.empty() && link.unconfirmed.front().frame.number() < frame.receipt()) {
    link.bytes -= link.unconfirmed.front().bytes;
    link.unconfirmed.pop_front();
  }
  SendRows(link);
  return absl::OkStatus();
}

void BackupSender::Append(Link& link, uint64_t backup, BackupFrame::Entry entry) {
  entry.set_backup(backup);
  const size_t bytes = entry.ByteSizeLong();
  // One entry may be nearly as large as a frame can be.
  if (link.open.bytes + bytes > 2 * kFullFrameBytes) Flush(link);
  if (link.open.bytes == 0) link.open.first_update = updates_;
  link.open.bytes += bytes;
  link.bytes += bytes;
  *link.open.frame.add_entries() = std::move(entry);
}

void BackupSender::Add(int range, absl::Span<const RowList* const> lists,
                       const BackupFrame::Step& step) {
  for (auto [next, end] = backups_.equal_range(range); next != end; ++next) {
    const auto [link, id] = next->second;
    BackupFrame::Entry entry;
    for (const RowList* list : lists) {
      *entry.mutable_gradients() = *list;
      Append(*link, id, std::exchange(entry, {}));
    }
    *entry.mutable_step() = step;
    Append(*link, id, std::move(entry));
  }
}

void BackupSender::EndUpdate() {
  ++updates_;
  for (Link& link : links_ | std::views::values) {
    if (link.open.bytes >= kFullFrameBytes ||
        updates_ - link.open.first_update >= kFullFrameUpdates)
      Flush(link);
  }
}

void BackupSender::Flush() {
  for (Link& link : links_ | std::views::values) Flush(link);
}

void BackupSender::Flush(Link& link) {
  if (link.open.bytes == 0) return;
  link.open.frame.set_number(frames_++);
  SendFrame(link, link.unconfirmed.emplace_back(std::exchange(link.open, {})));
}

void BackupSender::SendFrame(const Link& link, const Frame& frame) const {
  WorkerFrame copy;
  *copy.mutable_backup() = frame.frame;
  send_(link.owner, std::move(copy));
}

// One block at least is always on its way, so a link that updates keep busy still fills its
// backups.
void BackupSender::SendRows(Link& link) {
  const auto has_rows = [](const Frame& kept) {
    return std::ranges::any_of(kept.frame.entries(), &BackupFrame::Entry::has_rows);
  };
  for (auto& [id, backup] : link.backups) {
    if (backup.filled) continue;
    const Table& table = ranges_->primaries().at(backup.range)->table;
    const RowStore& store = table.store();
    const size_t row_bytes = table.optimizer().floats() * sizeof(float);
    while (backup.cursor < store.size()) {
      if (link.bytes >= kRowWindowBytes && std::ranges::any_of(link.unconfirmed, has_rows)) return;
      BackupFrame::Entry entry;
      BackupFrame::Rows& rows = *entry.mutable_rows();
      for (size_t bytes = 0; backup.cursor < store.size() && bytes < kFullFrameBytes;
           ++backup.cursor, bytes += sizeof(uint64_t) + row_bytes) {
        rows.add_keys(store.KeyOf(backup.cursor));
        rows.mutable_values()->append(reinterpret_cast<const char*>(store.Row(backup.cursor)),
                                      row_bytes);
      }
      Append(link, id, std::move(entry));
      Flush(link);
    }
    BackupFrame::Entry complete;
    complete.set_complete(backup.filled = true);
    Append(link, id, std::move(complete));
  }
}

int64_t BackupSender::Confirmed() const {
  int64_t confirmed = updates_;
  for (const Link& link : links_ | std::views::values) {
    if (link.bytes == 0) continue;
    const Frame& oldest = link.unconfirmed.empty() ? link.open : link.unconfirmed.front();
    confirmed = std::min(confirmed, oldest.first_update);
  }
  return confirmed;
}

bool BackupSender::Backlogged() const {
  return updates_ - Confirmed() >= most_lag_ ||
         std::ranges::any_of(links_ | std::views::values,
                             [](const Link& link) { return link.bytes > kMostLagBytes; });
}

}  // namespace tandem
