// CIFAR's binary version: each record is one or two label bytes, then 3 x 32 x 32 pixels.

#include "common/base/status.h"
#include "worker/data/formats/byte_reader.h"
#include "worker/data/formats/column_builder.h"
#include "worker/data/formats/readers.h"

namespace tandem {
namespace {

constexpr size_t kPixels = size_t{3} * 32 * 32;

// CIFAR-100 has a coarse label and then the fine one.
bool LabelsFit(std::string_view record, int label_bytes) {
  const auto byte = [&](size_t i) { return static_cast<uint8_t>(record[i]); };
  return label_bytes == 1 ? byte(0) < 10 : byte(0) < 20 && byte(1) < 100;
}

}  // namespace

std::optional<int> CifarLabelBytes(std::string_view head) {
  // The head of a short file is all of it, and its length settles a tie.
  const bool hundred_first = head.size() % (kPixels + 2) == 0;
  for (const int label_bytes : {hundred_first ? 2 : 1, hundred_first ? 1 : 2}) {
    bool fits = head.size() > kPixels;
    for (size_t at = 0; fits && at + 2 <= head.size(); at += kPixels + label_bytes) {
      fits = LabelsFit(head.substr(at), label_bytes);
    }
    if (fits) return label_bytes;
  }
  return std::nullopt;
}

absl::Status ReadCifar(const ScanRequest& request, Scan& scan) {
  LabelBuilder labels;
  for (const Path& file : request.files) {
    ASSIGN_OR_RETURN(const std::string head, ReadHead(file));
    const int label_bytes = CifarLabelBytes(head).value_or(1);
    ASSIGN_OR_RETURN(ByteReader reader, ByteReader::Open(file));
    std::string record(kPixels + label_bytes, '\0');
    for (size_t offset = 0;; offset += record.size()) {
      ASSIGN_OR_RETURN(const size_t read, reader.Read(record.data(), record.size()));
      if (read == 0) break;
      if (read < record.size() || !LabelsFit(record, label_bytes)) {
        return Invalid(file.string(), ": the CIFAR record at byte ", offset,
                       read < record.size() ? " is cut short" : " has a label out of range");
      }
      labels.AddNumber(record[label_bytes - 1]);
      RETURN_IF_ERROR(
          scan.AddRow(record[label_bytes - 1], absl::MakeSpan(record).subspan(label_bytes)));
    }
  }
  scan.schema.set_pixels(true);
  for (const int extent : {3, 32, 32}) scan.schema.add_shape(extent);
  return labels.Finish(request, *scan.schema.mutable_label(), /*indices=*/true);
}

}  // namespace tandem
