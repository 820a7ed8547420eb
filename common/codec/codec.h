// A job's choice of codec. The arithmetic is in kernels/ops, and runs on any device.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "kernels/ops/codec.h"
#include "proto/job.pb.h"

namespace tandem {

class Codec {
 public:
  // What workers send in, and what owners answer in.
  static Codec ForPush(const Job& job, int64_t parameters);
  static Codec ForPull(const Job& job, int64_t parameters);
  static Codec Raw() { return Codec(CodecConfig()); }
  explicit Codec(const CodecConfig& config);

  bool lossless() const { return format_.kind == ops::Format::kRaw; }
  int64_t Bytes(int64_t n) const { return EncodedBytes(format_, n); }

  // Error feedback is built in: the op leaves in `values` what `bytes` fail to carry.
  ops::Encode Encode(float* values, int64_t n, uint64_t seed, uint8_t* bytes) const {
    return {format_, values, n, seed, bytes};
  }
  ops::DecodeAdd DecodeAdd(const uint8_t* bytes, int64_t n, float scale, float* out) const {
    return {format_, bytes, n, scale, out};
  }

  // Bytes from a peer must pass this, in host memory, before any device decodes them.
  absl::Status Validate(absl::Span<const uint8_t> bytes, int64_t n) const;

 private:
  ops::Format format_;
};

}  // namespace tandem
