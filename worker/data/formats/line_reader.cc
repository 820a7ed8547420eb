#include "worker/data/formats/line_reader.h"

#include <iconv.h>

#include <algorithm>
#include <cerrno>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "utf8_validity.h"

namespace tandem {
namespace {

constexpr size_t kReadSize = 1 << 18;
constexpr size_t kLongestLine = size_t{256} << 20;

}  // namespace

LineReader::LineReader(Path path, std::string encoding, ByteReader bytes, Converter converter)
    : path_(std::move(path)),
      encoding_(std::move(encoding)),
      bytes_(std::move(bytes)),
      converter_(std::move(converter)) {}

absl::StatusOr<LineReader> LineReader::Open(const Path& path, const std::string& encoding) {
  ASSIGN_OR_RETURN(ByteReader bytes, ByteReader::Open(path));
  Converter converter(nullptr, iconv_close);
  if (!absl::EqualsIgnoreCase(encoding, "utf-8")) {
    iconv_t opened = iconv_open("UTF-8", encoding.c_str());
    if (reinterpret_cast<intptr_t>(opened) == -1) {
      return Invalid("data.encoding is \"", encoding, "\", which iconv does not know");
    }
    converter.reset(opened);
  }
  return LineReader(path, encoding, std::move(bytes), std::move(converter));
}

absl::Status LineReader::NotText(int64_t number) const {
  return ErrorAt(number, "this line is not ", encoding_, " text; name the file's encoding with ",
                 "data.encoding, as in \"windows-1252\" or \"utf-16\"");
}

absl::Status LineReader::Refill() {
  if (undecodable_) return NotText(number_ + 1);
  buffer_.erase(0, std::exchange(position_, 0));
  if (buffer_.size() > kLongestLine) {
    return ErrorAt(number_ + 1, "this line is over the limit of ", kLongestLine >> 20, " MiB");
  }
  // Reading as much again as is held keeps the time for a long line linear.
  const size_t size = std::max(kReadSize, buffer_.size());
  std::string& target = converter_ != nullptr ? unconverted_ : buffer_;
  const size_t had = target.size();
  target.resize(had + size);
  ASSIGN_OR_RETURN(const size_t read, bytes_.Read(&target[had], size));
  target.resize(had + read);
  ended_ = read < size;

  if (converter_ != nullptr) {
    char* in = unconverted_.data();
    size_t in_left = unconverted_.size();
    size_t out_left = 4 * in_left;
    buffer_.resize(buffer_.size() + out_left);
    char* out = buffer_.data() + buffer_.size() - out_left;
    const bool failed = iconv(converter_.get(), &in, &in_left, &out, &out_left) == SIZE_MAX;
    // A character that the read cut in two is completed by the next.
    undecodable_ = failed && (errno != EINVAL || ended_);
    ended_ = ended_ && !undecodable_;
    buffer_.resize(buffer_.size() - out_left);
    unconverted_.erase(0, unconverted_.size() - in_left);
  }
  line_feed_ = buffer_.find('\n');
  return absl::OkStatus();
}

bool LineReader::Next(std::string_view& line) {
  while (status_.ok()) {
    if (line_feed_ < position_) line_feed_ = buffer_.find('\n', position_);
    line = std::string_view(buffer_).substr(0, line_feed_).substr(position_);
    line = line.substr(0, line.find('\r'));
    const size_t end = position_ + line.size();
    // A CR at the end of the buffer may have its LF in the next read.
    if (!ended_ && end != line_feed_ && end + 1 >= buffer_.size()) {
      status_ = Refill();
      continue;
    }
    if (position_ == buffer_.size()) return false;
    position_ = std::min(end + 1 == line_feed_ ? end + 2 : end + 1, buffer_.size());
    if (++number_ == 1) absl::ConsumePrefix(&line, "\xEF\xBB\xBF");
    if (utf8_range::IsStructurallyValid(line) && line.find('\0') == std::string_view::npos)
      return true;
    status_ = NotText(number_);
  }
  return false;
}

}  // namespace tandem
