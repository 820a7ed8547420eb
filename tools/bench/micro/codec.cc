// `tandem bench codec`.

#include <cmath>
#include <iostream>

#include "absl/strings/str_format.h"
#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/codec/device_coder.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"
#include "google/protobuf/text_format.h"
#include "tools/bench/benchmarks.h"
#include "tools/bench/micro/lone_worker.h"
#include "tools/ctl/render.h"
#include "worker/device/open_device.h"

namespace tandem {
namespace {

constexpr const char* kCodecs[] = {"raw {}",
                                   "half {}",
                                   "half { format: BF16 }",
                                   "int8 {}",
                                   "int4 {}",
                                   "signs {}",
                                   "zfp { bits: 16 }",
                                   "zfp { bits: 8 }",
                                   "zfp { bits: 4 }",
                                   "qsgd { bits: 1 }",
                                   "qsgd { bits: 2 }",
                                   "qsgd { bits: 2 clip: 2.5 }",
                                   "qsgd { bits: 3 }",
                                   "qsgd { bits: 4 }",
                                   "qsgd { bits: 8 }",
                                   "casq { bits: 1 }",
                                   "casq { bits: 2 }",
                                   "casq { bits: 2 ids: ENTROPY }",
                                   "casq { bits: 2 buckets: 128 }",
                                   "casq { bits: 2 buckets: 1 pin: false }",
                                   "casq { bits: 3 }",
                                   "casq { bits: 3 buckets: 1 pin: false }",
                                   "casq { bits: 4 }",
                                   "top_k { density: 0.01 }",
                                   "top_k { density: 0.03 }",
                                   "top_k { density: 0.03 casq {} }",
                                   "top_k { density: 0.1 }"};

struct Measurement {
  double encode_seconds = 0;
  double decode_seconds = 0;
  size_t bytes = 0;
  // Of the residual.
  double squares = 0;
};

double SquaresOf(const std::vector<float>& values) {
  double sum = 0;
  for (const double value : values) sum += value * value;
  return sum;
}

// Adds a run of chunks, which is on the device. The times are medians. To encode is also to find
// the residual. On the CPU they include the host's part of a round: entropy coding, and checking.
absl::Status Measure(const Codec& codec, const float* values, int64_t n, Device& device,
                     Measurement& total) {
  Arena arena(&device);
  auto* residual = arena.New<float>(n);
  auto* sum = arena.New<float>(n);
  Mirror<uint8_t> bytes(arena, codec.Bytes(n));
  RETURN_IF_ERROR(arena.status());
  DeviceCoder coder(&device);
  std::vector<double> encodes;
  std::vector<double> decodes;
  absl::Cord payload;
  const bool on_cpu = device.SharesHostMemory();
  for (int run = 0; run < 7; ++run) {
    device.Run(ops::Scale{residual, values, 1, n});
    RETURN_IF_ERROR(device.Synchronize());
    const double start = Now();
    coder.Encode(codec, residual, n, run, bytes.device());
    RETURN_IF_ERROR(device.Synchronize());
    const double encoded = Now();
    if (on_cpu || run == 0) {
      bytes.Download();
      RETURN_IF_ERROR(bytes.Wait());
      payload = codec.ToPayload(
          std::string(reinterpret_cast<const char*>(bytes.host()), bytes.size()), n);
    }
    const double middle = Now();
    if (on_cpu) RETURN_IF_ERROR(codec.FromPayload(payload, n).status());
    coder.DecodeAdd(codec, bytes.device(), n, 1, sum);
    RETURN_IF_ERROR(device.Synchronize());
    decodes.push_back(Now() - middle);
    encodes.push_back((on_cpu ? middle : encoded) - start);
  }
  std::vector<float> left(n);
  RETURN_IF_ERROR(CopyToHost(device, left.data(), residual, left.size() * sizeof(float)));
  total = {total.encode_seconds + Median(encodes), total.decode_seconds + Median(decodes),
           total.bytes + payload.size(), total.squares + SquaresOf(left)};
  return coder.status();
}

}  // namespace

absl::Status BenchCodec(const Flags& flags) {
  ASSIGN_OR_RETURN(const LocalJob local, LocalJob::Load(flags));
  ASSIGN_OR_RETURN(const auto device, OpenDevice(local.cluster.device, std::max(flags.threads, 1)));
  ASSIGN_OR_RETURN(LoneWorker worker, LoneWorker::Create(local, 0, device.get()));
  RETURN_IF_ERROR(worker.Run(100, 1000).status());
  const float* gradient = worker.learner().whole_state().gradient();
  std::vector<float> values(ParameterCount(worker.learner().layout()));
  RETURN_IF_ERROR(CopyToHost(*device, values.data(), gradient, values.size() * sizeof(float)));

  const auto count = static_cast<double>(values.size());
  Rows rows = {{"CODEC", "BITS A VALUE", "ERROR", "ENCODE GB/S", "DECODE GB/S"}};
  for (const char* text : kCodecs) {
    CodecConfig config;
    if (!google::protobuf::TextFormat::ParseFromString(text, &config))
      return absl::InternalError(text);
    // ZFP runs on the host. A GPU takes many chunks at once, as in a round.
    if (config.has_zfp() && !device->SharesHostMemory()) continue;
    const int64_t at_once = device->SharesHostMemory() ? kLargestChunk : 128 * kLargestChunk;
    Measurement total;
    for (int64_t first = 0; first < std::ssize(values); first += at_once) {
      const int64_t n = std::min(at_once, std::ssize(values) - first);
      RETURN_IF_ERROR(Measure(Codec(config), gradient + first, n, *device, total));
    }
    rows.push_back({text, absl::StrFormat("%.3f", 8 * static_cast<double>(total.bytes) / count),
                    absl::StrFormat("%.4f", std::sqrt(total.squares / SquaresOf(values))),
                    absl::StrFormat("%.2f", 4e-9 * count / total.encode_seconds),
                    absl::StrFormat("%.2f", 4e-9 * count / total.decode_seconds)});
  }
  std::cout << FormatTable(rows) << "\nThe gradient of step 100, " << values.size()
            << " values, on " << device->Description()
            << ". The error is the residual's length over the gradient's.\n";
  return absl::OkStatus();
}

}  // namespace tandem
