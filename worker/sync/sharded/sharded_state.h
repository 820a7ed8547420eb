// A ModelState of which this worker keeps only its own chunks, end to end, and the statistics,
// which are few. Its steps and tests wait for the other workers', so all must take the same ones.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "common/optim/optimizer.h"
#include "worker/sync/sharded/sharded_view.h"
#include "worker/train/model_state.h"

namespace tandem {

class ShardedState final : public ModelState {
 public:
  ShardedState(const Job& job, Plan plan, int rank, Model& model, Device* device,
               Collectives::Ends ends);

  absl::Status status() const override { return arena_.status(); }
  int64_t bytes() const override { return arena_.bytes(); }
  // Rounds only keep count, and these are their one value.
  ModelBuffers buffers() override { return {token_, token_ + 1, {}, optimizer_.updates()}; }
  absl::Status Write(int64_t offset, absl::Span<const float> values) override;
  absl::Status Step(Work pass) override;
  void Apply(double job_step, int64_t total_steps) override;
  absl::Status Test(const float* global_weights, int64_t passes, Work test) override;

  // Takes the place of Step in a round for which this worker has none left.
  absl::Status SitOutStep();
  Collectives& collectives() { return collectives_; }

  // The parts of one model must be of one step. So each worker names the request that it has, and
  // they copy after the first step at which all name the same.
  void NameModelRequest(uint64_t request) { model_request_ = request; }
  uint64_t agreed_request() const { return agreed_request_; }
  // By index: the chunks that it owns.
  absl::StatusOr<std::map<int, std::vector<float>>> CopyChunks();
  absl::StatusOr<uint64_t> HashChunks();

  absl::Status Save(CheckpointShare& share);
  absl::Status Restore(const CheckpointReader& checkpoint, bool with_moments);

 private:
  StateArrays Arrays(StateArrays::Positions positions);
  absl::Status RunStep(bool own, absl::FunctionRef<absl::Status()> pass);
  absl::Status Settle(const std::vector<Note>& notes);
  absl::Status ReadChunks(absl::FunctionRef<void(int, absl::Span<const float>)> take);

  const Plan plan_;
  int rank_;
  int parts_;
  // The parameters that it owns, and all the statistics.
  int64_t own_parameters_;
  int64_t statistics_;
  StateArrays::Positions positions_;
  Arena arena_;
  float* token_;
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
