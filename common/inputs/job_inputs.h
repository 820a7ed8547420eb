// The fields of a job that name files to read.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "proto/job.pb.h"

namespace tandem {

inline constexpr std::string_view kUploadScheme = "upload://";
inline constexpr std::string_view kS3Scheme = "s3://";

inline bool IsRemote(std::string_view path) {
  return path.starts_with(kUploadScheme) || path.starts_with(kS3Scheme);
}

struct JobInput {
  // What reads the path, which decides what else is read beside it.
  enum class Kind : uint8_t {
    // Examples or labels: a file, a glob or a folder of images.
    kData,
    // The same, where an array's labels are to be found by its name.
    kDataAndLabels,
    // A safetensors file.
    kWeights,
    // A model as transformers saves it: a folder, a file in one, or a name on the hub.
    kPretrained,
    // Likewise, without its weights.
    kTokenizer,
  };

  bool is_data() const { return kind == Kind::kData || kind == Kind::kDataAndLabels; }
  // Whether `path` has the form of a name on the hub, in a field that takes one.
  bool MayBeOnHub() const;

  // As in "data.train".
  std::string_view field;
  Kind kind;
  std::string path;
};

// Those that are set.
std::vector<JobInput> InputsOf(const Job& job);
// The job with each of those paths replaced.
absl::StatusOr<Job> RewriteInputs(
    Job job, absl::FunctionRef<absl::StatusOr<std::string>(const JobInput&)> rewrite);

// upload://HASH/NAME, where NAME is a file, a glob or a folder within the upload.
struct UploadUrl {
  static absl::StatusOr<UploadUrl> Parse(std::string_view url);
  std::string ToString() const;

  std::string hash;
  std::string name;
};

}  // namespace tandem
