#include "worker/device/prepare_device.h"

#include "common/base/status.h"
#include "common/layout/layout.h"
#include "kernels/conformance/checks.h"
#include "kernels/dry_device.h"
#include "spdlog/spdlog.h"
#include "worker/models/zoo.h"

namespace tandem {
namespace {

absl::StatusOr<conformance::Suites> SuitesOf(const ModelConfig& config, DataShape shape) {
  conformance::Suites suites = {conformance::Suite::kLayers};
  DryDevice device([&](const ops::Op& op) { suites.insert(conformance::SuiteOf(op)); });
  Arena arena(&device);
  ASSIGN_OR_RETURN(const std::unique_ptr<Model> model, NewModel(config, shape, {arena, 1}));
  FlatView view(model->layout(), arena.New<float>(ValueCount(model->layout())));
  Pass pass{device, view};
  model->Forward(pass, {.rows = 1, .offsets = shape.sparse() ? arena.New<int32_t>(2) : nullptr},
                 [](const Outputs&) {});
  return suites;
}

}  // namespace

absl::StatusOr<ops::DType> PrepareDevice(Device& device, const ModelConfig& config, DataShape shape,
                                         Job::Precision precision) {
  ASSIGN_OR_RETURN(const conformance::Suites suites, SuitesOf(config, shape));
  if (!device.SharesHostMemory())
    RETURN_IF_ERROR(conformance::SelfCheck(device, Precision::kFp32, suites));
  if (precision != Job::FP32) {
    absl::Status status = conformance::SelfCheck(
        device, precision == Job::BF16 ? Precision::kBf16 : Precision::kTf32, suites);
    if (status.ok()) return precision == Job::BF16 ? ops::DType::kBf16 : ops::DType::kFp32;
    // A missing library or too little memory is for the user to mend.
    if (absl::IsUnavailable(status) || absl::IsResourceExhausted(status)) return status;
    spdlog::warn("computing in fp32, since {}", status.message());
  }
  device.SetPrecision(Precision::kFp32);
  return ops::DType::kFp32;
}

}  // namespace tandem
