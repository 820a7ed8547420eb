// Text, as characters or bytes, and files of token ids.

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "worker/data/formats/line_reader.h"
#include "worker/data/formats/readers.h"
#include "worker/data/utf8.h"

namespace tandem {
namespace {

constexpr size_t kMostTokens = 65536;

}  // namespace

absl::Status ReadText(const ScanRequest& request, Scan& scan) {
  const bool bytes = request.known != nullptr ? request.known->tokens() == Schema::BYTES
                                              : request.config.tokens() == DataConfig::BYTES;
  absl::flat_hash_map<char32_t, uint16_t> places;
  std::vector<uint16_t> tokens;
  for (const Path& file : request.files) {
    ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(file, request.config.encoding()));
    for (std::string_view line; lines.Next(line);) {
      tokens.clear();
      for (std::string_view rest : {line, std::string_view("\n")}) {
        for (; bytes && !rest.empty(); rest.remove_prefix(1))
          tokens.push_back(static_cast<uint8_t>(rest[0]));
        while (!rest.empty()) {
          const auto [place, is_new] = places.try_emplace(TakeCodePoint(rest), places.size());
          if (is_new) scan.schema.add_alphabet(place->first);
          tokens.push_back(place->second);
        }
      }
      if (places.size() > kMostTokens) {
        return lines.ErrorAt(lines.number(), "there are over ", kMostTokens,
                             " distinct characters; set data.tokens: BYTES");
      }
      RETURN_IF_ERROR(scan.AddTokens(tokens));
    }
    RETURN_IF_ERROR(lines.status());
  }
  scan.schema.set_kind(Schema::TOKENS);
  scan.schema.set_tokens(bytes ? Schema::BYTES : Schema::CHARACTERS);
  scan.schema.set_vocabulary(bytes ? 256 : scan.schema.alphabet_size());
  return absl::OkStatus();
}

absl::Status ReadTokenIds(const ScanRequest& request, Scan& scan) {
  std::vector<uint16_t> buffer(1 << 16);
  int vocabulary = 0;
  for (const Path& file : request.files) {
    ASSIGN_OR_RETURN(ByteReader reader, ByteReader::Open(file));
    for (size_t total = 0, read = 2 * buffer.size(); read == 2 * buffer.size(); total += read) {
      ASSIGN_OR_RETURN(read, reader.Read(buffer.data(), 2 * buffer.size()));
      if (read % 2 != 0) {
        return Invalid(file.string(), " ends at byte ", total + read,
                       ", in the middle of a 16-bit id");
      }
      const absl::Span<const uint16_t> tokens(buffer.data(), read / 2);
      if (!tokens.empty()) vocabulary = std::max(vocabulary, std::ranges::max(tokens) + 1);
      RETURN_IF_ERROR(scan.AddTokens(tokens));
    }
  }
  scan.schema.set_kind(Schema::TOKENS);
  scan.schema.set_tokens(Schema::IDS);
  scan.schema.set_vocabulary(vocabulary);
  return absl::OkStatus();
}

}  // namespace tandem
