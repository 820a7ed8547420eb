// The files that a job's model starts from: its `init`, and its tokenizer.
#pragma once

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "common/checkpoint/safetensors.h"
#include "worker/pretrained/pretrained_model.h"
#include "worker/pretrained/text_encoder.h"

namespace tandem {

struct JobModelFiles {
  // It downloads nothing large, so that a fault in the settings or the data shows before that.
  static absl::StatusOr<JobModelFiles> Open(const Job& job, const ModelFolder::Options& options);

  // Makes sure that `weights` is set, if the job has an `init`.
  absl::Status FetchWeights();

  // An error if the pretrained model would be given characters or bytes for its own tokens.
  absl::Status CheckTokens(const Schema& schema) const;

  // For model.llama with an `init`.
  std::optional<PretrainedModel> pretrained;
  // Null if there is no tokenizer.
  std::shared_ptr<const TextEncoder> encoder;
  // Null if the job has no `init`, or while that is still on the hub.
  std::shared_ptr<const SafetensorsFile> weights;
};

// Whether Tandem trained these weights on characters or bytes. They may be null.
bool ReadsWithoutTokenizer(const SafetensorsFile* weights);

}  // namespace tandem
