// A set of batches' numbers, kept as runs.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "google/protobuf/repeated_field.h"

namespace tandem {

class BatchSet {
 public:
  // In a message, each two values are the start of a run and its end, in ascending order.
  using Field = google::protobuf::RepeatedField<int64_t>;

  BatchSet() = default;
  // The batches from `begin` up to, and without, `end`.
  BatchSet(int64_t begin, int64_t end);

  static absl::StatusOr<BatchSet> Parse(const Field& field);
  Field ToField() const { return {bounds_.begin(), bounds_.end()}; }

  BatchSet operator|(const BatchSet& other) const;
  BatchSet operator&(const BatchSet& other) const;
  BatchSet operator-(const BatchSet& other) const;
  BatchSet& operator|=(const BatchSet& other) { return *this = *this | other; }
  BatchSet& operator-=(const BatchSet& other) { return *this = *this - other; }
  bool operator==(const BatchSet&) const = default;

  bool empty() const { return bounds_.empty(); }
  int64_t size() const;
  // The lowest number, in a set that is not empty.
  int64_t front() const { return bounds_.front(); }
  // The `count` lowest, or all.
  BatchSet First(int64_t count) const;

 private:
  // The numbers for which keep(in this set, in the other) holds.
  BatchSet Combine(const BatchSet& other, bool (*keep)(bool, bool)) const;

  std::vector<int64_t> bounds_;
};

}  // namespace tandem
