// Plain text, JSON Lines and Parquet, as characters or bytes.

#include "absl/container/flat_hash_map.h"
#include "worker/data/formats/json_lines.h"
#include "worker/data/formats/line_reader.h"
#include "worker/data/formats/objects.h"
#include "worker/data/formats/readers.h"
#include "worker/data/utf8.h"

namespace tandem {

absl::Status ReadText(const ScanRequest& request, Scan& scan) {
  const bool bytes = request.known != nullptr ? request.known->tokens() == Schema::BYTES
                                              : request.config.tokens() == DataConfig::BYTES;
  absl::flat_hash_map<char32_t, uint16_t> places;
  std::vector<uint16_t> tokens;
  const auto add = [&](std::string_view text, std::string_view end) {
    tokens.clear();
    for (std::string_view rest : {text, end}) {
      for (; bytes && !rest.empty(); rest.remove_prefix(1))
        tokens.push_back(static_cast<uint8_t>(rest[0]));
      while (!rest.empty()) {
        const auto [place, is_new] = places.try_emplace(TakeCodePoint(rest), places.size());
        if (is_new) scan.schema.add_alphabet(place->first);
        tokens.push_back(place->second);
      }
    }
    if (places.size() > kLargestVocabulary) {
      return Invalid("there are over ", kLargestVocabulary,
                     " distinct characters; set data.tokens: BYTES");
    }
    return tokens.empty() ? absl::OkStatus() : scan.AddTokens(tokens);
  };
  if (scan.format == DataConfig::TEXT) {
    for (const Path& file : request.files) {
      ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(file, request.config.encoding()));
      for (std::string_view line; lines.Next(line);) {
        const absl::Status added = add(line, "\n");
        if (absl::IsInvalidArgument(added)) return lines.ErrorAt(lines.number(), added.message());
        RETURN_IF_ERROR(added);
      }
      RETURN_IF_ERROR(lines.status());
    }
  } else {
    RETURN_IF_ERROR(ForEachObject(request, scan, [&](std::string_view object) {
      const auto document = ParseDocument(object, request.config.text_column());
      if (document.ok()) return add(*document, "");
      if (scan.format == DataConfig::PARQUET) return document.status();
      return Invalid(document.status().message(),
                     ". To train on the file's raw characters, add --set data.format=TEXT");
    }));
  }
  scan.schema.set_kind(Schema::TOKENS);
  scan.schema.set_tokens(bytes ? Schema::BYTES : Schema::CHARACTERS);
  scan.schema.set_vocabulary(bytes ? 256 : scan.schema.alphabet_size());
  return absl::OkStatus();
}

}  // namespace tandem
