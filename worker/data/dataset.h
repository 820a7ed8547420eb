// Labelled examples, by index.
#pragma once

#include <cstdint>
#include <memory>

namespace tandem {

// What a model must know of its data.
struct DataShape {
  int features = 0;
  int classes = 0;
};

// Immutable, and so thread-safe.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual int64_t size() const = 0;
  // Writes the example's features and returns its class.
  virtual int32_t Read(int64_t index, float* features) const = 0;
};

struct JobData {
  DataShape shape;
  std::shared_ptr<const Dataset> train;
  std::shared_ptr<const Dataset> test;
  // A hash of the values, equal wherever the same data is loaded.
  uint64_t digest = 0;
};

}  // namespace tandem
