#include "tools/ctl/upload.h"

#include <algorithm>
#include <array>
#include <iostream>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "common/config/load.h"
#include "common/inputs/manifest.h"
#include "tools/ctl/job_roots.h"
#include "tools/ctl/local_upload.h"
#include "tools/ctl/upload_sender.h"
#include "worker/data/parquet/parquet_folder.h"

namespace tandem {
namespace {

bool DealsRowGroups(const Job& job, const UploadManifest& manifest) {
  return job.data().deal_row_groups() &&
         std::ranges::any_of(manifest.files(), [](const UploadManifest::File& file) {
           return IsNamedAsParquet(file.name());
         });
}

absl::StatusOr<Job> UploadThese(const Client& client, const Job& job,
                                const std::vector<JobInput>& inputs, const Flags& flags) {
  // Every input is found and measured before any is read.
  ASSIGN_OR_RETURN(const UploadLimits limits, AskUploadLimits(client));
  std::map<std::string_view, LocalUpload> uploads;
  for (const JobInput& input : inputs) {
    if (IsRemote(input.path) || input.MayBeOnHub()) continue;
    absl::StatusOr<LocalUpload> upload = LocalUpload::Find(input, RankRange::Of(job));
    RETURN_IF_ERROR(WithContext(input.field, upload.status()));
    if (job.data().partitioned() && input.field == "data.train" &&
        !absl::StrContains(input.path, "{rank}") && !DealsRowGroups(job, upload->manifest())) {
      return Invalid(
          "data.train needs {rank} in its path, or every worker would get the same part");
    }
    RETURN_IF_ERROR(
        WithContext(input.field, CheckUploadSize(CountedBytes(upload->manifest()), limits)));
    uploads.emplace(input.field, *std::move(upload));
  }
  std::vector<std::string> keep;
  for (const JobInput& input : InputsOf(job)) {
    if (const auto url = UploadUrl::Parse(input.path); url.ok()) keep.push_back(url->hash);
  }
  return RewriteInputs(job, [&](const JobInput& input) -> absl::StatusOr<std::string> {
    const auto found = uploads.find(input.field);
    if (found == uploads.end()) return input.path;
    ASSIGN_OR_RETURN(const UploadUrl url, SendUpload(client, found->second, keep, flags.patience));
    keep.push_back(url.hash);
    return url.ToString();
  });
}

// The job's inputs, as they are written, that `tandem run` would find on this machine.
std::vector<JobInput> InputsFoundHere(const Flags& flags) {
  std::vector<JobInput> written =
      InputsOf(LoadConfig<Job>(flags.file, flags.overrides, Paths::kKeep).value_or(Job()));
  const std::vector<JobInput> resolved =
      InputsOf(LoadConfig<Job>(flags.file, flags.overrides).value_or(Job()));
  std::erase_if(written, [&](const JobInput& input) {
    const auto here = std::ranges::find(resolved, input.field, &JobInput::field);
    return here == resolved.end() || !Path(here->path).is_absolute() || !ExistsHere(*here);
  });
  return written;
}

}  // namespace

absl::StatusOr<Job> UploadInputs(const Client& client, const Job& job, const Flags& flags) {
  return UploadThese(client, job, InputsOf(job), flags);
}

absl::StatusOr<Job> UploadOverriddenInputs(const Client& client, const Job& job,
                                           const Flags& flags) {
  Job given;
  ConfigFile overrides(&given, Paths::kResolve);
  for (const std::string& assignment : flags.overrides)
    RETURN_IF_ERROR(overrides.Override(assignment));
  std::vector<JobInput> inputs;
  const std::vector<JobInput> resolved = InputsOf(given);
  // What is read beside a path depends on the whole job.
  for (const JobInput& input : InputsOf(job)) {
    const auto found = std::ranges::find(resolved, input.field, &JobInput::field);
    if (found != resolved.end()) inputs.push_back({input.field, input.kind, found->path});
  }
  if (inputs.empty())
    return Invalid("--upload needs the paths to send, as in --set data.train=PATH");
  return UploadThese(client, job, inputs, flags);
}

void NoteFilesLeftHere(const Flags& flags) {
  for (const JobInput& input : InputsFoundHere(flags)) {
    if (Path(input.path).is_absolute()) continue;
    std::cerr << "note: each worker looks for " << input.path
              << " under its data_root; --upload would bring the job's files from this machine\n";
    return;
  }
}

absl::Status SuggestUpload(const absl::Status& outcome, const Flags& flags) {
  // How the readers and a worker's roots say that they have no such file.
  constexpr std::array<std::string_view, 5> kNotThere = {
      "No such file", "no file matches", "matches no file", "there is no folder", "lies outside"};
  const auto mentions = [&](std::string_view text) {
    return absl::StrContains(outcome.message(), text);
  };
  if (std::ranges::none_of(kNotThere, mentions)) return outcome;
  for (const JobInput& input : InputsFoundHere(flags)) {
    if (!mentions(input.path.substr(0, input.path.find("{rank}")))) continue;
    return {outcome.code(), absl::StrCat(outcome.message(), ". This machine has ", input.path,
                                         ", and `submit --upload` would bring it")};
  }
  return outcome;
}

}  // namespace tandem
