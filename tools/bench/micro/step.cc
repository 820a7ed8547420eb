// `tandem bench step`.

#include <algorithm>
#include <iostream>
#include <type_traits>
#include <variant>

#include "absl/strings/str_format.h"
#include "common/base/clock.h"
#include "common/base/process.h"
#include "common/base/status.h"
#include "tools/bench/benchmarks.h"
#include "tools/bench/micro/lone_worker.h"
#include "worker/device/open_device.h"

namespace tandem {
namespace {

// Passes everything on, and notes the products and convolutions, without their biases and
// activations, and attention.
class ProductRecorder final : public Device {
 public:
  explicit ProductRecorder(Device* device) : device_(device) {}

  void Record() { recording_ = true; }
  std::vector<ops::Op> TakeProducts() {
    recording_ = false;
    return std::move(products_);
  }

  std::string Description() const override { return device_->Description(); }
  bool SharesHostMemory() const override { return device_->SharesHostMemory(); }
  Precision SetPrecision(Precision wanted) override { return device_->SetPrecision(wanted); }
  absl::StatusOr<void*> Allocate(Memory memory, size_t bytes) override {
    return device_->Allocate(memory, bytes);
  }
  void Free(Memory memory, void* data) override { device_->Free(memory, data); }
  void Copy(Stream stream, void* to, const void* from, size_t bytes) override {
    device_->Copy(stream, to, from, bytes);
  }
  std::unique_ptr<Event> NewEvent() override { return device_->NewEvent(); }

  absl::Span<char> StagingBuffer() override { return device_->StagingBuffer(); }
  void BeginGraph() override { device_->BeginGraph(); }
  void EndGraph() override { device_->EndGraph(); }

  void RunOn(Stream stream, const ops::Op& op) override {
    if (recording_) std::visit([this](const auto& alternative) { Note(alternative); }, op);
    device_->RunOn(stream, op);
  }

 private:
  template <typename Op>
  void Note(Op op) {
    if constexpr (std::is_same_v<Op, ops::Gemm>) {
      op.addend = {};
      products_.emplace_back(ops::BareProduct(op));
    } else if constexpr (std::is_same_v<Op, ops::Convolve>) {
      op.bias = nullptr;
      op.relu = false;
      products_.emplace_back(op);
    } else if constexpr (ops::UsesLibrary<Op>) {
      products_.emplace_back(op);
    }
  }

  Device* device_;
  bool recording_ = false;
  std::vector<ops::Op> products_;
};

}  // namespace

absl::Status BenchStep(const Flags& flags) {
  ASSIGN_OR_RETURN(const LocalJob local, LocalJob::Load(flags));
  ASSIGN_OR_RETURN(const auto device, OpenDevice(local.cluster.device, local.cluster.threads));
  ProductRecorder recorder(device.get());
  ASSIGN_OR_RETURN(LoneWorker worker, LoneWorker::Create(local, 0, &recorder));
  constexpr int64_t kTotalSteps = 1000;
  recorder.Record();
  RETURN_IF_ERROR(worker.Run(1, kTotalSteps).status());
  const std::vector<ops::Op> products = recorder.TakeProducts();
  ASSIGN_OR_RETURN(const double first, worker.Run(1, kTotalSteps));

  // The two take turns of about 0.2 s, so that both meet the same machine.
  const auto turn = static_cast<int64_t>(std::clamp(0.2 / first, 1.0, 1000.0));
  std::vector<double> steps;
  std::vector<double> bare;
  for (const double end = Now() + 10; steps.size() < 5 || Now() < end;) {
    ASSIGN_OR_RETURN(steps.emplace_back(), worker.Run(turn, kTotalSteps));
    const double start = Now();
    for (int64_t i = 0; i < turn; ++i) {
      for (const ops::Op& product : products) device->Run(product);
    }
    RETURN_IF_ERROR(device->Synchronize());
    bare.push_back(Now() - start);
  }
  const double to_ms = 1e3 / static_cast<double>(turn);
  std::cout << absl::StrFormat("On %s a step takes %.2f ms", device->Description(),
                               Median(steps) * to_ms);
  if (!products.empty()) {
    std::cout << absl::StrFormat(", %.3f times its %d products' %.2f ms",
                                 Median(steps) / Median(bare), products.size(),
                                 Median(bare) * to_ms);
  }
  std::cout << ". The process's peak is " << (PeakMemoryBytes() >> 20) << " MB.\n";
  return absl::OkStatus();
}

}  // namespace tandem
