#include "common/inputs/job_inputs.h"

#include <utility>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/hub_name.h"
#include "common/base/safe_file_name.h"
#include "common/base/sha256.h"
#include "common/base/status.h"

namespace tandem {
namespace {

using Kind = JobInput::Kind;

// Each input that is set, and where `job` holds its path.
std::vector<std::pair<JobInput, std::string*>> FieldsOf(Job& job) {
  std::vector<std::pair<JobInput, std::string*>> fields;
  const auto add = [&](std::string_view field, Kind kind, std::string* path) {
    if (!path->empty()) fields.emplace_back(JobInput{field, kind, *path}, path);
  };
  if (job.has_data()) {
    DataConfig& data = *job.mutable_data();
    const Kind examples = data.train_labels().empty() ? Kind::kDataAndLabels : Kind::kData;
    if (data.has_train()) add("data.train", examples, data.mutable_train());
    if (data.has_test())
      add("data.test", data.test_labels().empty() ? examples : Kind::kData, data.mutable_test());
    if (data.has_train_labels()) add("data.train_labels", Kind::kData, data.mutable_train_labels());
    if (data.has_test_labels()) add("data.test_labels", Kind::kData, data.mutable_test_labels());
    if (data.has_tokenizer()) add("data.tokenizer", Kind::kTokenizer, data.mutable_tokenizer());
  }
  if (job.has_init())
    add("init", job.model().has_llama() ? Kind::kPretrained : Kind::kWeights, job.mutable_init());
  return fields;
}

}  // namespace

bool JobInput::MayBeOnHub() const {
  return (kind == Kind::kPretrained || kind == Kind::kTokenizer) && IsHubName(path);
}

std::vector<JobInput> InputsOf(const Job& job) {
  Job copy = job;
  std::vector<JobInput> inputs;
  for (auto& [input, path] : FieldsOf(copy)) inputs.push_back(std::move(input));
  return inputs;
}

absl::StatusOr<Job> RewriteInputs(
    Job job, absl::FunctionRef<absl::StatusOr<std::string>(const JobInput&)> rewrite) {
  for (const auto& [input, path] : FieldsOf(job)) {
    absl::StatusOr<std::string> rewritten = rewrite(input);
    RETURN_IF_ERROR(WithContext(input.field, rewritten.status()));
    *path = *std::move(rewritten);
  }
  return job;
}

absl::StatusOr<UploadUrl> UploadUrl::Parse(std::string_view url) {
  std::pair<std::string, std::string> parts =
      absl::StrSplit(absl::StripPrefix(url, kUploadScheme), absl::MaxSplits('/', 1));
  if (!url.starts_with(kUploadScheme) || !IsSha256(parts.first) || !IsSafeFileName(parts.second))
    return Invalid(url, " is not upload://HASH/NAME, as `tandem submit --upload` writes it");
  return UploadUrl{std::move(parts.first), std::move(parts.second)};
}

std::string UploadUrl::ToString() const { return absl::StrCat(kUploadScheme, hash, "/", name); }

}  // namespace tandem
