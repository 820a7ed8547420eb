// The sender's end of proto/uploads.proto.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/ctl/client.h"
#include "tools/ctl/local_upload.h"

namespace tandem {

absl::StatusOr<UploadLimits> AskUploadLimits(const Client& client);

// Hashes the files and sends those that the coordinator lacks, with the progress on stderr. After a
// break it goes on where it stopped, unless the coordinator stays away for `patience` seconds.
// `keep` is as in OfferRequest.
absl::StatusOr<UploadUrl> SendUpload(const Client& client, LocalUpload& upload,
                                     const std::vector<std::string>& keep, double patience);

}  // namespace tandem
