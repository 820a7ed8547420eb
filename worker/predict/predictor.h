// A stored model at work: it tests, predicts and writes text, on one device. Not thread-safe.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/checkpoint/safetensors.h"
#include "kernels/transfer.h"
#include "proto/status.pb.h"
#include "worker/data/dataset.h"
#include "worker/learner/row_feed.h"
#include "worker/nn/model.h"
#include "worker/sync/table/local_rows.h"

namespace tandem {

class Predictor {
 public:
  // It takes `rows` examples at a time. One for generation may serve only NextLogits.
  static absl::StatusOr<std::unique_ptr<Predictor>> Create(const SafetensorsFile& file,
                                                           const ModelConfig& config,
                                                           const Schema& schema, int rows,
                                                           Purpose purpose, Device* device);

  absl::StatusOr<Metrics> Evaluate(const std::shared_ptr<const Dataset>& examples);

  // Passes each row's answer to `take`, in order: the probability of each class, or the one number.
  absl::Status Predict(const std::shared_ptr<const Dataset>& examples,
                       absl::FunctionRef<absl::Status(absl::Span<const double>)> take);

  // The logits of the token after `tokens`, which is not empty. It sees at most the last context
  // of them. Each call's tokens must go on from the last call's.
  absl::StatusOr<std::vector<float>> NextLogits(absl::Span<const int32_t> tokens);

 private:
  Predictor(SafetensorsFile file, Schema schema, DataShape shape, int rows, Device* device);

  // Of a table, only the rows that these examples use are loaded, so it may be larger than memory.
  absl::StatusOr<std::unique_ptr<RowFeed>> NewFeed(const std::shared_ptr<const Dataset>& examples,
                                                   Arena& arena);
  absl::Status LoadRows(const Dataset& examples);

  // Runs the model on `tokens`, padded to `length`, which follow `past` others in its cache.
  absl::StatusOr<std::vector<float>> LastLogits(absl::Span<const int32_t> tokens, int length,
                                                int past);

  std::vector<double> Answer(absl::Span<const float> outputs) const;

  SafetensorsFile file_;
  Schema schema_;
  DataShape shape_;
  int rows_;
  Arena arena_;
  Mirror<int32_t> prompt_;
  std::unique_ptr<Model> model_;
  float* weights_ = nullptr;
  std::optional<LocalRows> table_;
  // If the model has a key-value cache: the tokens from `begin` to `end` are in it.
  struct Cached {
    size_t begin = 0;
    size_t end = 0;
  };
  std::optional<Cached> cached_;
};

}  // namespace tandem
