// Builds a safetensors file from chunks that arrive in any order, from any members, without holding
// the model in memory. Thread-safe.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "common/checkpoint/safetensors.h"
#include "proto/plan.pb.h"

namespace tandem {

class ModelAssembly {
 public:
  // `keep` is called once the file is whole.
  ModelAssembly(Plan plan, const ModelCard& card, Path path, std::function<absl::Status()> keep);

  // Returns the model's hash with the last chunk, when the file appears. A repeat changes nothing.
  absl::StatusOr<std::optional<uint64_t>> Add(int chunk, std::string_view values);
  // After this no chunk is taken, so the file cannot replace a newer one. It does not block.
  void Abandon();

 private:
  const Plan plan_;
  const Path path_;
  const std::string header_;
  const std::function<absl::Status()> keep_;

  std::mutex mutex_;
  std::atomic<bool> abandoned_ = false;
  std::unique_ptr<AtomicFile> file_;
  std::vector<bool> written_;
  int missing_;
  uint64_t hash_ = 0;
};

}  // namespace tandem
