#include "common/codec/codec.h"

#include <algorithm>
#include <cmath>

#include "common/base/status.h"
#include "kernels/cpu/vector_kernels.h"

namespace tandem {
namespace {

// A few per cent of a small model would save no packet, and would take many rounds to carry it
// once.
Codec WithDefault(const Job& job, CodecConfig config, int64_t parameters) {
  constexpr double kFewestValues = 4096;
  if (config.kind_case() == CodecConfig::KIND_NOT_SET && !job.sync().has_bsp()) {
    CodecConfig::TopK& top_k = *config.mutable_top_k();
    top_k.set_density(
        std::clamp(kFewestValues / static_cast<double>(parameters), top_k.density(), 1.0));
    if (top_k.density() == 1) top_k.set_bits(8);
  }
  return Codec(config);
}

}  // namespace

Codec Codec::ForPush(const Job& job, int64_t parameters) {
  return WithDefault(job, job.push(), parameters);
}
Codec Codec::ForPull(const Job& job, int64_t parameters) {
  return WithDefault(job, job.pull(), parameters);
}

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
