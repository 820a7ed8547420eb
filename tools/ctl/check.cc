// `tandem check`: validates a job, server or worker file, whichever it is.

#include <algorithm>
#include <array>
#include <iostream>

#include "common/config/load.h"
#include "tools/ctl/commands.h"
#include "tools/ctl/job_roots.h"
#include "worker/daemon/gpu_workers.h"
#include "worker/remote/bucket_input.h"

namespace tandem {
namespace {

struct Reading {
  const char* kind;
  int known_fields;
  absl::Status status;
};

template <typename Config>
Reading ReadAs(const char* kind, const Flags& flags) {
  return {kind, CountKnownFields(flags.file, Config()),
          LoadConfig<Config>(flags.file, flags.overrides).status()};
}

// The machine that will run the file may have any GPUs.
absl::Status CheckGpus(const WorkerConfig& config) {
  if (config.gpus().empty()) return absl::OkStatus();
  std::optional<std::vector<std::string>> visible;
  if (config.gpus() == "all") visible.emplace(1, "0");
  return PlanGpuWorkers(config, visible).status();
}

// A missing file is no error: under `submit` the paths start at each worker's data_root, and a
// worker may have other rights on S3.
absl::Status CheckInputs(const Job& job) {
  for (const JobInput& input : InputsOf(job)) {
    if (input.path.starts_with(kUploadScheme)) {
      RETURN_IF_ERROR(WithContext(input.field, UploadUrl::Parse(input.path).status()));
    } else if (input.path.starts_with(kS3Scheme)) {
      const absl::Status found = BucketInput::Find(input, RankRange::Of(job), Roots()).status();
      if (!found.ok()) std::cerr << "warning: " << input.field << ": " << found.message() << "\n";
    } else if (!input.MayBeOnHub() && !ExistsHere(input)) {
      std::cerr << "warning: " << input.path
                << " is missing here, which `tandem run` would refuse\n";
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckFile(const Flags& flags) {
  std::array readings = {ReadAs<Job>("job", flags), ReadAs<WorkerConfig>("worker", flags),
                         ReadAs<ServerConfig>("server", flags)};
  // The first of equals wins. A file that could be either is more likely a server's if it listens.
  if (LoadConfig<WorkerConfig>(flags.file, flags.overrides).value_or(WorkerConfig()).has_listen())
    std::swap(readings[1], readings[2]);
  // An empty file is a worker's with every default, but more likely a mistake.
  const Reading& best = *std::ranges::max_element(readings, {}, [](const Reading& reading) {
    return std::pair(reading.known_fields, reading.known_fields > 0 && reading.status.ok());
  });
  // A file that cannot be read, or has a syntax error, fails alike as every kind.
  const auto fails_and_ties = [&](const Reading& reading) {
    return !reading.status.ok() && reading.known_fields == best.known_fields;
  };
  if (std::ranges::all_of(readings, fails_and_ties) && readings[0].status != readings[1].status) {
    return Invalid(flags.file, " could be any kind of file, and is valid as none.\n  As a job: ",
                   readings[0].status.message(), "\n  As a worker: ", readings[1].status.message(),
                   "\n  As a server: ", readings[2].status.message());
  }
  RETURN_IF_ERROR(best.status);
  RETURN_IF_ERROR(WithContext(
      flags.file,
      CheckGpus(LoadConfig<WorkerConfig>(flags.file, flags.overrides).value_or(WorkerConfig()))));
  RETURN_IF_ERROR(CheckInputs(LoadConfig<Job>(flags.file, flags.overrides).value_or(Job())));
  std::cout << flags.file << " is a valid " << best.kind << " file\n";
  return absl::OkStatus();
}

}  // namespace tandem
