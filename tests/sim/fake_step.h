// What the simulated workers' TrainSteps share: flat buffers on the CPU, and no data.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/base/status.h"
#include "common/layout/layout.h"
#include "worker/sync/dense/dense_sync.h"
#include "worker/train/train_step.h"

namespace tandem {

class FakeStep : public TrainStep {
 public:
  FakeStep(Device* device, int64_t size)
      : arena_(device),
        weights_(arena_.New<float>(size), size),
        gradient_(arena_.New<float>(size), size) {}

  absl::Span<float> weights() const { return weights_; }
  absl::Span<float> gradient() const { return gradient_; }

  Device& device() const final { return arena_.device(); }
  void Deal(Turn /*turn*/, int64_t /*job_examples*/) final {}
  double ShareOfPeakRate(double /*job_step*/, int64_t /*total_steps*/) const override { return 1; }
  absl::StatusOr<std::optional<double>> TakeLoss() final { return std::nullopt; }
  bool MayCopyModel(uint64_t /*request*/) final { return true; }
  void AddTo(WorkerStatus& /*status*/) const final {}
  void AddTo(Manifest::Worker& /*saved*/) const final {}

 protected:
  // Adds a DenseSync of the buffers, which start from the job's seed.
  absl::StatusOr<DenseSync*> AddDenseSync(Syncs& syncs, const SyncContext& context) {
    const RoundClient& rounds = *context.rounds;
    if (rounds.plan().workers(rounds.rank()).standing() != Plan::Worker::JOINER &&
        !context.resume.has_value())
      FillFirstValues(rounds.plan().layout(), SeedFor(rounds.job(), Draw::kFirstValues), 0,
                      weights_);
    ASSIGN_OR_RETURN(auto dense, DenseSync::Create(context, &device(), weights_.data(),
                                                   gradient_.data(), /*overlaps_step=*/false));
    return static_cast<DenseSync*>(syncs.emplace_back(std::move(dense)).get());
  }

 private:
  Arena arena_;
  absl::Span<float> weights_;
  absl::Span<float> gradient_;
};

}  // namespace tandem
