// Joins what several sets of files hold into the one schema that a job's workers share.
#pragma once

#include "absl/status/status.h"
#include "proto/schema.pb.h"

namespace tandem {

// A schema travels in one message, and in a model's header.
inline constexpr size_t kLargestSchema = 8 << 20;

// A key has 12 bits for its column.
inline constexpr int kMostHashedColumns = 4096;

// For a schema from a file: whether its parts agree with each other.
absl::Status Validate(const Schema& schema);

// Sorts the vocabularies, so that the order of the rows does not show.
absl::Status Normalize(Schema& schema);

// Adds another worker's part. Both are normalised, and so is the result.
absl::Status Merge(const Schema& part, Schema& whole);

// Refuses test data whose classes seem to have other names than the training data's.
absl::Status CheckLabels(const Schema& test, const Schema& training);

// Adds only the classes or characters of the test data. Features that training never saw stay
// unused.
absl::Status MergeLabels(const Schema& test, Schema& whole);

// A sentence on the examples that did not fit a context of that many tokens, or nothing.
std::string DescribeCutExamples(const Schema& schema, int context);

}  // namespace tandem
