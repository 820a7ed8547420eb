// What a worker must be able to send again when a stream breaks or a chunk gets a new owner: its
// pushes until they are answered, and the last replies until all workers are known to have them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "proto/data.pb.h"
#include "proto/plan.pb.h"

namespace tandem {

class ResendBuffer {
 public:
  void OnPushed(const Push& push) { pushes_[push.chunk()] = push; }
  // `since` is the chunk's when its owner sent the reply, and absent if it came in a snapshot.
  void OnReply(const Reply& reply, std::optional<uint64_t> since) {
    // Any reply shows that everyone has pushed that round, and so has merged the one before.
    if (!replies_.empty() && replies_.begin()->second.reply.round() != reply.round())
      replies_.clear();
    replies_[reply.chunk()] = {reply, since};
    pushes_.erase(reply.chunk());
  }

  bool Awaits(int chunk) const { return pushes_.contains(chunk); }
  std::optional<int> FirstAwaited() const {
    return pushes_.empty() ? std::nullopt : std::optional(pushes_.begin()->first);
  }
  // Null if it has none.
  const Reply* ReplyFor(int chunk) const {
    const auto found = replies_.find(chunk);
    return found == replies_.end() ? nullptr : &found->second.reply;
  }

  // For a new stream to that owner. Replies come first, so that it knows which round is open.
  std::vector<WorkerFrame> FramesFor(const Plan& plan, int owner) const {
    std::vector<WorkerFrame> frames;
    for (const auto& [chunk, kept] : replies_) {
      if (plan.chunks(chunk).owner() == owner && kept.since != plan.chunks(chunk).since()) {
        *frames.emplace_back().mutable_reply() = kept.reply;
      }
    }
    for (const auto& [chunk, push] : pushes_) {
      if (plan.chunks(chunk).owner() == owner) *frames.emplace_back().mutable_push() = push;
    }
    return frames;
  }

 private:
  struct Kept {
    Reply reply;
    std::optional<uint64_t> since;
  };

  // By chunk. The replies are all of one round.
  std::map<int, Push> pushes_;
  std::map<int, Kept> replies_;
};

}  // namespace tandem
