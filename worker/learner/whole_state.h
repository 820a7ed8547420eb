// A ModelState that is all on this worker's device, in flat buffers.
#pragma once

#include <cstdint>

#include "absl/types/span.h"
#include "common/base/status.h"
#include "common/layout/layout.h"
#include "common/optim/optimizer.h"
#include "worker/models/weights.h"
#include "worker/nn/model.h"
#include "worker/sync/model_state.h"

namespace tandem {

class WholeState final : public ModelState {
 public:
  // `model` must outlive the state.
  WholeState(const Job& job, const Model& model, Device* device)
      : layout_(&model.layout()),
        arena_(device),
        parameters_(ParameterCount(*layout_)),
        parts_(job.accumulation()),
        weights_(arena_.New<float>(ValueCount(*layout_))),
        gradient_(arena_.New<float>(ValueCount(*layout_))),
        part_gradient_(parts_ > 1 ? arena_.New<float>(parameters_) : gradient_),
        rounded_{device, model.type() == ops::DType::kFp32
                             ? ops::Tensor()
                             : arena_.NewTensor(model.type(), parameters_)},
        view_(*layout_, weights_, part_gradient_, rounded_),
        optimizer_(job, *layout_, model.type(), arena_) {}

  absl::Status status() const override { return arena_.status(); }
  int64_t bytes() const override { return arena_.bytes(); }
  bool MayCopyModel(uint64_t /*request*/) override { return true; }
  float* weights() const { return weights_; }
  float* gradient() const { return gradient_; }
  Optimizer& optimizer() { return optimizer_; }

  absl::Status Write(int64_t offset, absl::Span<const float> values) override {
    return CopyingTo(arena_.device(), weights_)(offset, values);
  }

  absl::Status Step(Work pass) override {
    if (parts_ == 1) return pass(view_);
    const float share = 1 / static_cast<float>(parts_);
    for (int part = 0; part < parts_; ++part) {
      RETURN_IF_ERROR(pass(view_));
      arena_.device().Run(
          part == 0
              ? ops::Op(ops::Scale{gradient_, part_gradient_, share, parameters_})
              : ops::Op(ops::AddScaled{gradient_, gradient_, part_gradient_, share, parameters_}));
    }
    return absl::OkStatus();
  }

  absl::Status Apply(double job_step, int64_t total_steps) override {
    return optimizer_.Step(weights_, gradient_, job_step, total_steps);
  }

  absl::Status Test(const float* global_weights, int64_t /*passes*/, Work test) override {
    FlatView view(*layout_, global_weights, rounded_);
    return test(view);
  }

 private:
  const Layout* layout_;
  Arena arena_;
  int64_t parameters_;
  // A step's batch comes in this many parts. With more than one, each part's gradient has a buffer
  // of its own.
  int parts_;
  float* weights_;
  float* gradient_;
  float* part_gradient_;
  FlatView::RoundedCopy rounded_;
  FlatView view_;
  Optimizer optimizer_;
};

}  // namespace tandem
