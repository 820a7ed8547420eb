#include "worker/data/formats/array_file.h"

#include <algorithm>
#include <array>
#include <map>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"
#include "kernels/ops/float_formats.h"

namespace tandem {
namespace {

constexpr double kMostValues = 1e13;
constexpr double kLongestRow = 1 << 24;

template <typename T>
double Convert(const uint8_t* bytes) {
  return static_cast<double>(ops::Load<T>(bytes));
}

std::string IdxType(char code) {
  const std::map<char, std::string> types = {{0x08, "u1"}, {0x09, "i1"}, {0x0b, "i2"},
                                             {0x0c, "i4"}, {0x0d, "f4"}, {0x0e, "f8"}};
  return types.contains(code) ? types.at(code) : "";
}

// The header is a Python dictionary. Returns what lies between `open` and `close` after `key`.
std::string_view NpyField(std::string_view header, std::string_view key, char open, char close) {
  const size_t at = header.find(key);
  const size_t start = at == std::string_view::npos ? at : header.find(open, at + key.size());
  if (start == std::string_view::npos) return "";
  return header.substr(start + 1, header.find(close, start + 1) - start - 1);
}

}  // namespace

bool LooksLikeIdx(std::string_view head) {
  return head.size() >= 4 && head[0] == 0 && head[1] == 0 && !IdxType(head[2]).empty() &&
         head[3] > 0;
}

bool LooksLikeNpy(std::string_view head) { return head.starts_with("\x93NUMPY"); }

absl::StatusOr<ArrayFile> ArrayFile::Open(const Path& path, bool npy, size_t memory_budget) {
  ASSIGN_OR_RETURN(ByteReader reader, ByteReader::Open(path));
  ArrayFile file(path, std::move(reader));
  RETURN_IF_ERROR(npy ? file.ReadNpyHeader() : file.ReadIdxHeader());
  RETURN_IF_ERROR(file.CheckHeader());
  if (file.column_major_) RETURN_IF_ERROR(file.LoadColumns(memory_budget));
  return file;
}

absl::Status ArrayFile::ReadExactly(void* data, size_t size) {
  ASSIGN_OR_RETURN(const size_t read, reader_.Read(data, size));
  offset_ += static_cast<int64_t>(read);
  if (read == size) return absl::OkStatus();
  if (row_size_ == 0)
    return Invalid(path_.string(), offset_ == 0 ? " is empty" : " ends inside its header");
  return Invalid(path_.string(), " is cut short at byte ", offset_, ": its header promises ",
                 absl::StrJoin(shape_, " x "), " values");
}

absl::Status ArrayFile::ReadIdxHeader() {
  std::array<char, 4> word{};
  RETURN_IF_ERROR(ReadExactly(word.data(), 4));
  if (!LooksLikeIdx({word.data(), 4})) {
    return Invalid(path_.string(),
                   " is not an IDX file: it must start with two zero bytes, a type ",
                   "and a count of dimensions");
  }
  type_ = IdxType(word[2]);
  big_endian_ = true;
  shape_.resize(word[3]);
  for (int64_t& extent : shape_) {
    RETURN_IF_ERROR(ReadExactly(word.data(), 4));
    std::ranges::reverse(word);
    extent = ops::Load<uint32_t>(word.data());
  }
  return absl::OkStatus();
}

absl::Status ArrayFile::ReadNpyHeader() {
  std::array<char, 8> magic{};
  RETURN_IF_ERROR(ReadExactly(magic.data(), magic.size()));
  uint32_t size = 0;
  RETURN_IF_ERROR(ReadExactly(&size, magic[6] == 1 ? 2 : 4));
  if (!LooksLikeNpy({magic.data(), magic.size()}) || size > 1 << 16) {
    return Invalid(path_.string(), " does not have the header of a NumPy .npy file");
  }
  std::string header(size, '\0');
  RETURN_IF_ERROR(ReadExactly(header.data(), size));
  const std::string_view type = NpyField(header, "'descr'", '\'', '\'');
  big_endian_ = type.starts_with('>');
  type_ = type.substr(std::min<size_t>(type.size(), 1), 8);
  column_major_ =
      NpyField(header, "'fortran_order'", ':', ',').find("True") != std::string_view::npos;
  for (const std::string_view extent :
       absl::StrSplit(NpyField(header, "'shape'", '(', ')'), ',', absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(extent, &shape_.emplace_back())) shape_.back() = 0;
  }
  return absl::OkStatus();
}

absl::Status ArrayFile::CheckHeader() {
  const std::map<std::string, double (*)(const uint8_t*)> converters = {
      {"b1", Convert<uint8_t>},  {"u1", Convert<uint8_t>},  {"i1", Convert<int8_t>},
      {"u2", Convert<uint16_t>}, {"i2", Convert<int16_t>},  {"u4", Convert<uint32_t>},
      {"i4", Convert<int32_t>},  {"u8", Convert<uint64_t>}, {"i8", Convert<int64_t>},
      {"f2", Convert<_Float16>}, {"f4", Convert<float>},    {"f8", Convert<double>}};
  if (!converters.contains(type_)) {
    return Invalid(path_.string(),
                   " does not hold plain numbers; save it with .astype('float32'), and words as "
                   "class numbers");
  }
  convert_ = converters.at(type_);
  value_size_ = type_[1] - '0';
  double size = shape_.empty() ? 0 : 1;
  for (const int64_t extent : shape_) size *= static_cast<double>(std::max<int64_t>(extent, 0));
  if (!(size >= 1 && size <= kMostValues && size / static_cast<double>(rows()) <= kLongestRow)) {
    return Invalid(path_.string(), ": its header claims ", absl::StrJoin(shape_, " x "),
                   " values; there must be 1 to ", kMostValues, ", and at most ", kLongestRow,
                   " a row");
  }
  row_size_ = static_cast<int64_t>(size) / rows();
  row_.resize(row_size_ * value_size_);
  return absl::OkStatus();
}

absl::Status ArrayFile::LoadColumns(size_t memory_budget) {
  if (shape_.size() > 2) {
    return Invalid(path_.string(), " is in Fortran order; save it with numpy.ascontiguousarray");
  }
  columns_ = std::make_unique<ByteStore>(memory_budget);
  for (int64_t row = 0; row < rows(); ++row) {
    RETURN_IF_ERROR(ReadExactly(row_.data(), row_.size()));
    RETURN_IF_ERROR(columns_->Append(row_.data(), row_.size()));
  }
  return absl::OkStatus();
}

absl::Status ArrayFile::Next() {
  if (columns_ == nullptr) RETURN_IF_ERROR(ReadExactly(row_.data(), row_.size()));
  for (int64_t i = 0; columns_ != nullptr && i < row_size_; ++i) {
    RETURN_IF_ERROR(columns_->Read((i * rows() + next_row_) * static_cast<int64_t>(value_size_),
                                   value_size_, &row_[i * value_size_]));
  }
  for (size_t at = 0; big_endian_ && value_size_ > 1 && at < row_.size(); at += value_size_) {
    std::reverse(&row_[at], &row_[at] + value_size_);
  }
  if (++next_row_ < rows()) return absl::OkStatus();
  char extra = 0;
  ASSIGN_OR_RETURN(const size_t read, reader_.Read(&extra, 1));
  if (read == 0) return absl::OkStatus();
  return Invalid(path_.string(), " goes on past byte ", offset_, ", where its header's ",
                 absl::StrJoin(shape_, " x "), " values end");
}

std::string ArrayFile::Where() const { return absl::StrCat(path_.string(), ": row ", next_row_); }

}  // namespace tandem
