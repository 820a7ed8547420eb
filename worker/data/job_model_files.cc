#include "worker/data/job_model_files.h"

#include <utility>

#include "spdlog/spdlog.h"

namespace tandem {

absl::StatusOr<JobModelFiles> JobModelFiles::Open(const Job& job,
                                                  const ModelFolder::Options& options) {
  JobModelFiles files;
  std::optional<ModelFolder> with_tokenizer;
  if (!job.init().empty() && !job.model().has_llama()) {
    RETURN_IF_ERROR(options.roots.Check(options.root / job.init()));
    ASSIGN_OR_RETURN(SafetensorsFile file, SafetensorsFile::Open(options.root / job.init()));
    files.weights = std::make_shared<SafetensorsFile>(std::move(file));
  } else if (!job.init().empty()) {
    ASSIGN_OR_RETURN(files.pretrained,
                     PretrainedModel::Open(job.init(), job.model().llama(), options));
    const PretrainedModel& model = *files.pretrained;
    if (model.llama.context() > model.longest_context()) {
      spdlog::warn("model.llama.context is {}, and {} was trained on at most {} tokens at once",
                   model.llama.context(), job.init(), model.longest_context());
    }
    if (!model.folder.NameOnHub().has_value()) RETURN_IF_ERROR(files.FetchWeights());
    ASSIGN_OR_RETURN(const std::optional<Path> tokenizer, model.folder.Find("tokenizer.json"));
    if (tokenizer.has_value() && !ReadsWithoutTokenizer(files.weights.get()))
      with_tokenizer = model.folder;
  }
  if (!job.data().tokenizer().empty()) {
    ASSIGN_OR_RETURN(with_tokenizer, OpenFolderOf(job.data().tokenizer(), options));
  }
  if (with_tokenizer.has_value()) {
    ASSIGN_OR_RETURN(files.encoder, TextEncoder::Open(*with_tokenizer));
  }
  return files;
}

absl::Status JobModelFiles::FetchWeights() {
  if (weights != nullptr || !pretrained.has_value()) return absl::OkStatus();
  ASSIGN_OR_RETURN(SafetensorsFile file, pretrained->OpenWeights());
  weights = std::make_shared<SafetensorsFile>(std::move(file));
  return absl::OkStatus();
}

bool ReadsWithoutTokenizer(const SafetensorsFile* weights) {
  if (weights == nullptr || !weights->card.has_value()) return false;
  const Schema& schema = weights->card->schema();
  return schema.kind() == Schema::TOKENS &&
         (schema.tokens() == Schema::CHARACTERS || schema.tokens() == Schema::BYTES);
}

absl::Status JobModelFiles::CheckTokens(const Schema& schema) const {
  if (!pretrained.has_value() || schema.tokens() == Schema::IDS ||
      schema.tokens() == Schema::TOKENIZER || ReadsWithoutTokenizer(weights.get())) {
    return absl::OkStatus();
  }
  return Invalid(pretrained->folder.name(), " has no tokenizer.json, so it cannot read text; name ",
                 "a model that has one with data.tokenizer, or give a file of token ids");
}

}  // namespace tandem
