// Files of token ids: NumPy arrays, whose header gives the width of an id, and bare files of
// little-endian ids, whose width is the job's `token_bits` or is evident from the values.

#include <algorithm>
#include <vector>

#include "common/base/status.h"
#include "kernels/ops/portable.h"
#include "worker/data/formats/array_file.h"
#include "worker/data/formats/column_builder.h"
#include "worker/data/formats/readers.h"

namespace tandem {
namespace {

constexpr size_t kIdsAtOnce = 1 << 16;
constexpr char kUseNpy[] = "save the ids with numpy.save, which records their width";

// Gathers what a bare file's ids say about their width. Read at their true width, ids at even and
// odd places are alike, and the two bytes of an id are not.
class WidthEvidence {
 public:
  // `ids` starts at an even place in the file.
  void Add(absl::Span<const uint16_t> ids) {
    for (size_t i = 0; i + 1 < ids.size(); i += 2) {
      const uint16_t even = ids[i];
      const uint16_t odd = ids[i + 1];
      ++pairs_;
      nonzero_even_ += even != 0 ? 1 : 0;
      nonzero_odd_ += odd != 0 ? 1 : 0;
      large_even_ += CouldBeUpperHalf(even) ? 0 : 1;
      large_odd_ += CouldBeUpperHalf(odd) ? 0 : 1;
    }
    for (const uint16_t id : ids) {
      const int64_t low = id & 0xff;
      const int64_t high = id >> 8;
      low_bytes_ += low;
      high_bytes_ += high;
      byte_squares_ += low * low + high * high;
    }
    ids_ += std::ssize(ids);
  }

  // Whether the ids are so plainly halves of wider ones that a stated width must be a mistake.
  bool AreHalves() const {
    constexpr int kEnoughPairs = 8;
    return pairs_ >= kEnoughPairs && ((nonzero_odd_ == 0 && nonzero_even_ > 0) ||
                                      (large_odd_ == 0 && 2 * large_even_ > pairs_));
  }

  // The tenth allows for a header. Big-endian ids have their zeros at the even places.
  bool CouldBeHalves() const { return 10 * std::min(large_odd_, nonzero_even_) <= pairs_; }

  // Whether the low and the high bytes have the same mean, to a quarter of their deviation.
  bool CouldBePairsOfBytes() const {
    const auto per_id = [&](int64_t sum) {
      return static_cast<double>(sum) / static_cast<double>(ids_);
    };
    const double mean = per_id(low_bytes_ + high_bytes_) / 2;
    const double gap = per_id(low_bytes_ - high_bytes_);
    return 16 * gap * gap <= per_id(byte_squares_) / 2 - mean * mean;
  }

  bool empty() const { return ids_ == 0; }

 private:
  // True for the upper 16 bits of an id below 2^20, and of negative padding such as -100.
  static bool CouldBeUpperHalf(uint16_t value) { return value < 16 || value == 0xffff; }

  int64_t ids_ = 0;
  int64_t pairs_ = 0;
  int64_t nonzero_even_ = 0;
  int64_t nonzero_odd_ = 0;
  int64_t large_even_ = 0;
  int64_t large_odd_ = 0;
  int64_t low_bytes_ = 0;
  int64_t high_bytes_ = 0;
  int64_t byte_squares_ = 0;
};

absl::Status CheckWidth(const Path& file, const DataConfig& config, const WidthEvidence& evidence) {
  if (evidence.empty()) return absl::OkStatus();
  if (config.has_token_bits()) {
    if (!evidence.AreHalves()) return absl::OkStatus();
    return Invalid(file.string(), ": data.token_bits is ", config.token_bits(),
                   ", but every second id is 0 or nearly, so the file's ids are wider; ",
                   config.token_bits() == 16 ? "set data.token_bits to 32, or " : "", kUseNpy);
  }
  if (evidence.CouldBeHalves()) {
    return Invalid(file.string(),
                   " does not say how wide its ids are, and they may be wider than 16 bits; add "
                   "--set data.token_bits=32 or --set data.token_bits=16. For 64 bits, ",
                   kUseNpy);
  }
  if (evidence.CouldBePairsOfBytes()) {
    return Invalid(file.string(),
                   " does not say how wide its ids are, and they may be single bytes; if they have "
                   "16 bits, add --set data.token_bits=16, and otherwise ",
                   kUseNpy);
  }
  return absl::OkStatus();
}

std::string OutOfRange(double id) {
  return absl::StrCat("the id ", ClassName(id), " is outside 0 to ", kLargestVocabulary - 1,
                      ", which is all that a file of ids may hold; for a larger vocabulary, give "
                      "text and a tokenizer");
}

absl::Status AddIds(absl::Span<const uint16_t> ids, Scan& scan) {
  if (ids.empty()) return absl::OkStatus();
  scan.schema.set_vocabulary(std::max(scan.schema.vocabulary(), std::ranges::max(ids) + 1));
  return scan.AddTokens(ids);
}

absl::Status ReadBareIds(const Path& file, const DataConfig& config, Scan& scan) {
  const int bits = config.has_token_bits() ? config.token_bits() : 16;
  if (bits != 16 && bits != 32)
    return Invalid("data.token_bits is ", bits, ", and must be 16 or 32");
  const size_t width = bits / 8;
  ASSIGN_OR_RETURN(ByteReader reader, ByteReader::Open(file));
  std::vector<uint8_t> bytes(kIdsAtOnce * width);
  std::vector<uint16_t> ids;
  WidthEvidence evidence;
  for (size_t total = 0, read = bytes.size(); read == bytes.size(); total += read) {
    ASSIGN_OR_RETURN(read, reader.Read(bytes.data(), bytes.size()));
    if (read % width != 0) {
      return Invalid(file.string(), " ends at byte ", total + read, ", in the middle of a ", bits,
                     "-bit id; it is cut short, or data.token_bits is not the width of its ids");
    }
    ids.resize(read / width);
    for (size_t i = 0; i < ids.size(); ++i) {
      const uint8_t* at = &bytes[i * width];
      const int32_t id = bits == 16 ? ops::Load<uint16_t>(at) : ops::Load<int32_t>(at);
      if (id < 0 || id >= kLargestVocabulary) {
        return Invalid(file.string(), ": at byte ", total + i * width, ", ", OutOfRange(id),
                       "; check data.token_bits, or use a smaller tokenizer and no padding");
      }
      ids[i] = static_cast<uint16_t>(id);
    }
    evidence.Add(ids);
    RETURN_IF_ERROR(AddIds(ids, scan));
  }
  return CheckWidth(file, config, evidence);
}

// The rows of a matrix are read end to end.
absl::Status ReadNpyIds(const Path& file, const DataConfig& config, Scan& scan) {
  ASSIGN_OR_RETURN(ArrayFile array,
                   ArrayFile::Open(file, /*npy=*/true, size_t{1} * config.memory_mb() << 20));
  if (!array.integers() || array.row_shape().size() > 1)
    return Invalid(file.string(), " must hold token ids as integers, in one or two dimensions");
  std::vector<uint16_t> ids;
  for (int64_t row = 0; row < array.rows(); ++row) {
    RETURN_IF_ERROR(array.Next());
    for (int64_t i = 0; i < array.row_size(); ++i) {
      const double id = array.Value(i);
      if (id < 0 || id >= kLargestVocabulary) {
        return Invalid(array.Where(), ": ", OutOfRange(id),
                       "; use a smaller tokenizer and no padding");
      }
      ids.push_back(static_cast<uint16_t>(id));
    }
    if (ids.size() < kIdsAtOnce) continue;
    RETURN_IF_ERROR(AddIds(ids, scan));
    ids.clear();
  }
  return AddIds(ids, scan);
}

}  // namespace

absl::Status ReadTokenIds(const ScanRequest& request, Scan& scan) {
  scan.schema.set_kind(Schema::TOKENS);
  scan.schema.set_tokens(Schema::IDS);
  for (const Path& file : request.files) {
    ASSIGN_OR_RETURN(const std::string head, ReadHead(file));
    RETURN_IF_ERROR(LooksLikeNpy(head) ? ReadNpyIds(file, request.config, scan)
                                       : ReadBareIds(file, request.config, scan));
  }
  return absl::OkStatus();
}

}  // namespace tandem
