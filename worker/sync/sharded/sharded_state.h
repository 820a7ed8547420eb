// The ParameterSync of a sharded model, and its ModelState. This worker keeps only its own chunks,
// end to end, and the statistics, which are few. Its steps and tests wait for the other workers',
// so all must take the same ones. The rounds carry only control.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "common/optim/optimizer.h"
#include "worker/sync/model_state.h"
#include "worker/sync/parameter_sync.h"
#include "worker/sync/sharded/sharded_view.h"

namespace tandem {

class ShardedState final : public ModelState, public ParameterSync, private ParameterShard {
 public:
  // The caller writes the first weights, and then loads any checkpoint.
  ShardedState(const SyncContext& context, Model& model, Device* device);

  absl::Status status() const override { return arena_.status(); }
  int64_t bytes() const override { return arena_.bytes(); }
  absl::Status Write(int64_t offset, absl::Span<const float> values) override;
  absl::Status Step(Work pass) override;
  absl::Status Apply(double job_step, int64_t total_steps) override;
  absl::Status Test(const float* global_weights, int64_t passes, Work test) override;
  // The parts of one model must be of one step. So each worker names the request that it has, and
  // they copy after the first step at which all name the same.
  bool MayCopyModel(uint64_t request) override;

  Channels channels() const override { return {Channel::kPieces}; }
  absl::Status Receive(StreamId stream, const OwnerFrame& frame) override;
  absl::Status Regroup() override {
    return absl::InternalError("a sharded job cannot change its workers without starting again");
  }
  void Observe(Action /*next*/) override {}
  // In a round for which this worker has no step left, it still serves the others' step.
  absl::Status Perform(Action action) override;
  std::string WaitingFor(Action next) const override;

 private:
  std::vector<Range> OwnRanges() const override;
  double GradientSumOfSquares() const override { return sum_of_squares_; }
  absl::Status Allgather(Range range, float* values) override {
    return view_.Allgather(range.offset, range.size, values);
  }

  absl::Status RunStep(bool own, absl::FunctionRef<absl::Status()> pass);
  absl::Status Settle(const std::vector<Note>& notes);

  const RoundClient* rounds_;
  const Plan& plan_;
  int rank_;
  int parts_;
  // The parameters that it owns, and all the statistics.
  int64_t own_parameters_;
  int64_t statistics_;
  StateDict::Positions positions_;
  Arena arena_;
  float* weights_;
  float* gradient_;
  // What passes use and change. After a step: the workers' mean, which Apply takes over.
  float* working_statistics_;
  float* lanes_;
  Optimizer optimizer_;
  Collectives collectives_;
  ShardedView view_;
  double sum_of_squares_ = 0;
  uint64_t model_request_ = 0;
  uint64_t agreed_request_ = 0;
};

}  // namespace tandem
