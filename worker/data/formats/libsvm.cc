// LIBSVM: a label and then INDEX:VALUE pairs on each line.

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "kernels/ops/portable.h"
#include "worker/data/formats/column_builder.h"
#include "worker/data/formats/line_reader.h"
#include "worker/data/formats/readers.h"

namespace tandem {
namespace {

constexpr uint64_t kLastIndex = uint64_t{1} << 28;
// Later features are left unscaled, to keep the schema small.
constexpr size_t kMostScales = 1 << 22;

bool IsSpace(char c) { return c == ' ' || c == '\t'; }

// Takes the next word off `line`. It is empty at the end, and at a comment.
std::string_view NextWord(std::string_view& line) {
  size_t start = 0;
  while (start < line.size() && IsSpace(line[start])) ++start;
  size_t end = start;
  while (end < line.size() && !IsSpace(line[end]) && line[end] != '#') ++end;
  const std::string_view word(line.data() + start, end - start);
  line.remove_prefix(end);
  return word;
}

absl::Status ParseFeatures(const LineReader& lines, std::string_view line, bool keys,
                           std::vector<Entry>& row) {
  row.clear();
  for (const char *at = line.begin(), *end = line.end(); at != end && *at != '#';) {
    if (IsSpace(*at)) {
      ++at;
      continue;
    }
    const char* word = at;
    uint64_t index = 0;
    for (; at != end && absl::ascii_isdigit(*at) && at - word < 18; ++at)
      index = 10 * index + (*at - '0');
    const char* colon = at;
    while (at != end && !IsSpace(*at) && *at != '#') ++at;
    const std::optional<double> value =
        colon != word && colon != at && *colon == ':' ? ParseNumber({colon + 1, at}) : std::nullopt;
    if (!value.has_value()) {
      if (std::string_view(word, at).starts_with("qid:")) continue;
      return lines.ErrorAt(lines.number(), Quoted({word, at}),
                           " is not INDEX:VALUE with a finite value");
    }
    if (keys && index > UINT32_MAX)
      return lines.ErrorAt(lines.number(), "the index ", index, " is over the limit of ",
                           UINT32_MAX);
    if (!keys && index > kLastIndex) {
      return lines.ErrorAt(lines.number(),
                           absl::StrFormat("the index %d would need %.0f GB on each worker, and "
                                           "the limit is %d; renumber the features",
                                           index, 24e-9 * static_cast<double>(index), kLastIndex));
    }
    row.push_back({static_cast<uint32_t>(index), static_cast<float>(*value)});
  }
  if (std::ranges::adjacent_find(row, std::greater_equal(), &Entry::index) == row.end()) {
    return absl::OkStatus();
  }
  std::ranges::sort(row, {}, &Entry::index);
  const auto twice = std::ranges::adjacent_find(row, {}, &Entry::index);
  if (twice == row.end()) return absl::OkStatus();
  return lines.ErrorAt(lines.number(), "the index ", twice->index, " comes twice");
}

void NoteScale(const Entry& entry, std::string& scales) {
  if (entry.index >= kMostScales || entry.value == 0) return;
  if (entry.index >= scales.size()) scales.resize(entry.index + 1);
  // The float's biased exponent, rounded up, plus one.
  const int32_t scale = ops::Min(((ops::MagnitudeKey(entry.value) - 1) >> 23) + 2, 254);
  char& most = scales[entry.index];
  most = static_cast<char>(std::max<int32_t>(static_cast<uint8_t>(most), scale));
}

}  // namespace

bool LooksLikeLibsvm(std::string_view line) {
  if (!ParseNumber(NextWord(line)).has_value()) return false;
  const std::string_view pair = NextWord(line);
  const size_t colon = pair.find(':');
  return colon != std::string_view::npos && pair.find_first_of(",;") == std::string_view::npos &&
         (pair.starts_with("qid:") || ParseNumber(pair.substr(0, colon)).has_value());
}

absl::Status ReadLibsvm(const ScanRequest& request, Scan& scan) {
  LabelBuilder labels;
  std::vector<Entry> row;
  uint32_t base = 1;
  uint32_t last = 0;
  std::string scales;
  for (const Path& file : request.files) {
    ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(file, request.config.encoding()));
    for (std::string_view line; lines.Next(line);) {
      std::string_view rest = line;
      const std::string_view word = NextWord(rest);
      if (word.empty()) continue;
      const std::optional<double> label = ParseNumber(word);
      if (!label.has_value() && request.needs_labels) {
        return lines.ErrorAt(
            lines.number(), "a row starts with one number, its label, and not with ", Quoted(word));
      }
      RETURN_IF_ERROR(ParseFeatures(lines, label.has_value() ? rest : line, request.hashed, row));
      if (request.needs_labels) labels.AddNumber(*label);
      if (!row.empty()) {
        base = std::min(base, row.front().index);
        last = std::max(last, row.back().index);
      }
      // A zero that is written out is the same as one that is not.
      std::erase_if(row, [](const Entry& entry) { return entry.value == 0; });
      for (const Entry& entry : row) NoteScale(entry, scales);
      RETURN_IF_ERROR(scan.AddRow(label.value_or(0), absl::MakeSpan(row)));
    }
    RETURN_IF_ERROR(lines.status());
  }
  scan.schema.set_kind(Schema::SPARSE);
  scan.schema.set_hashed(request.hashed);
  scan.schema.set_index_base(base);
  scan.schema.set_last_index(std::max(last, base));
  scan.schema.set_scales(std::move(scales));
  if (const Schema* known = request.known;
      known != nullptr && (last > known->last_index() || base < known->index_base())) {
    scan.notes.push_back(absl::StrCat("features outside ", known->index_base(), " to ",
                                      known->last_index(),
                                      ", which training never saw, are left out"));
  }
  return labels.Finish(request, *scan.schema.mutable_label());
}

}  // namespace tandem
