#include "worker/sync/dense/snapshot_exchange.h"

#include <algorithm>
#include <ranges>
#include <string_view>
#include <utility>

#include "common/base/status.h"
#include "xxhash.h"

namespace tandem {
namespace {

constexpr size_t kOpaquePiece = kLargestChunk * sizeof(float);

uint64_t HashOf(const std::string& bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

}  // namespace

// The donor may be gone, and the round that only it had merged may be done again.
void SnapshotExchange::Regroup() {
  wanted_.clear();
  UpdateWantedVersion();
  version_ = 0;
  chunks_.clear();
  if (!rounds_->has_model()) *replies_ = ResendBuffer();
}

void SnapshotExchange::OnOpened(int owner) {
  wanted_.erase(owner);
  UpdateWantedVersion();
  if (!rounds_->has_model()) SendRequest(owner);
}

void SnapshotExchange::OnRequest(int owner, int64_t version) {
  wanted_[owner] = version;
  UpdateWantedVersion();
}

void SnapshotExchange::UpdateWantedVersion() {
  rounds_->SetWantedVersion(wanted_.empty()
                                ? std::nullopt
                                : std::optional(std::ranges::min(wanted_ | std::views::values)));
}

// It all comes from the donor of chunk 0, since two workers' bytes need not be the same.
void SnapshotExchange::DonateOpaqueState(int owner) {
  const std::string_view bytes = state_->opaque().shared;
  for (size_t at = 0; at < bytes.size(); at += kOpaquePiece) {
    WorkerFrame frame;
    frame.mutable_snapshot()->set_opaque_state(bytes.substr(at, kOpaquePiece));
    frame.mutable_snapshot()->set_opaque_state_offset(static_cast<int64_t>(at));
    send_({Channel::kChunks, owner}, std::move(frame));
  }
}

absl::Status SnapshotExchange::Donate() {
  const Plan& plan = rounds_->plan();
  const int64_t version = rounds_->version();
  for (int chunk = 0; chunk < plan.chunks_size(); ++chunk) {
    const int owner = plan.chunks(chunk).owner();
    if (!wanted_.contains(owner) || wanted_[owner] > version) continue;
    WorkerFrame frame;
    Snapshot& snapshot = *frame.mutable_snapshot();
    snapshot.set_version(version);
    snapshot.set_chunk(chunk);
    *snapshot.mutable_progress() = rounds_->progress();
    RETURN_IF_ERROR(state_->Pack(snapshot));
    if (const Reply* reply = replies_->ReplyFor(chunk);
        reply != nullptr && reply->round() < rounds_->progress().rounds())
      *snapshot.mutable_reply() = *reply;
    if (chunk == 0) {
      DonateOpaqueState(owner);
      snapshot.set_opaque_state_hash(HashOf(state_->opaque().shared));
      if (std::optional<RoundDecision> decision = rounds_->MergedDecision())
        *snapshot.mutable_decision() = *std::move(decision);
    }
    send_({Channel::kChunks, owner}, std::move(frame));
  }
  std::erase_if(wanted_, [&](const auto& want) { return want.second <= version; });
  UpdateWantedVersion();
  return absl::OkStatus();
}

void SnapshotExchange::SendRequest(int owner) {
  WorkerFrame frame;
  frame.mutable_snapshot_request()->set_version(version_);
  send_({Channel::kChunks, owner}, std::move(frame));
}

// Rounds wait for a joiner, so donors are at most a round and an evaluation result apart, and do
// not move on.
absl::StatusOr<bool> SnapshotExchange::Take(int owner, const Snapshot& snapshot) {
  const Plan& plan = rounds_->plan();
  if (rounds_->has_model()) return false;
  if (!snapshot.opaque_state().empty()) {
    if (snapshot.opaque_state_offset() == 0) opaque_.clear();
    opaque_ += snapshot.opaque_state();
    return false;
  }
  if (snapshot.version() > version_) {
    version_ = snapshot.version();
    std::set<int> outdated;
    for (const int chunk : std::exchange(chunks_, {})) outdated.insert(plan.chunks(chunk).owner());
    for (const int other : outdated) SendRequest(other);
    *replies_ = ResendBuffer();
  } else if (snapshot.version() < version_) {
    // Each owner's chunks come in ascending order, so this asks once.
    const auto first = std::ranges::find(plan.chunks(), owner, &Plan::Chunk::owner);
    if (snapshot.chunk() == first - plan.chunks().begin()) SendRequest(owner);
    return false;
  }

  if (snapshot.chunk() == 0) {
    std::string opaque = std::exchange(opaque_, "");
    // This worker missed the start of a snapshot that is meant for another joiner. Its own follows.
    if (HashOf(opaque) != snapshot.opaque_state_hash()) return false;
    state_->opaque() = {.shared = std::move(opaque)};
    decision_ = snapshot.has_decision() ? std::optional(snapshot.decision()) : std::nullopt;
  }
  RETURN_IF_ERROR(state_->Unpack(snapshot));
  if (snapshot.has_reply()) replies_->OnReply(snapshot.reply(), std::nullopt);
  chunks_.insert(snapshot.chunk());
  if (std::ssize(chunks_) < plan.chunks_size()) return false;
  rounds_->Join(snapshot.progress(), std::move(decision_));
  return true;
}

}  // namespace tandem
