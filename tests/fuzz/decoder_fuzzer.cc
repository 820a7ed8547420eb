// A libFuzzer target for the decoder that the macro DECODER names; tools/fuzz builds one for each.
// An input is four bytes of settings, two of length, and the payload. Whatever passes the check
// must decode within its buffer, to finite values.

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <string_view>
#include <vector>

#include "common/codec/entropy.h"
#include "kernels/ops/codec.h"

#ifndef DECODER
#define DECODER "top_k"
#endif

namespace tandem {
namespace {

constexpr std::string_view kDecoder = DECODER;

ops::Format FormatFrom(const uint8_t* settings) {
  const int k = 1 + ops::Load<uint16_t>(settings + 2) % ops::TopKFormat::kBlock;
  if (kDecoder == "floats") return {static_cast<ops::Format::Kind>(settings[0] % 3)};
  if (kDecoder == "ints") return {settings[0] % 2 == 0 ? ops::Format::kInt8 : ops::Format::kInt4};
  if (kDecoder == "signs") return {.kind = ops::Format::kSigns, .k = 4096 >> settings[0] % 7};
  if (kDecoder == "qsgd") return {ops::Format::kQsgd, 1 + settings[0] % 8};
  if (kDecoder == "top_k")
    return {ops::Format::kTopK, settings[0] % 9 == 0 ? 32 : settings[0] % 9, k};
  return {.kind = kDecoder == "top_k_casq" ? ops::Format::kTopKCasq : ops::Format::kCasq,
          .bits = 1 + settings[0] % 4,
          .k = k,
          .buckets = 1 + 2 * settings[1]};
}

void Decode(const uint8_t* data, size_t size) {
  const ops::Format format = FormatFrom(data);
  const int n = 1 + ops::Load<uint16_t>(data + 4) % 9000;
  const int64_t expected = EncodedBytes(format, n);
  std::string_view payload(reinterpret_cast<const char*>(data + 6), size - 6);
  absl::StatusOr<std::string> inflated;
  if (kDecoder == "entropy") {
    inflated = Inflate(format.Casq(), payload, n, expected);
    if (!inflated.ok()) return;
    payload = *inflated;
  }
  // The codec refuses any other size first. Fitting the input to it keeps the fuzzer past that
  // point.
  std::vector<uint8_t> bytes(expected);
  std::copy_n(payload.begin(), std::min(payload.size(), bytes.size()), bytes.begin());
  std::vector<float> out(n);
  ops::Specialize(ops::DecodeAdd{format, bytes.data(), n, 1, out.data()}, [&](const auto& op) {
    for (int64_t index = 0; index < Items(op); ++index) {
      const ops::Block block = BlockAt(op.format, n, index);
      if (!op.format.Valid(&bytes[block.byte_offset], block.size)) return;
      Apply(op, index);
    }
  });
  if (!ops::IsFinite(ops::LargestMagnitude(out.data(), n))) std::abort();
}

}  // namespace
}  // namespace tandem

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size >= 6) tandem::Decode(data, size);
  return 0;
}
