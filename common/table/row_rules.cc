#include "common/table/row_rules.h"

#include <algorithm>
#include <string>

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
      staleness(Staleness(job)),
      push(OrHalf(job, job.table().push(), CodecConfig::Half::BF16), width),
      pull(OrHalf(job, job.table().pull(), CodecConfig::Half::FP16), width),
      most_rows(kLargestFrame / (4 * width + 8)),
      most_hot(std::min(ops::DivideUp(job.plan().libra().hot_keys(), plan.owners_size()),
                        most_rows / 4)) {}

}  // namespace tandem
