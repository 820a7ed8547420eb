#include "worker/data/token_examples.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/base/status.h"
#include "worker/data/utf8.h"

namespace tandem {
namespace {

class Windows final : public Dataset {
 public:
  Windows(std::shared_ptr<const Scan> scan, std::vector<int32_t> ids, int context, int64_t begin,
          int64_t end)
      : scan_(std::move(scan)), ids_(std::move(ids)), context_(context), begin_(begin), end_(end) {}

  int64_t size() const override { return (end_ - begin_ - 1) / context_; }
  int64_t most_entries() const override { return context_; }

  // Training shifts each window, so that every pass cuts the text in other places.
  absl::Status Read(int64_t index, std::optional<uint64_t> noise, Example& example) const override {
    const auto shift = static_cast<int64_t>(noise.value_or(0) % context_);
    const size_t count = context_ + 1;
    example.scratch.resize(2 * count);
    const absl::Span<uint16_t> own(reinterpret_cast<uint16_t*>(example.scratch.data()), count);
    RETURN_IF_ERROR(
        scan_->ReadTokens(std::min(begin_ + index * context_ + shift, end_ - context_ - 1), own));
    example.indices.resize(count);
    std::ranges::transform(own, example.indices.begin(), [&](uint16_t id) { return ids_[id]; });
    example.labels.assign(example.indices.begin() + 1, example.indices.end());
    example.indices.pop_back();
    return absl::OkStatus();
  }

 private:
  std::shared_ptr<const Scan> scan_;
  std::vector<int32_t> ids_;
  int context_;
  int64_t begin_;
  int64_t end_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const Dataset>> TokenExamples(std::shared_ptr<const Scan> scan,
                                                             const Schema& schema, int context,
                                                             int64_t begin, int64_t end) {
  const Schema& own = scan->schema;
  if (own.kind() != Schema::TOKENS || own.tokens() == Schema::TOKENIZER ||
      own.tokens() != schema.tokens()) {
    return Invalid("the model reads tokens as ", Schema::Tokens_Name(schema.tokens()),
                   ", which this does not hold");
  }
  if (end - begin <= context) {
    return Invalid(end - begin, " tokens are too few for a context of ", context,
                   "; give more text, or lower the model's context");
  }
  std::vector<int32_t> ids(own.vocabulary());
  std::iota(ids.begin(), ids.end(), 0);
  for (int i = 0; i < own.alphabet_size(); ++i) {
    const auto place = std::ranges::lower_bound(schema.alphabet(), own.alphabet(i));
    if (place == schema.alphabet().end() || *place != own.alphabet(i)) {
      return Invalid("the character ", Quoted(ToUtf8(own.alphabet(i))),
                     " is not in the model's alphabet");
    }
    ids[i] = static_cast<int32_t>(place - schema.alphabet().begin());
  }
  if (own.vocabulary() > schema.vocabulary()) {
    return Invalid("the id ", own.vocabulary() - 1, " is beyond the model's vocabulary of ",
                   schema.vocabulary());
  }
  return std::make_shared<Windows>(std::move(scan), std::move(ids), context, begin, end);
}

}  // namespace tandem
