#include "common/codec/codec.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/base/status.h"
#include "common/codec/entropy.h"
#include "kernels/cpu/vector_kernels.h"

namespace tandem {
namespace {

ops::Format CasqWith(ops::Format::Kind kind, const CodecConfig::Casq& casq) {
  return {.kind = kind, .bits = casq.bits(), .buckets = casq.buckets(), .pin = casq.pin()};
}

// Calls visit(bytes, first, n) for each run of whole floats. One may lie across several buffers.
template <typename Visit>
void ForEachRun(const absl::Cord& floats, Visit visit) {
  int64_t first = 0;
  for (auto at = floats.char_begin(); at != floats.char_end();) {
    const std::string_view buffer = absl::Cord::ChunkRemaining(at);
    const size_t n = buffer.size() / sizeof(float);
    if (n > 0) {
      visit(reinterpret_cast<const uint8_t*>(buffer.data()), first, static_cast<int64_t>(n));
      absl::Cord::Advance(&at, n * sizeof(float));
      first += static_cast<int64_t>(n);
    } else {
      absl::Cord split = absl::Cord::AdvanceAndRead(&at, sizeof(float));
      visit(BytesOf(split), first++, 1);
    }
  }
}

}  // namespace

double Codec::DensityFor(int64_t parameters, double density) {
  // Fewer values in a round would save no packet, and a small model would take many rounds to
  // cross.
  constexpr double kFewestValues = 4096;
  return std::clamp(kFewestValues / static_cast<double>(parameters), density, 1.0);
}

Codec Codec::WithDefault(const Job& job, CodecConfig config, int64_t parameters) {
  const SyncConfig& sync = job.sync();
  if (config.kind_case() != CodecConfig::KIND_NOT_SET || sync.has_bsp()) return Codec(config);
  CodecConfig::TopK& top_k = *config.mutable_top_k();
  top_k.set_density(DensityFor(parameters, top_k.density()));
  if (top_k.density() == 1) top_k.set_bits(8);
  Codec codec(config);
  codec.adjustable_ = top_k.density() < 1 && !sync.has_local_sgd() &&
                      !sync.losp().has_merge_after() && !sync.osp().has_merge_after();
  return codec;
}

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
    format_ = {.kind = ops::Format::kQsgd,
               .bits = config.qsgd().bits(),
               .clip = static_cast<float>(config.qsgd().clip())};
  } else if (config.has_int8() || config.has_int4()) {
    format_.kind = config.has_int8() ? ops::Format::kInt8 : ops::Format::kInt4;
  } else if (config.has_zfp()) {
    zfp_ = {config.zfp().bits()};
  } else if (config.has_casq()) {
    format_ = CasqWith(ops::Format::kCasq, config.casq());
    entropy_coded_ = config.casq().ids() == CodecConfig::Casq::ENTROPY;
  } else if (config.has_top_k()) {
    const CodecConfig::TopK& top_k = config.top_k();
    format_ = top_k.has_casq() ? CasqWith(ops::Format::kTopKCasq, top_k.casq())
                               : ops::Format{ops::Format::kTopK, top_k.bits()};
    format_.k = std::max(static_cast<int>(std::lround(top_k.density() * kMostKept)), 1);
  }
}

Codec Codec::Keeping(int kept) const {
  Codec codec = *this;
  if (kept == kClosing) {
    Codec int8 = Raw();
    int8.format_.kind = ops::Format::kInt8;
    return density() == 1 && Bytes(kMostKept) > int8.Bytes(kMostKept) ? codec : int8;
  }
  if (adjustable_ && kept != 0) codec.format_.k = std::clamp(kept, 1, kMostKept);
  return codec;
}

void Codec::Encode(float* values, int64_t n, uint64_t seed, uint8_t* bytes, bool residual) const {
  if (zfp_.has_value()) return zfp_->Encode(values, n, bytes, residual);
  cpu::RunVectorized(ops::Encode{format_, values, n, seed, bytes});
}

void Codec::DecodeAdd(const uint8_t* bytes, int64_t n, float scale, float* out) const {
  if (zfp_.has_value()) return zfp_->DecodeAdd(bytes, n, scale, out);
  cpu::RunVectorized(ops::DecodeAdd{format_, bytes, n, scale, out});
}

void Codec::DecodeAdd(absl::Cord& bytes, int64_t n, float scale, float* out) const {
  if (!lossless()) return DecodeAdd(BytesOf(bytes), n, scale, out);
  ForEachRun(bytes, [&](const uint8_t* run, int64_t first, int64_t count) {
    DecodeAdd(run, count, scale, out + first);
  });
}

bool Codec::IsValid(absl::Cord& bytes, int64_t n) const {
  if (zfp_.has_value()) return zfp_->Valid(BytesOf(bytes), n);
  if (!lossless()) return cpu::IsValidEncoding(format_, BytesOf(bytes), n);
  bool valid = true;
  ForEachRun(bytes, [&](const uint8_t* run, int64_t /*first*/, int64_t count) {
    valid = valid && cpu::IsValidEncoding(format_, run, count);
  });
  return valid;
}

absl::Cord Codec::Pack(absl::Span<float> values, uint64_t seed, bool residual) const {
  const int64_t n = std::ssize(values);
  std::string bytes(Bytes(n), '\0');
  Encode(values.data(), n, seed, reinterpret_cast<uint8_t*>(bytes.data()), residual);
  return ToPayload(std::move(bytes), n);
}

absl::Cord Codec::ToPayload(std::string bytes, int64_t n) const {
  return absl::Cord(entropy_coded_ ? Deflate(format_.Casq(), bytes, n) : std::move(bytes));
}

absl::StatusOr<absl::Cord> Codec::FromPayload(absl::Cord payload, int64_t n) const {
  if (entropy_coded_ && n > 0) {
    ASSIGN_OR_RETURN(std::string bytes, Inflate(format_.Casq(), payload.Flatten(), n, Bytes(n)));
    payload = std::move(bytes);
  }
  if (std::cmp_not_equal(payload.size(), Bytes(n))) {
    return Invalid("the payload has ", payload.size(), " bytes where ", Bytes(n), " belong");
  }
  if (!IsValid(payload, n)) {
    return Invalid(
        "the payload holds a NaN, an infinity, or an index or a table's size out of place");
  }
  return payload;
}

}  // namespace tandem
