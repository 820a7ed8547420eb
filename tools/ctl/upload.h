// `submit --upload` and `resume --upload`: sends a job's files to the coordinator.
#pragma once

#include "absl/status/statusor.h"
#include "proto/job.pb.h"
#include "tools/ctl/client.h"
#include "tools/ctl/flags.h"

namespace tandem {

// Uploads what the coordinator lacks of the job's files on this machine, with the progress on
// stderr, and returns the job with upload:// paths. Its relative paths have been resolved.
absl::StatusOr<Job> UploadInputs(const Client& client, const Job& job, const Flags& flags);
// Likewise, but only for the paths that `flags.overrides` give, which start at the current folder.
absl::StatusOr<Job> UploadOverriddenInputs(const Client& client, const Job& job,
                                           const Flags& flags);

// These two are for a job that was submitted without --upload from `flags.file`. The first says
// which of its relative paths exist here. The second adds to the job's outcome, if that is the
// failure to find a file that is here.
void NoteFilesLeftHere(const Flags& flags);
absl::Status SuggestUpload(const absl::Status& outcome, const Flags& flags);

}  // namespace tandem
