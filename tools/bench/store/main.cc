// Stores one large object in S3, reads it back, compares it and removes it. Prints the speeds and
// this process's peak memory.
//
//   tools/bzl run //tools/bench/store -- s3://BUCKET/PREFIX GIGABYTES

#include <cstdint>
#include <fstream>
#include <iostream>
#include <memory>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "common/base/clock.h"
#include "common/base/process.h"
#include "common/base/random.h"
#include "common/store/s3_store.h"

namespace tandem {
namespace {

// The file takes almost no disk. Each megabyte starts with its offset, so a misplaced part shows.
absl::Status WriteSparseFile(const Path& path, int64_t size) {
  ASSIGN_OR_RETURN(const std::unique_ptr<AtomicFile> file, AtomicFile::Create(path));
  for (int64_t offset = 0; offset < size; offset += 1'000'000)
    RETURN_IF_ERROR(file->WriteAt(offset, absl::StrCat(offset)));
  RETURN_IF_ERROR(file->WriteAt(size - 1, "."));
  return file->Commit();
}

absl::Status ReadAndCompare(Store& store, const std::string& key, const Path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string expected;
  RETURN_IF_ERROR(store.Read(key, [&](std::string_view piece) {
    expected.resize(piece.size());
    return file.read(expected.data(), std::ssize(piece)) && piece == expected
               ? absl::OkStatus()
               : absl::DataLossError("the object differs from the file");
  }));
  return file.peek() == EOF ? absl::OkStatus() : absl::DataLossError("the object is too short");
}

absl::Status BenchStore(const std::string& url, int64_t size) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Store> store, OpenS3Store(url));
  ASSIGN_OR_RETURN(const auto folder, TemporaryDirectory::Create());
  const Path file = folder->path() / "object";
  RETURN_IF_ERROR(WriteSparseFile(file, size));
  const std::string key = absl::StrCat("bench-", absl::Hex(RandomId()));
  const auto report = [&](const char* verb, double start) {
    const double seconds = Now() - start;
    const double megabytes = static_cast<double>(size) / 1e6;
    absl::PrintF("%s %.0f MB in %.1f s, %.0f MB/s; peak memory %.0f MB\n", verb, megabytes, seconds,
                 megabytes / seconds, static_cast<double>(PeakMemoryBytes()) / 1e6);
  };
  double start = Now();
  RETURN_IF_ERROR(store->PutFile(key, file));
  const absl::Cleanup remove = [&] { store->Remove(key).IgnoreError(); };
  report("stored", start);
  start = Now();
  RETURN_IF_ERROR(ReadAndCompare(*store, key, file));
  report("read and compared", start);
  return absl::OkStatus();
}

}  // namespace
}  // namespace tandem

int main(int argc, char** argv) {
  double gigabytes = 0;
  const bool parsed = argc == 3 && absl::SimpleAtod(argv[2], &gigabytes);
  const absl::Status status =
      parsed && gigabytes >= 0.001 && gigabytes <= 5000
          ? tandem::BenchStore(argv[1], static_cast<int64_t>(gigabytes * 1e9))
          : tandem::Invalid("usage: store s3://BUCKET/PREFIX GIGABYTES, from 0.001 to 5000");
  if (!status.ok()) std::cerr << "error: " << status.message() << "\n";
  return tandem::ExitStatus(status);
}
