// What `eval` and `predict` share: a model's file, and data that is read as its training data was.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "tools/ctl/flags.h"
#include "worker/data/scan.h"
#include "worker/predict/predictor.h"
#include "worker/predict/recommender.h"
#include "worker/remote/remote_inputs.h"

namespace tandem {

struct StoredModel {
  // Reads the data file too, if `flags` has one. A model that Tandem did not write needs its
  // a config.json of the Llama family or its `model` among the overrides, and takes its schema from
  // its tokenizer or that data.
  static absl::StatusOr<StoredModel> Open(const Flags& flags, bool needs_labels);

  // Keeps any files from S3 in the cache.
  RemoteInputs remote;
  Schema schema;
  // Null without a tokenizer.
  std::shared_ptr<const TextEncoder> encoder;
  // Null without a data file.
  std::shared_ptr<const Scan> scan;
  std::shared_ptr<const Dataset> examples;
  std::unique_ptr<Device> device;
  std::unique_ptr<Predictor> predictor;
  // A ranking model has these in place of `examples` and `predictor`.
  std::unique_ptr<Recommender> recommender;
  int top = 0;
};

}  // namespace tandem
