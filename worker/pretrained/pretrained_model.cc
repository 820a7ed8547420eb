#include "worker/pretrained/pretrained_model.h"

#include <algorithm>
#include <utility>

#include "spdlog/spdlog.h"
#include "worker/pretrained/llama_config.h"
#include "xxhash.h"

namespace tandem {
namespace {

// Whether it exists is told only of a place that the roots allow.
bool IsFile(const std::string& name, const ModelFolder::Options& options) {
  std::error_code ignored;
  return options.roots.Check(options.root / name).ok() &&
         std::filesystem::is_regular_file(options.root / name, ignored);
}

}  // namespace

ModelFolder::Options FolderOptions(Path root, Roots roots, std::function<bool()> cancelled) {
  return {std::move(root), std::move(roots), std::move(cancelled),
          [](const std::string& line) { spdlog::info("{}", line); }};
}

absl::StatusOr<ModelFolder> OpenFolderOf(const std::string& name,
                                         const ModelFolder::Options& options) {
  if (!IsFile(name, options)) return ModelFolder::Open(name, options);
  return ModelFolder::Open(std::filesystem::absolute(options.root / name).parent_path(), options);
}

absl::StatusOr<PretrainedModel> PretrainedModel::Open(const std::string& name,
                                                      const ModelConfig::Llama& wanted,
                                                      const ModelFolder::Options& options) {
  ASSIGN_OR_RETURN(ModelFolder folder, OpenFolderOf(name, options));
  RETURN_IF_ERROR(folder.Get("config.json").status());
  ASSIGN_OR_RETURN(OrderedJson config, ReadJsonObject(folder, "config.json"));
  const absl::StatusOr<ModelConfig::Llama> llama = LlamaOf(config, wanted);
  RETURN_IF_ERROR(WithContext(folder.name() + "/config.json", llama.status()));
  const Path path = options.root / name;
  return PretrainedModel{std::move(folder), std::move(config), *llama,
                         IsFile(name, options) ? std::optional(path) : std::nullopt};
}

absl::StatusOr<SafetensorsFile> PretrainedModel::OpenWeights() const {
  if (weights.has_value()) return SafetensorsFile::Open(*weights);
  ASSIGN_OR_RETURN(const std::vector<Path> files, folder.WeightFiles());
  return SafetensorsFile::OpenAll(files);
}

uint64_t PretrainedModel::config_digest() const {
  ModelConfig::Llama own = llama;
  own.clear_context();
  own.clear_lora();
  const std::string bytes = own.SerializeAsString();
  return XXH3_64bits(bytes.data(), bytes.size());
}

int PretrainedModel::longest_context() const {
  const auto found = config.find("max_position_embeddings");
  if (found == config.end() || !found->is_number()) return 2048;
  return static_cast<int>(std::clamp(found->get<double>(), 2.0, 1048576.0));
}

}  // namespace tandem
