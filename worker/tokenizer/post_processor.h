// The `post_processor` of a tokenizer.json, which puts special tokens around a text.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/tokenizer/json_field.h"

namespace tandem::tokenization {

// The template for a single text. That for a pair of texts is not read.
struct PostProcessor {
  // Refuses an id of `id_limit` or more, for which a model would have no embedding.
  static absl::StatusOr<PostProcessor> Parse(const JsonField& field, int32_t id_limit);

  std::vector<int32_t> before;
  std::vector<int32_t> after;
};

}  // namespace tandem::tokenization
