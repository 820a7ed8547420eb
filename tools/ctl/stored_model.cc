#include "tools/ctl/stored_model.h"

#include <algorithm>
#include <iostream>

#include "common/config/load.h"
#include "common/schema/schema.h"
#include "spdlog/spdlog.h"
#include "tools/ctl/local_job.h"
#include "worker/data/examples.h"
#include "worker/data/model_file_checks.h"
#include "worker/data/scan_files.h"
#include "worker/data/token_examples.h"
#include "worker/device/open_device.h"

namespace tandem {
namespace {

// The model and the settings for reading, as a job.
absl::StatusOr<Job> SettingsFor(const SafetensorsFile& file, const Flags& flags) {
  Job job;
  job.mutable_data()->set_train(flags.file.empty() ? "-" : flags.file);
  job.set_batch_size(64);
  if (file.card.has_value()) {
    if (file.card->schema().hashed()) job.set_batch_size(1024);
    *job.mutable_model() = file.card->model();
    *job.mutable_data()->mutable_missing() = file.card->missing();
  } else if (std::ranges::none_of(flags.overrides, [](const std::string& set) {
               return set.starts_with("model");
             })) {
    return Invalid(flags.model, " was not written by Tandem, so say what it is, as in ",
                   "--set 'model={gpt{layers:6 heads:12 vocabulary:50257}}'");
  }
  return WithOverrides(job, flags.overrides);
}

absl::Status ReadData(const Job& job, const Schema* known, bool needs_labels, StoredModel& stored) {
  const DataConfig& files = job.data();
  const bool tokens = job.model().has_gpt();
  ASSIGN_OR_RETURN(stored.scan, ScanFiles(files.train(), files.train_labels(),
                                          {files, WantedBy(job.model()), known,
                                           needs_labels || known == nullptr}));
  for (const std::string& note : stored.scan->notes) std::cerr << note << "\n";
  if (known == nullptr) {
    stored.schema = stored.scan->schema;
    RETURN_IF_ERROR(Normalize(stored.schema));
  }
  const auto examples = tokens
                            ? TokenExamples(stored.scan, stored.schema, job.model().gpt().context(),
                                            0, stored.scan->tokens())
                            : RowExamples(stored.scan, stored.schema, DataConfig());
  RETURN_IF_ERROR(WithContext(files.train(), examples.status()));
  stored.examples = *examples;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<StoredModel> StoredModel::Open(const Flags& flags, bool needs_labels) {
  const Path path = std::filesystem::is_directory(flags.model)
                        ? Path(flags.model) / "model.safetensors"
                        : Path(flags.model);
  ASSIGN_OR_RETURN(const SafetensorsFile file, SafetensorsFile::Open(path));
  ASSIGN_OR_RETURN(const Job job, SettingsFor(file, flags));
  const bool tokens = job.model().has_gpt();
  if (!needs_labels && tokens != flags.file.empty()) {
    return Invalid(tokens ? "a GPT goes on from --prompt, and takes no file"
                          : "name the file of rows to predict for");
  }

  StoredModel stored;
  if (file.card.has_value()) {
    stored.schema = file.card->schema();
  } else if (flags.file.empty()) {
    stored.schema.set_kind(Schema::TOKENS);
    stored.schema.set_tokens(Schema::IDS);
    stored.schema.set_vocabulary(std::max(job.model().gpt().vocabulary(), 1));
  }
  if (!flags.file.empty()) {
    RETURN_IF_ERROR(
        ReadData(job, file.card.has_value() ? &stored.schema : nullptr, needs_labels, stored));
  }
  RETURN_IF_ERROR(CheckModelFile(file, job, stored.schema, Roots()));
  if (!file.card.has_value()) RETURN_IF_ERROR(CheckForeignInputs(file, stored.schema));
  // That the machine has no GPU is of no interest here.
  spdlog::set_level(spdlog::level::warn);
  ASSIGN_OR_RETURN(stored.device, OpenDevice(DeviceOf(flags), flags.threads));
  const int rows = !tokens ? job.batch_size()
                   : flags.file.empty()
                       ? 1
                       : std::clamp(1024 / job.model().gpt().context(), 1, job.batch_size());
  ASSIGN_OR_RETURN(stored.predictor,
                   Predictor::Create(file, job.model(), stored.schema, rows, stored.device.get()));
  return stored;
}

}  // namespace tandem
