// What a worker must be able to send again when a stream breaks or a chunk gets a new owner: its
// pushes until they are counted, and the replies from its last merged round on.
#pragma once

#include <algorithm>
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
  // Null unless that chunk's push is still to be counted.
  const Push* PushFor(int chunk) const {
    const auto found = pushes_.find(chunk);
    return found == pushes_.end() ? nullptr : &found->second;
  }
  void OnCounted(int chunk, int64_t round) {
    pushes_.erase(chunk);
    last_counted_in_ = std::max(last_counted_in_, round);
  }
  // Whether all its pushes are counted in that round or in earlier ones.
  bool IsCountedBy(int64_t round) const { return pushes_.empty() && last_counted_in_ <= round; }
  // An empty push needs no counting.
  void OnAnswered(int chunk) { pushes_.erase(chunk); }

  // `since` is the chunk's when its owner sent the reply, and absent if it came in a snapshot.
  void OnReply(const Reply& reply, std::optional<uint64_t> since) {
    replies_[{reply.round(), reply.chunk()}] = {reply, since};
  }
  // Null if it has none.
  const Reply* ReplyFor(int64_t round, int chunk) const {
    const auto found = replies_.find({round, chunk});
    return found == replies_.end() ? nullptr : &found->second.reply;
  }
  void ForgetRepliesBefore(int64_t round) {
    replies_.erase(replies_.begin(), replies_.lower_bound({round, 0}));
  }

  // For a new stream to that owner: the replies that came from an earlier one, and the pushes.
  std::vector<Reply> RepliesFor(const Plan& plan, int owner) const {
    std::vector<Reply> replies;
    for (const auto& [key, kept] : replies_) {
      const Plan::Chunk& chunk = plan.chunks(key.second);
      if (chunk.owner() == owner && kept.since != chunk.since()) replies.push_back(kept.reply);
    }
    return replies;
  }
  std::vector<Push> PushesFor(const Plan& plan, int owner) const {
    std::vector<Push> pushes;
    for (const auto& [chunk, push] : pushes_) {
      if (plan.chunks(chunk).owner() == owner) pushes.push_back(push);
    }
    return pushes;
  }

 private:
  struct Kept {
    Reply reply;
    std::optional<uint64_t> since;
  };

  // By chunk.
  std::map<int, Push> pushes_;
  int64_t last_counted_in_ = -1;
  // By round and chunk.
  std::map<std::pair<int64_t, int>, Kept> replies_;
};

}  // namespace tandem
