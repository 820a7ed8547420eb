// A model of the Llama family as transformers saves it: config.json, and weights in safetensors.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/checkpoint/safetensors.h"
#include "worker/hub/model_folder.h"
#include "worker/pretrained/json_file.h"

namespace tandem {

// Options that log the progress of downloads.
ModelFolder::Options FolderOptions(Path root = {}, Roots roots = {},
                                   std::function<bool()> cancelled = nullptr);

// `name` is a folder, a name on the hub, or a file, which stands for its folder.
absl::StatusOr<ModelFolder> OpenFolderOf(const std::string& name,
                                         const ModelFolder::Options& options);

struct PretrainedModel {
  // `name` is as for OpenFolderOf, and `wanted` as for LlamaOf. It downloads nothing large.
  static absl::StatusOr<PretrainedModel> Open(const std::string& name,
                                              const ModelConfig::Llama& wanted,
                                              const ModelFolder::Options& options);

  // Downloads them if need be.
  absl::StatusOr<SafetensorsFile> OpenWeights() const;
  // The most tokens that it was trained to see at once.
  int longest_context() const;
  // A hash of the settings that its config.json decides.
  uint64_t config_digest() const;

  ModelFolder folder;
  // Its config.json.
  OrderedJson config;
  ModelConfig::Llama llama;
  // If `name` was a file, that is its weights.
  std::optional<Path> weights;
};

}  // namespace tandem
