#include "common/table/row_rules.h"

#include <algorithm>
#include <map>

#include "common/placement/plan.h"

namespace tandem {
namespace {

// Below gRPC's limit, for rows as fp32 with their keys.
constexpr int kLargestFrame = 15 << 20;

CodecConfig OrHalf(const Job& job, CodecConfig config, CodecConfig::Half::Format format) {
  if (config.kind_case() == CodecConfig::KIND_NOT_SET && !job.sync().has_bsp())
    config.mutable_half()->set_format(format);
  return config;
}

}  // namespace

std::vector<int> PrimaryOwners(const Plan& plan) {
  std::map<uint64_t, int> owners;
  for (int owner = 0; owner < plan.owners_size(); ++owner)
    owners[plan.owners(owner).ticket()] = owner;
  std::vector<int> primaries;
  for (const Plan::Range& range : plan.ranges()) primaries.push_back(owners[range.primary()]);
  return primaries;
}

absl::Cord RowCodec::Encode(absl::Span<float> values, uint64_t seed) const {
  return codec_.Pack(values, seed);
}

void RowCodec::Decode(absl::Cord payload, int64_t rows, std::vector<float>& values,
                      float scale) const {
  values.assign(rows * width_, 0);
  codec_.DecodeAdd(payload, std::ssize(values), scale, values.data());
}

// A hot row's gradient is a thousand times a cold one's, and Adagrad needs both to as many digits.
// So gradients get bf16's range, and rows get fp16's digits.
RowRules::RowRules(const Job& job, const Plan& plan)
    : width(plan.layout().table().width()),
      ranges(plan.ranges_size()),
      staleness(Staleness(job)),
      push(OrHalf(job, job.table().push(), CodecConfig::Half::BF16), width),
      pull(OrHalf(job, job.table().pull(), CodecConfig::Half::FP16), width),
      most_rows(kLargestFrame / (4 * width + 8)),
      most_hot(std::min(ops::DivideUp(job.plan().libra().hot_keys(), plan.owners_size()),
                        most_rows / 4)) {}

std::vector<RowList> RowRules::SplitRelayed(absl::Span<const uint64_t> keys, absl::Cord gradients,
                                            uint64_t seed) const {
  std::vector<float> values;
  push.Decode(std::move(gradients), std::ssize(keys), values);
  std::map<int, std::pair<RowList, std::vector<float>>> by_range;
  const float* row = values.data();
  for (const uint64_t key : keys) {
    auto& [list, rows] = by_range[RangeOfKey(key, ranges)];
    list.add_keys(key);
    rows.insert(rows.end(), row, row + width);
    row += width;
  }
  std::vector<RowList> lists;
  for (auto& [range, part] : by_range) {
    RowList& list = lists.emplace_back(std::move(part.first));
    list.set_range(range);
    list.set_relayed(true);
    list.set_values(push.Encode(absl::MakeSpan(part.second), ops::SubSeed(seed, range)));
  }
  return lists;
}

}  // namespace tandem
