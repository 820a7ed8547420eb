#include "worker/data/packed_examples.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "common/base/status.h"
#include "kernels/ops/loss.h"
#include "worker/data/formats/documents.h"

namespace tandem {
namespace {

uint32_t IdAt(absl::Span<const uint8_t> piece, size_t i) {
  return ops::Load<uint32_t>(&piece[i * sizeof(uint32_t)]);
}

// A piece's last id is only a label.
int InputsOf(absl::Span<const uint8_t> piece) {
  return static_cast<int>(piece.size() / sizeof(uint32_t)) - 1;
}

class Packed final : public Dataset {
 public:
  Packed(std::shared_ptr<const Scan> scan, int context, std::vector<std::vector<int64_t>> examples,
         int64_t targets)
      : scan_(std::move(scan)),
        context_(context),
        examples_(std::move(examples)),
        targets_(targets) {}

  int64_t size() const override { return std::ssize(examples_); }
  int64_t most_entries() const override { return context_; }
  std::optional<double> mean_labels() const override {
    return static_cast<double>(targets_) / static_cast<double>(size());
  }

  // The padding counts as more of the last piece.
  absl::Status Read(int64_t index, std::optional<uint64_t> /*noise*/,
                    Example& example) const override {
    example.indices.assign(context_, 0);
    example.labels.assign(context_, ops::kNoLabel);
    example.positions.resize(context_);
    int at = 0;
    for (const int64_t piece : examples_[index]) {
      RETURN_IF_ERROR(scan_->ReadRow(piece, example.scratch).status());
      std::iota(example.positions.begin() + at, example.positions.end(), 0);
      for (int i = 0; i < InputsOf(example.scratch); ++i, ++at) {
        example.indices[at] = static_cast<int32_t>(IdAt(example.scratch, i) & ~kTargetBit);
        if (const uint32_t next = IdAt(example.scratch, i + 1); (next & kTargetBit) != 0)
          example.labels[at] = static_cast<int32_t>(next & ~kTargetBit);
      }
    }
    return absl::OkStatus();
  }

 private:
  std::shared_ptr<const Scan> scan_;
  int context_;
  std::vector<std::vector<int64_t>> examples_;
  int64_t targets_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const Dataset>> PackedExamples(std::shared_ptr<const Scan> scan,
                                                              const std::vector<int64_t>& pieces,
                                                              int context) {
  struct Counts {
    int inputs;
    int targets;
  };
  std::vector<Counts> counts;
  RETURN_IF_ERROR(scan->ForEachRow([&](double /*label*/, absl::Span<uint8_t> piece) {
    Counts& own = counts.emplace_back(InputsOf(piece), 0);
    for (int i = 1; i <= own.inputs; ++i) own.targets += (IdAt(piece, i) & kTargetBit) != 0 ? 1 : 0;
  }));

  std::vector<std::vector<int64_t>> examples;
  // The examples that are not full, by the room that they have left.
  std::multimap<int, size_t> open;
  int64_t targets = 0;
  for (const int64_t piece : pieces) {
    auto place = open.lower_bound(counts[piece].inputs);
    if (place == open.end()) {
      place = open.emplace(context, examples.size());
      examples.emplace_back();
    }
    const auto [room, example] = *place;
    open.erase(place);
    if (room > counts[piece].inputs) open.emplace(room - counts[piece].inputs, example);
    examples[example].push_back(piece);
    targets += counts[piece].targets;
  }
  return std::make_shared<Packed>(std::move(scan), context, std::move(examples), targets);
}

absl::StatusOr<std::shared_ptr<const Dataset>> PackedExamples(
    const std::shared_ptr<const Scan>& scan, int context) {
  std::vector<int64_t> pieces(scan->rows());
  std::iota(pieces.begin(), pieces.end(), 0);
  return PackedExamples(scan, pieces, context);
}

}  // namespace tandem
