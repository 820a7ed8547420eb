#include "server/coordinator/cluster/budget.h"

#include <algorithm>

#include "common/base/status.h"

namespace tandem {
namespace {

constexpr int64_t kMebibyte = 1 << 20;
// A stream's window, and what a shard takes from a worker that is ahead of the others.
constexpr int64_t kStreamBytes = 6 * kMebibyte;

int64_t Products(const google::protobuf::RepeatedField<int32_t>& widths) {
  int64_t count = 0;
  for (int i = 1; i < widths.size(); ++i) count += int64_t{widths[i - 1]} * widths[i];
  return count;
}

}  // namespace

int64_t LeastParameters(const ModelConfig& model) {
  if (model.has_gpt()) {
    const ModelConfig::Gpt& gpt = model.gpt();
    return (int64_t{12} * gpt.layers() * gpt.width() + gpt.context() + gpt.vocabulary()) *
           gpt.width();
  }
  // The convolutions of its eight blocks.
  if (model.has_resnet18())
    return int64_t{2724} * model.resnet18().width() * model.resnet18().width();
  return Products(model.mlp().hidden()) + Products(model.deepfm().hidden()) +
         9 * Products(model.cnn().channels());
}

int64_t ShardBytes(const Job& job, int64_t parameters, int shards) {
  // The summed updates, the model, a round's replies, and any outer momentum.
  const int64_t copies = job.sync().outer().momentum() > 0 ? 4 : 3;
  return 4 * copies * parameters / std::max(shards, 1) + kStreamBytes * job.workers() +
         kMebibyte * job.table().memory_mb();
}

void SortByRoom(Entries& shards, const std::map<std::string, int64_t>& reserved) {
  std::ranges::stable_sort(shards, std::greater(), [&](const MemberRegistry::Entry* shard) {
    const int64_t limit = shard->member.memory_limit_bytes();
    const auto used = reserved.find(shard->member.name());
    return limit <= 0 ? INT64_MAX : limit - (used == reserved.end() ? 0 : used->second);
  });
}

absl::Status CheckRoom(const Job& job, int64_t parameters, const Entries& shards,
                       const std::map<std::string, int64_t>& reserved) {
  const int64_t needed = ShardBytes(job, parameters, static_cast<int>(shards.size()));
  absl::Status status;
  for (const MemberRegistry::Entry* shard : shards) {
    const int64_t limit = shard->member.memory_limit_bytes();
    const std::string& name = shard->member.name();
    if (limit <= 0) continue;
    if (needed > limit) {
      return Invalid("the job needs at least ", needed / kMebibyte, " MiB on shard ", name,
                     ", whose memory_mb is ", limit / kMebibyte,
                     "; use a smaller model or more shards");
    }
    if (const auto used = reserved.find(name);
        used != reserved.end() && used->second + needed > limit) {
      status.Update(absl::ResourceExhaustedError(
          absl::StrCat("memory: it needs ", needed / kMebibyte, " MiB on shard ", name, ", and ",
                       std::max<int64_t>(limit - used->second, 0) / kMebibyte, " are free")));
    }
  }
  return status;
}

}  // namespace tandem
