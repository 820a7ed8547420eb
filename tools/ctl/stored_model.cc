#include "tools/ctl/stored_model.h"

#include <algorithm>
#include <iostream>
#include <utility>

#include "absl/strings/match.h"
#include "common/base/hub_name.h"
#include "common/config/language_model.h"
#include "common/config/load.h"
#include "common/schema/schema.h"
#include "spdlog/spdlog.h"
#include "tools/ctl/local_job.h"
#include "worker/data/examples.h"
#include "worker/data/job_model_files.h"
#include "worker/data/model_file_checks.h"
#include "worker/data/packed_examples.h"
#include "worker/data/scan_files.h"
#include "worker/data/token_examples.h"
#include "worker/device/open_device.h"

namespace tandem {
namespace {

bool OverridesModel(const Flags& flags) {
  return std::ranges::any_of(flags.overrides, [](const std::string& set) {
    return set.starts_with("model") && !absl::StrContains(set, "llama");
  });
}

// The file that MODEL names on this machine, or the one in that folder.
Path LocalFile(const Flags& flags) {
  return std::filesystem::is_directory(flags.model) ? Path(flags.model) / "model.safetensors"
                                                    : Path(flags.model);
}

// The model and the settings for reading, as a job whose `init` is the model.
absl::StatusOr<Job> SettingsFor(const Flags& flags) {
  Job job;
  job.mutable_data()->set_train(flags.file.empty() ? "-" : flags.file);
  job.set_batch_size(64);
  const Path path = LocalFile(flags);
  const bool has_config = Exists(path.parent_path() / "config.json");
  std::optional<ModelCard> card;
  if (Exists(path) || !(has_config || IsHubName(flags.model))) {
    ASSIGN_OR_RETURN(const SafetensorsFile file, SafetensorsFile::Open(path));
    card = file.card;
  }
  if (card.has_value()) {
    if (card->schema().hashed()) job.set_batch_size(1024);
    *job.mutable_model() = card->model();
    *job.mutable_data()->mutable_missing() = card->missing();
  } else if (!OverridesModel(flags)) {
    const absl::StatusOr<PretrainedModel> model =
        PretrainedModel::Open(flags.model, {}, FolderOptions());
    if (!model.ok() && Exists(path)) {
      return Invalid(flags.model, " was not written by Tandem, and is not of the Llama family (",
                     model.status().message(), "), so say what it is, as in ",
                     "--set 'model={gpt{layers:6 heads:12 vocabulary:50257}}'");
    }
    RETURN_IF_ERROR(model.status());
    ModelConfig::Llama& llama = *job.mutable_model()->mutable_llama();
    llama.set_context(std::min(llama.context(), model->longest_context()));
  }
  ASSIGN_OR_RETURN(job, WithOverrides(job, flags.overrides));
  // This comes after the rules for jobs, which allow no `init` with a table.
  job.set_init(job.model().has_llama() ? flags.model : path.string());
  return job;
}

absl::Status ReadData(const Job& job, const Schema* known, bool needs_labels, StoredModel& stored) {
  const DataConfig& files = job.data();
  const int context = ContextOf(job.model());
  ASSIGN_OR_RETURN(stored.scan, ScanFiles(files.train(), files.train_labels(),
                                          {.config = files,
                                           .wanted = WantedBy(job.model()),
                                           .known = known,
                                           .needs_labels = needs_labels || known == nullptr,
                                           .encoder = stored.encoder.get(),
                                           .context = context}));
  for (const std::string& note : stored.scan->notes) std::cerr << note << "\n";
  if (known == nullptr) {
    stored.schema = stored.scan->schema;
    RETURN_IF_ERROR(Normalize(stored.schema));
  }
  const auto examples =
      !IsLanguageModel(job.model()) ? RowExamples(stored.scan, stored.schema, DataConfig())
      : stored.schema.tokens() == Schema::TOKENIZER
          ? PackedExamples(stored.scan, context)
          : TokenExamples(stored.scan, stored.schema, context, 0, stored.scan->tokens());
  RETURN_IF_ERROR(WithContext(files.train(), examples.status()));
  stored.examples = *examples;
  return absl::OkStatus();
}

// For a model that writes text, and whose file has no schema to go by.
Schema SchemaForPrompts(const ModelConfig& model, const TextEncoder* encoder) {
  Schema schema;
  schema.set_kind(Schema::TOKENS);
  schema.set_tokens(encoder != nullptr ? Schema::TOKENIZER : Schema::IDS);
  schema.set_vocabulary(encoder != nullptr ? encoder->tokenizer().size()
                                           : std::max(VocabularyOf(model), 1));
  return schema;
}

// The key-value cache that a text needs, up to what the model can take. A token has a byte or more,
// and a chat template adds some text of its own.
int CacheLength(const Flags& flags, const PretrainedModel& model) {
  constexpr int64_t kForTemplate = 1024;
  return static_cast<int>(
      std::min<int64_t>(std::ssize(flags.prompt) + flags.length + kForTemplate,
                        std::max(model.longest_context(), model.llama.context())));
}

absl::StatusOr<StoredModel> OpenStoredModel(Flags flags, bool needs_labels, RemoteInputs& remote) {
  ASSIGN_OR_RETURN(flags.model, remote.FetchModel(flags.model, /*with_weights=*/true));
  ASSIGN_OR_RETURN(Job job, SettingsFor(flags));
  ASSIGN_OR_RETURN(job, remote.Fetch(job));
  const bool tokens = IsLanguageModel(job.model());
  if (!needs_labels && tokens != flags.file.empty()) {
    return Invalid(tokens ? "a language model goes on from --prompt, and takes no file"
                          : "name the file of rows to predict for");
  }
  ASSIGN_OR_RETURN(JobModelFiles files, JobModelFiles::Open(job, FolderOptions()));
  ModelConfig model = job.model();
  if (files.pretrained.has_value()) {
    *model.mutable_llama() = files.pretrained->llama;
    if (flags.file.empty())
      model.mutable_llama()->set_context(CacheLength(flags, *files.pretrained));
  }

  StoredModel stored{.encoder = files.encoder};
  const bool has_schema = model.has_llama() ? ReadsWithoutTokenizer(files.weights.get())
                                            : files.weights->card.has_value();
  if (has_schema) {
    stored.schema = files.weights->card->schema();
  } else if (flags.file.empty()) {
    stored.schema = SchemaForPrompts(model, stored.encoder.get());
  }
  if (!flags.file.empty())
    RETURN_IF_ERROR(ReadData(job, has_schema ? &stored.schema : nullptr, needs_labels, stored));
  RETURN_IF_ERROR(files.CheckTokens(stored.schema));
  if (flags.chat && stored.encoder != nullptr) {
    // A chat template that will not do is refused before the download.
    RETURN_IF_ERROR(stored.encoder->RenderQuestion(flags.prompt).status());
  }
  RETURN_IF_ERROR(files.FetchWeights());
  const SafetensorsFile& file = *files.weights;
  RETURN_IF_ERROR(CheckModelFile(file, job, stored.schema, Roots()));
  if (!file.card.has_value()) RETURN_IF_ERROR(CheckForeignInputs(file, stored.schema));
  // That the machine has no GPU is of no interest here.
  spdlog::set_level(spdlog::level::warn);
  ASSIGN_OR_RETURN(stored.device, OpenDevice(DeviceOf(flags), flags.threads));
  const int rows = !tokens              ? job.batch_size()
                   : flags.file.empty() ? 1
                                        : std::clamp(1024 / ContextOf(model), 1, job.batch_size());
  ASSIGN_OR_RETURN(stored.predictor,
                   Predictor::Create(file, model, stored.schema, rows,
                                     flags.file.empty() ? Purpose::kGeneration : Purpose::kTest,
                                     stored.device.get()));
  return stored;
}

}  // namespace

absl::StatusOr<StoredModel> StoredModel::Open(const Flags& flags, bool needs_labels) {
  RemoteInputs remote;
  ASSIGN_OR_RETURN(StoredModel stored,
                   remote.WithOwnNames(OpenStoredModel(flags, needs_labels, remote)));
  stored.remote = std::move(remote);
  return stored;
}

}  // namespace tandem
