// Which files the readers would open for one of a job's inputs, on a disk or in a bucket.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/inputs/job_inputs.h"
#include "common/store/store.h"
#include "proto/uploads.pb.h"

namespace tandem {

struct FileSelection {
  // The files' names and sizes, with no hashes.
  UploadManifest ToManifest() const;

  // The key of the folder that holds all the files. It is empty or ends in "/".
  std::string base;
  // What a reader is to be given within a copy of that folder.
  std::string name;
  // By their names within it.
  std::map<std::string, BlobInfo> files;
};

// The numbers that "{rank}" stands for. The parts from `optional_from` on may be missing.
struct RankRange {
  // All that the job's workers may have.
  static RankRange Of(const Job& job);
  static RankRange Only(int rank) { return {rank, rank + 1, rank + 1}; }

  int first = 0;
  int optional_from = 1;
  int end = 1;
};

// `input.path` is a key of `store`. The selection has the files of a glob, a folder's pictures or
// Parquet files, an array's labels, and a model's settings and tokenizer, but nothing else that
// lies beside them. `cancelled` may be null.
absl::StatusOr<FileSelection> SelectFiles(Store& store, const JobInput& input, RankRange ranks,
                                          const std::function<bool()>& cancelled = nullptr);

// The indices of the files that a worker of that rank reads, of a selection with this `name`.
std::vector<int> FilesOfRank(const UploadManifest& manifest, const std::string& name, int rank);

// The folder above the first wildcard or "{rank}", or else above the file, with its last slash.
std::string_view FolderAboveWildcards(std::string_view pattern);

}  // namespace tandem
