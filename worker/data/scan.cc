#include "worker/data/scan.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/escaping.h"
#include "common/base/status.h"

namespace tandem {
namespace {

struct RowEnd {
  int64_t offset;
  double label;
};

}  // namespace

absl::Status TextStore::Add(std::string_view text) {
  if (!text.empty()) RETURN_IF_ERROR(text_.Append(text.data(), text.size()));
  const int64_t end = text_.size();
  return ends_.Append(&end, sizeof(end));
}

absl::StatusOr<std::string> TextStore::Read(int64_t index) const {
  std::array<int64_t, 2> ends{};
  const size_t count = index == 0 ? 1 : 2;
  RETURN_IF_ERROR(ends_.Read(static_cast<int64_t>((index + 1 - count) * sizeof(int64_t)),
                             count * sizeof(int64_t), &ends[2 - count]));
  std::string text(ends[1] - ends[0], '\0');
  if (!text.empty()) RETURN_IF_ERROR(text_.Read(ends[0], text.size(), text.data()));
  return text;
}

Scan::Scan(size_t memory_budget, std::function<bool()> cancelled)
    : kept(memory_budget / 4),
      cancelled_(std::move(cancelled)),
      data_(memory_budget),
      index_(memory_budget / 4) {}

absl::Status Scan::AddBytes(double label, const void* bytes, size_t size) {
  if (rows_++ % 64 == 0 && cancelled_ != nullptr && cancelled_()) return absl::CancelledError();
  longest_row_ = std::max(longest_row_, size);
  RETURN_IF_ERROR(data_.Append(bytes, size));
  const RowEnd end{data_.size(), label};
  return index_.Append(&end, sizeof(end));
}

absl::Status Scan::AddEqualRows(absl::Span<const double> labels, const void* bytes, size_t size) {
  if (cancelled_ != nullptr && cancelled_()) return absl::CancelledError();
  if (labels.empty()) return absl::OkStatus();
  const auto row_size = static_cast<int64_t>(size / labels.size());
  longest_row_ = std::max<size_t>(longest_row_, row_size);
  std::vector<RowEnd> ends(labels.size());
  int64_t end = data_.size();
  for (size_t i = 0; i < labels.size(); ++i) ends[i] = {end += row_size, labels[i]};
  rows_ += std::ssize(labels);
  RETURN_IF_ERROR(data_.Append(bytes, size));
  return index_.Append(ends.data(), ends.size() * sizeof(RowEnd));
}

absl::Status Scan::AddTokens(absl::Span<const uint16_t> tokens) {
  if (cancelled_ != nullptr && cancelled_()) return absl::CancelledError();
  return data_.Append(tokens.data(), 2 * tokens.size());
}

absl::StatusOr<double> Scan::ReadRow(int64_t row, std::vector<uint8_t>& bytes) const {
  // The end of the row before is this one's start.
  std::array<RowEnd, 2> ends{};
  const size_t count = row == 0 ? 1 : 2;
  RETURN_IF_ERROR(index_.Read(static_cast<int64_t>((row + 1 - count) * sizeof(RowEnd)),
                              count * sizeof(RowEnd), &ends[2 - count]));
  bytes.reserve(longest_row_);
  bytes.resize(ends[1].offset - ends[0].offset);
  RETURN_IF_ERROR(data_.Read(ends[0].offset, bytes.size(), bytes.data()));
  return ends[1].label;
}

absl::Status Scan::ForEachRow(absl::FunctionRef<void(double, absl::Span<uint8_t>)> take) const {
  const auto batch = static_cast<int64_t>((1 << 18) / (longest_row_ + sizeof(RowEnd)) + 1);
  std::vector<RowEnd> ends;
  std::vector<uint8_t> bytes;
  for (int64_t first = 0, start = 0; first < rows_; first += batch) {
    ends.resize(std::min(batch, rows_ - first));
    RETURN_IF_ERROR(
        index_.Read(first * int64_t{sizeof(RowEnd)}, ends.size() * sizeof(RowEnd), ends.data()));
    bytes.resize(ends.back().offset - start);
    RETURN_IF_ERROR(data_.Read(start, bytes.size(), bytes.data()));
    absl::Span<uint8_t> rest(bytes);
    for (const RowEnd& end : ends) {
      const size_t size = end.offset - std::exchange(start, end.offset);
      take(end.label, rest.first(size));
      rest.remove_prefix(size);
    }
  }
  return absl::OkStatus();
}

std::string Quoted(std::string_view text) {
  size_t size = std::min<size_t>(text.size(), 60);
  while (size < text.size() && size > 0 && (text[size] & 0xc0) == 0x80) --size;
  return absl::StrCat("\"", absl::Utf8SafeCEscape(text.substr(0, size)),
                      size < text.size() ? "...\"" : "\"");
}

}  // namespace tandem
