#include "common/codec/codec.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <numbers>
#include <numeric>
#include <utility>

#include "common/base/status.h"
#include "common/codec/entropy.h"
#include "common/layout/layout.h"
#include "kernels/cpu/vector_kernels.h"

namespace tandem {
namespace {

// A worker sees what its own push holds back, but none sees what a reply does. So a reply is worth
// more values.
constexpr double kReplyFactor = 1.6;

// Muon's steps are of nearly one size in all of a matrix, so that the largest are not worth their
// indices. AdamW's and SGD's differ widely. A user's program names Muon only if most parameters
// take its steps.
bool IsMostlyMuon(const Job& job, const Layout& layout) {
  int64_t hidden = 0;
  for (const Layout::Tensor& tensor : layout.tensors()) {
    if (tensor.hidden()) hidden += TensorSize(tensor);
  }
  return job.optimizer().has_muon() &&
         (job.model().has_guest() || 2 * hidden >= ParameterCount(layout));
}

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

// Each is for one block of n values.
double SquaresIn(const ops::TopKFormat& format, const uint8_t* in, int n) {
  const auto levels = ops::Load<ops::TopKFormat::Levels>(in);
  double sum = 0;
  format.ForEachEntry(in + ops::TopKFormat::kHeader, n, [&](int, int, uint32_t code) {
    const double value = format.Restore(levels, code);
    sum += value * value;
  });
  return sum;
}

double SquaresIn(const ops::SignFormat& format, const uint8_t* in, int n) {
  const double magnitude = ops::Load<float>(in);
  return magnitude * magnitude * n / format.stride;
}

template <typename Format>
double SquaresIn(const Format& format, const uint8_t* in, int n) {
  std::array<float, Format::kBlock> values{};
  format.DecodeAdd(in, n, 1, values.data());
  return std::transform_reduce(values.begin(), values.end(), 0.0, std::plus(),
                               [](double value) { return value * value; });
}

}  // namespace

double Codec::DensityFor(int64_t parameters, double density) {
  // Fewer values in a round would save no packet, and a small model would take many rounds to
  // cross.
  constexpr double kFewestValues = 4096;
  return std::clamp(kFewestValues / static_cast<double>(parameters), density, 1.0);
}

Codec Codec::WithDefault(const Job& job, const Layout& layout, CodecConfig config,
                         const CodecConfig& opposite, double top_k_factor) {
  const SyncConfig& sync = job.sync();
  if (config.kind_case() != CodecConfig::KIND_NOT_SET || sync.has_bsp()) return Codec(config);
  const double density = DensityFor(ParameterCount(layout), config.top_k().density());
  if (density == 1) {
    config.mutable_top_k()->set_density(1);
    config.mutable_top_k()->set_bits(8);
    return Codec(config);
  }
  if (opposite.has_signs() || (!opposite.has_top_k() && IsMostlyMuon(job, layout))) {
    *config.mutable_signs() = opposite.signs();
  } else {
    config.mutable_top_k()->set_density(std::min(top_k_factor * density, 1.0));
  }
  Codec codec(config);
  codec.top_k_factor_ = top_k_factor;
  codec.adjustable_ =
      !sync.has_local_sgd() && !sync.losp().has_merge_after() && !sync.osp().has_merge_after();
  return codec;
}

Codec Codec::ForPush(const Job& job, const Layout& layout) {
  return WithDefault(job, layout, job.push(), job.pull(), 1);
}
Codec Codec::ForPull(const Job& job, const Layout& layout) {
  return WithDefault(job, layout, job.pull(), job.push(), kReplyFactor);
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
  } else if (config.has_signs()) {
    format_ = {.kind = ops::Format::kSigns, .k = kMostKept / config.signs().stride()};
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
  if (!adjustable_ || kept == 0) return codec;
  if (has_phases()) {
    constexpr int kFewest = kMostKept / ops::SignFormat::kMostStride;
    codec.format_.k =
        static_cast<int>(std::bit_floor<unsigned>(std::clamp(kept, kFewest, kMostKept)));
  } else {
    codec.format_.k = static_cast<int>(std::clamp<double>(top_k_factor_ * kept, 1, kMostKept));
  }
  return codec;
}

// A phase is repeated now and then. A late worker that pushes in every second or fourth round would
// otherwise never send the values of the other phases.
Codec Codec::InRound(int64_t round) const {
  constexpr int kRoundsPerRepeat = 61;
  Codec codec = *this;
  codec.format_.phase =
      static_cast<int>((round - round / kRoundsPerRepeat) % ops::SignFormat::kMostStride);
  return codec;
}

// Both hold for normal values. Top-k's is a fit, for a residual that it has already taken the
// largest values from in earlier rounds.
double Codec::CarriedShare() const {
  return has_phases() ? 2 / std::numbers::pi * density() : 1 - std::exp(-6 * density());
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

double Codec::SumOfSquares(absl::Cord& bytes, int64_t n) const {
  const uint8_t* in = BytesOf(bytes);
  return ops::VisitFormat(format_, [&]<typename Format>(const Format& format) {
    double sum = 0;
    for (int64_t index = 0; index * Format::kBlock < n; ++index) {
      const ops::Block block = BlockAt(format, n, index);
      sum += SquaresIn(format, in + block.byte_offset, block.size);
    }
    return sum;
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
