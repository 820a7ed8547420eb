// The checkpoint format: checksummed parts of arrays, and a manifest that is written last. It does
// no I/O of its own.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/table/row_block.h"
#include "proto/checkpoint.pb.h"

namespace tandem {

inline constexpr const char* kManifestFile = "manifest.pb";
// The arrays that hold bytes, and not numbers.
inline constexpr const char* kGuestState = "guest_state";
inline constexpr const char* kGuestOptimizerState = "guest_optimizer_state";
inline constexpr const char* kGuestOwnState = "guest_own_state";

// Names sort as their numbers do.
std::string CheckpointName(uint64_t number);
std::string FileOf(const Manifest::Part& part);
// The path from the checkpoint's folder, which for an earlier checkpoint's file is ../NAME/FILE.
std::string FileOf(const Manifest::TablePart& part);
// Whether a checkpoint that is `model_only` holds that part.
bool IsOfModel(const Manifest::Part& part);
// Completes a manifest that has `incremental_ranges` with those ranges' parts in `base`, which is
// the manifest of the checkpoint with that number.
void InheritTableParts(const Manifest& base, uint64_t number, Manifest& manifest);
// The bytes of the manifest's file.
std::string EncodeManifest(Manifest manifest);

// What one member saves, copied to the host so that training can go on.
struct CheckpointShare {
  // Returns the place for the values of a new part.
  float* Add(std::string_view array, std::optional<int> rank, int64_t offset, int size);
  // Adds an array of bytes, padded to whole values.
  void AddBytes(std::string_view array, std::optional<int> rank, std::string_view bytes);
  // Fills in that part's checksum, and returns its file. A NaN or an infinity is an error, so no
  // checkpoint holds one.
  absl::StatusOr<std::string_view> Seal(int part);
  // Takes the next block of `rows`, lists it last among the table's parts, and returns its file. In
  // the end that is empty.
  absl::StatusOr<std::string> NextRows();
  // The manifest without all that a checkpoint that is `model_only` lacks.
  Manifest ModelOnly() const;
  // Of all its files. A table counts once its first block has been taken.
  int64_t TotalBytes() const;

  uint64_t number = 0;
  // As in CheckpointOrder.
  bool halt = false;
  Manifest manifest;
  // By part.
  std::vector<std::vector<float>> values;
  // A shard's part of the table, if there is one. It is too large to copy.
  std::optional<RowStream> rows;
};

// Damage is a DataLoss error, and a newer format a FailedPrecondition.
class CheckpointReader {
 public:
  // Returns the named file of the checkpoint.
  using Files = std::function<absl::StatusOr<std::string>(const std::string&)>;

  static absl::StatusOr<CheckpointReader> Open(Files files);

  const Manifest& manifest() const { return manifest_; }
  // Reads every part.
  absl::Status Verify() const;
  // Fills `values` with the array's from `offset` on, however the array was cut. What the
  // checkpoint lacks is left as it is.
  absl::Status Read(std::string_view array, std::optional<int> rank, int64_t offset,
                    absl::Span<float> values) const;

  absl::StatusOr<std::string> ReadBytes(std::string_view array, std::optional<int> rank,
                                        int64_t size) const;
  // Passes each row of the table to `take` once, in blocks and always in the same order, but only
  // from the parts that are `wanted`. That must be the same for all the parts of a range.
  absl::Status ReadTable(absl::FunctionRef<bool(const Manifest::TablePart&)> wanted,
                         absl::FunctionRef<absl::Status(const RowBlock&)> take) const;

  // Whether more than the model carries over: the checkpoint is not `model_only`, and `job` steps
  // and synchronises as the saved one did.
  bool HasStateFor(const Job& job) const;

 private:
  // An array, its rank or -1, and the end of a part.
  using Key = std::tuple<std::string, int, int64_t>;

  CheckpointReader(Files files, Manifest manifest);
  absl::StatusOr<std::string> ReadPart(const Manifest::Part& part) const;
  absl::StatusOr<RowBlock> ReadRows(const Manifest::TablePart& part) const;
  absl::StatusOr<std::string> ReadFile(const std::string& name, size_t size,
                                       uint64_t checksum) const;

  Files files_;
  Manifest manifest_;
  std::map<Key, int> parts_;
};

// As in "it has fc.bias [10] where the job has fc.bias [12]"; empty if no tensor differs.
std::string FirstDifference(const Layout& other, const Layout& wanted);

// Whether `saved` is `wanted` as release 0.2 of the Python package laid it out: with the names that
// PyTorch's wrappers give, and without the large buffers, which now come last.
bool IsEarlierGuestLayout(const Layout& saved, const Layout& wanted);

// Each names the difference, as the end of a sentence about the checkpoint.
absl::Status CheckSameModel(const ModelConfig& saved, const ModelConfig& wanted);
absl::Status CheckSameLayout(const Layout& saved, const Layout& wanted);

}  // namespace tandem
