#include "common/codec/codec.h"

#include <algorithm>
#include <cmath>

#include "common/base/status.h"
#include "kernels/cpu/vector_kernels.h"

namespace tandem {
namespace {

Codec WithDefault(const Job& job, CodecConfig config) {
  if (config.kind_case() == CodecConfig::KIND_NOT_SET && !job.sync().has_bsp()) {
    config.mutable_top_k();
  }
  return Codec(config);
}

}  // namespace

Codec Codec::ForPush(const Job& job) { return WithDefault(job, job.push()); }
Codec Codec::ForPull(const Job& job) { return WithDefault(job, job.pull()); }

Codec::Codec(const CodecConfig& config) {
  if (config.has_half()) {
    format_.kind =
        config.half().format() == CodecConfig::Half::BF16 ? ops::Format::kBf16 : ops::Format::kFp16;
  } else if (config.has_qsgd()) {
    format_ = {ops::Format::kQsgd, config.qsgd().bits()};
  } else if (config.has_top_k()) {
    const auto k =
        static_cast<int>(std::lround(config.top_k().density() * ops::TopKFormat::kBlock));
    format_ = {ops::Format::kTopK, config.top_k().bits(), std::max(k, 1)};
  }
}

absl::Status Codec::Validate(absl::Span<const uint8_t> bytes, int64_t n) const {
  if (std::ssize(bytes) != Bytes(n)) {
    return Invalid("the payload has ", bytes.size(), " bytes where ", Bytes(n), " belong");
  }
  if (!cpu::IsValidEncoding(format_, bytes.data(), n)) {
    return Invalid("the payload holds a NaN, an infinity or an index out of place");
  }
  return absl::OkStatus();
}

}  // namespace tandem
