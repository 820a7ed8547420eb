// Labelled examples, by index, as a model takes them.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "proto/job.pb.h"
#include "proto/schema.pb.h"

namespace tandem {

struct SafetensorsFile;
struct RankingTest;

// What a model must know of its data.
struct DataShape {
  enum class Input : uint8_t { kDense, kSparse, kTokens, kKeys };

  Input input = Input::kDense;
  // Of one example: its features, its tokens, or its keys, which is 0 if their number varies.
  int features = 0;
  // For images, whose features are channels first. Otherwise 0.
  int channels = 0;
  int height = 0;
  int width = 0;
  // The classes or the vocabulary; 0 for regression.
  int classes = 0;
  // An example's keys are this many runs of equal length, and the model scores each run by itself.
  // For a ranking, a run is a user and an item.
  int candidates = 1;
  // Some of an example's `features` are bags of keys. The keys of one feature follow each other,
  // and have the same column and the same value.
  bool bags = false;

  bool sparse() const { return input == Input::kSparse || input == Input::kKeys; }
  int outputs() const { return classes > 0 ? classes : 1; }
  // The labels of one example.
  int labels() const { return input == Input::kTokens ? features : 1; }
};

// Its buffers are reused from one example to the next.
struct Example {
  // All the features, or those at `indices`.
  std::vector<float> values;
  // The features that are present, or the tokens.
  std::vector<int32_t> indices;
  // For each token: the next one, or ops::kNoLabel.
  std::vector<int32_t> labels;
  // For an example that may hold several documents: each token's place in its own.
  std::vector<int32_t> positions;
  // For a model with a table, in place of `indices`.
  std::vector<uint64_t> keys;
  int32_t label = 0;
  // For regression: the label, scaled as a column is.
  float target = 0;
  std::vector<uint8_t> scratch;
};

// Immutable, and so thread-safe.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual int64_t size() const = 0;
  // The most indices or keys of a sparse example.
  virtual int64_t most_entries() const = 0;
  // Where not every token has a label: how many of an example's do, on average.
  virtual std::optional<double> mean_labels() const { return std::nullopt; }
  // Training passes `noise`, which picks the example's flip, crop or place in a text.
  virtual absl::Status Read(int64_t index, std::optional<uint64_t> noise,
                            Example& example) const = 0;
};

struct JobData {
  Schema schema;
  DataShape shape;
  std::shared_ptr<const Dataset> train;
  std::shared_ptr<const Dataset> test;
  // The file that the job starts from, or null.
  std::shared_ptr<const SafetensorsFile> init;
  // The job's model, if the config.json of its `init` completes it.
  std::optional<ModelConfig> model;
  // For a ranking, this takes the place of `test`.
  std::shared_ptr<const RankingTest> ranking_test;
};

}  // namespace tandem
