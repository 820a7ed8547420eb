// A job's choice of codec, on host memory. A DeviceCoder runs it on any device.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/types/span.h"
#include "common/codec/zfp.h"
#include "kernels/ops/codec.h"
#include "proto/job.pb.h"
#include "proto/plan.pb.h"

namespace tandem {

class Codec {
 public:
  // What workers send in, and what owners answer in.
  static Codec ForPush(const Job& job, const Layout& layout);
  static Codec ForPull(const Job& job, const Layout& layout);
  static Codec Raw() { return Codec(CodecConfig()); }
  explicit Codec(const CodecConfig& config);

  bool lossless() const { return format_.kind == ops::Format::kRaw && !zfp_.has_value(); }

  // Whether the job has left its density open, for each frame to name.
  bool adjustable() const { return adjustable_; }
  // The share of the values that it sends.
  double density() const { return format_.k > 0 ? static_cast<double>(format_.k) / kMostKept : 1; }
  // Whether it sends only some values, or would at a lower density.
  bool sparse() const { return has_phases() || adjustable_ || density() < 1; }
  // Whether the values that it sends follow from the round, and not from their sizes.
  bool has_phases() const { return format_.kind == ops::Format::kSigns; }
  // For a sparse codec: about how much of a residual's sum of squares one round carries.
  double CarriedShare() const;
  // This one, set to encode the `round`th round of a chunk.
  Codec InRound(int64_t round) const;
  // This one, unless the values must travel whole, as statistics do.
  Codec For(bool whole) const { return whole ? Raw() : *this; }
  // An adjustable codec at the density that goes with pushes of `kept` values in a block. With 0,
  // and for any other codec, it is this one. With kClosing it is int8, or this one if that is
  // finer.
  Codec Keeping(int kept) const;
  // The most bytes for any value of `kept`.
  int64_t MostBytes(int64_t n) const {
    return std::max(Keeping(kMostKept).Bytes(n), Keeping(kClosing).Bytes(n));
  }
  static constexpr int kMostKept = ops::TopKFormat::kBlock;
  // Marks the frames of a closing round, which deliver the residuals after a job's last step.
  static constexpr int kClosing = -1;
  // `density`, or more for a small model.
  static double DensityFor(int64_t parameters, double density);

  int64_t Bytes(int64_t n) const {
    return zfp_.has_value() ? zfp_->Bytes(n) : EncodedBytes(format_, n);
  }

  // Error feedback is built in: this leaves in `values` what `bytes` fail to carry. With no
  // `residual` it may leave anything there.
  void Encode(float* values, int64_t n, uint64_t seed, uint8_t* bytes, bool residual = true) const;
  void DecodeAdd(const uint8_t* bytes, int64_t n, float scale, float* out) const;

  // Encode, and then ToPayload.
  absl::Cord Pack(absl::Span<float> values, uint64_t seed, bool residual = true) const;
  // From encoded bytes to what is sent: the same, unless they are entropy-coded.
  absl::Cord ToPayload(std::string bytes, int64_t n) const;
  // And back. A peer's payload must pass this before any device decodes it.
  absl::StatusOr<absl::Cord> FromPayload(absl::Cord payload, int64_t n) const;
  // DecodeAdd of a result of FromPayload. Raw values are read in the buffers that they came in.
  void DecodeAdd(absl::Cord& bytes, int64_t n, float scale, float* out) const;
  // Of the values in a result of FromPayload. Not for ZFP.
  double SumOfSquares(absl::Cord& bytes, int64_t n) const;

 private:
  friend class DeviceCoder;

  // `opposite` is the job's setting for the other direction.
  static Codec WithDefault(const Job& job, const Layout& layout, CodecConfig config,
                           const CodecConfig& opposite, double top_k_factor);
  bool IsValid(absl::Cord& bytes, int64_t n) const;

  ops::Format format_;
  std::optional<ZfpFormat> zfp_;
  bool entropy_coded_ = false;
  bool adjustable_ = false;
  // Of an adjustable top-k codec: its own values for each that a push keeps.
  double top_k_factor_ = 1;
};

inline void CopyBytes(const absl::Cord& bytes, uint8_t* to) {
  for (const std::string_view piece : bytes.Chunks()) {
    std::memcpy(to, piece.data(), piece.size());
    to += piece.size();
  }
}

// A result of FromPayload, in one piece.
inline const uint8_t* BytesOf(absl::Cord& bytes) {
  return reinterpret_cast<const uint8_t*>(bytes.Flatten().data());
}

// Whether the job's codecs hold anything back. That is the same for any model.
inline bool HasResiduals(const Job& job) {
  return !Codec::ForPush(job, {}).lossless() || !Codec::ForPull(job, {}).lossless();
}

}  // namespace tandem
