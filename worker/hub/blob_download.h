// Downloads one file from the hub, with resumption and verification.
#pragma once

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "common/base/file.h"
#include "worker/hub/cancellation.h"
#include "worker/hub/client.h"

namespace tandem::hf {

// Gets a line of text for the user. May be null.
using ProgressReport = std::function<void(const std::string&)>;

// Downloads `file` into BLOB.incomplete, continuing after the bytes already there, and renames the
// result to `blob` once its size and SHA-256 match `info`. Retries a broken transfer for as long as
// the retries make progress. The caller holds the blob's lock.
absl::Status DownloadBlob(const Client& client, const std::string& file, const FileInfo& info,
                          const Path& blob, const CancelCheck& cancelled,
                          const ProgressReport& progress);

}  // namespace tandem::hf
