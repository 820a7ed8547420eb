#include "tools/ctl/stored_model.h"

#include <algorithm>
#include <iostream>
#include <utility>

#include "absl/strings/escaping.h"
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

absl::Status ReadData(const Job& job, const Flags& flags, const Schema* known, bool needs_labels,
                      StoredModel& stored) {
  const DataConfig& files = job.data();
  const int context = ContextOf(job.model());
  ASSIGN_OR_RETURN(stored.scan, ScanFiles(files.train(), files.train_labels(),
                                          {.config = files,
                                           .wanted = WantedBy(job.model()),
                                           .known = known,
                                           .needs_labels = needs_labels || known == nullptr,
                                           .encoder = stored.encoder.get(),
                                           .context = context,
                                           .keep = flags.keep}));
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

absl::StatusOr<std::unique_ptr<Device>> OpenQuietly(const Flags& flags) {
  // That the machine has no GPU is of no interest here.
  spdlog::set_level(spdlog::level::warn);
  return OpenDevice(DeviceOf(flags), flags.threads);
}

absl::StatusOr<std::shared_ptr<const Scan>> ScanClicks(ScanOptions options, RemoteInputs& remote) {
  ASSIGN_OR_RETURN(const std::string path,
                   remote.Fetch(JobInput{"", JobInput::Kind::kData, options.config.train()}));
  options.wanted = Wanted::kClicks;
  ASSIGN_OR_RETURN(auto scan, ScanFiles(path, "", options));
  for (const std::string& note : scan->notes) std::cerr << remote.WithOwnNames(note) << "\n";
  return scan;
}

// Null if nothing is to be left out.
absl::StatusOr<std::shared_ptr<const Scan>> ScanSeenClicks(const Flags& flags, const Job& job,
                                                           const ModelCard& card,
                                                           RemoteInputs& remote) {
  ScanOptions options{.config = job.data(), .known = &card.schema()};
  if (flags.seen.has_value()) {
    if (flags.seen->empty()) return nullptr;
    options.config.set_train(*flags.seen);
    return ScanClicks(options, remote);
  }
  // The card's settings must pass the rules for a job's.
  Job trained;
  *trained.mutable_model() = card.model();
  *trained.mutable_data() = options.config = card.data();
  const absl::Status valid = WithOverrides(trained, {}).status();
  absl::StatusOr<std::shared_ptr<const Scan>> scan =
      valid.ok() ? ScanClicks(options, remote) : valid;
  if (!scan.ok()) {
    return Invalid(
        "the items that users have seen are taken from the model's training data, but ",
        scan.status().message(),
        "; name those clicks with --seen FILE, or give --seen \"\" to leave nothing out");
  }
  std::cerr << "each user's items in " << absl::Utf8SafeCEscape(card.data().train())
            << " are left out (see --seen)\n";
  return scan;
}

// Only a test needs the items of its file.
absl::StatusOr<StoredModel> OpenRanking(const Flags& flags, const Job& job, bool needs_items,
                                        RemoteInputs& remote) {
  ASSIGN_OR_RETURN(const SafetensorsFile file, SafetensorsFile::Open(job.init()));
  if (!file.card.has_value() || !file.card->model().has_ranking())
    return Invalid(flags.model, " is not a ranking model that Tandem wrote");
  StoredModel stored{.schema = file.card->schema(),
                     .top = flags.top > 0 ? flags.top : job.eval().top()};
  RETURN_IF_ERROR(WithContext(flags.model, ClickHistory::ForSchema(stored.schema).status()));
  Schema read = stored.schema;
  if (!needs_items) read.mutable_columns(read.clicks().item())->set_kind(Column::IGNORED);
  ASSIGN_OR_RETURN(
      stored.scan,
      ScanClicks(
          {.config = job.data(), .known = &read, .keep = flags.keep, .keep_user = !needs_items},
          remote));
  ASSIGN_OR_RETURN(const auto seen, ScanSeenClicks(flags, job, *file.card, remote));
  ASSIGN_OR_RETURN(stored.device, OpenQuietly(flags));
  ASSIGN_OR_RETURN(stored.recommender, Recommender::Create(file, seen.get(), stored.device.get()));
  return stored;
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
  if (job.model().has_ranking()) return OpenRanking(flags, job, needs_labels, remote);
  if (flags.seen.has_value()) return Invalid("--seen is only for a ranking model");
  if (needs_labels && flags.top > 0) return Invalid("eval takes --top only for a ranking model");
  if (tokens && (flags.top > 0 || !flags.keep.empty()))
    return Invalid("--top and --keep are for a file of rows, and a language model writes text");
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
    RETURN_IF_ERROR(
        ReadData(job, flags, has_schema ? &stored.schema : nullptr, needs_labels, stored));
  RETURN_IF_ERROR(files.CheckTokens(stored.schema));
  if (flags.chat && stored.encoder != nullptr) {
    // A chat template that will not do is refused before the download.
    RETURN_IF_ERROR(stored.encoder->RenderQuestion(flags.prompt).status());
  }
  RETURN_IF_ERROR(files.FetchWeights());
  const SafetensorsFile& file = *files.weights;
  RETURN_IF_ERROR(CheckModelFile(file, job, stored.schema, Roots()));
  if (!file.card.has_value()) RETURN_IF_ERROR(CheckForeignInputs(file, stored.schema));
  ASSIGN_OR_RETURN(stored.device, OpenQuietly(flags));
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
