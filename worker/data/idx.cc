#include "worker/data/idx.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "worker/data/byte_reader.h"

namespace tandem {
namespace {

constexpr double kMostValues = 1e11;
constexpr uint8_t kUnsignedByte = 0x08;

template <typename T>
T FromBigEndian(const uint8_t* bytes) {
  std::array<uint8_t, sizeof(T)> reversed{};
  std::reverse_copy(bytes, bytes + sizeof(T), reversed.begin());
  return std::bit_cast<T>(reversed);
}

struct Type {
  uint8_t code;
  size_t size;
  float (*to_float)(const uint8_t*);
};

template <typename T>
constexpr Type TypeFor(uint8_t code) {
  return {code, sizeof(T),
          [](const uint8_t* b) { return static_cast<float>(FromBigEndian<T>(b)); }};
}

constexpr std::array kTypes = {
    TypeFor<uint8_t>(kUnsignedByte), TypeFor<int8_t>(0x09), TypeFor<int16_t>(0x0b),
    TypeFor<int32_t>(0x0c),          TypeFor<float>(0x0d),  TypeFor<double>(0x0e)};

// Reads up to `limit` bytes, in steps, so that a false header costs no memory.
absl::StatusOr<std::vector<uint8_t>> ReadUpTo(ByteReader& reader, size_t limit) {
  std::vector<uint8_t> bytes;
  while (bytes.size() < limit) {
    const size_t had = bytes.size();
    const size_t step = std::min(limit - had, std::max<size_t>(had, 1 << 20));
    bytes.reserve(had + step);
    bytes.resize(had + step);
    ASSIGN_OR_RETURN(const size_t read, reader.Read(&bytes[had], step));
    bytes.resize(had + read);
    if (read < step) break;
  }
  return bytes;
}

}  // namespace

absl::StatusOr<IdxArray> ReadIdx(const Path& path) {
  const std::string name = path.string();
  ASSIGN_OR_RETURN(ByteReader reader, ByteReader::Open(path));
  ASSIGN_OR_RETURN(const std::vector<uint8_t> magic, ReadUpTo(reader, 4));
  const auto* type = magic.size() == 4 && magic[0] == 0 && magic[1] == 0 && magic[3] > 0
                         ? std::ranges::find(kTypes, magic[2], &Type::code)
                         : kTypes.end();
  if (type == kTypes.end()) {
    return Invalid(name, magic.empty() ? " is empty"
                                       : " is not an IDX file: it must start with two zero bytes, "
                                         "a type and a count of dimensions");
  }

  ASSIGN_OR_RETURN(const std::vector<uint8_t> extents, ReadUpTo(reader, size_t{4} * magic[3]));
  if (extents.size() < size_t{4} * magic[3]) return Invalid(name, " ends inside its header");
  IdxArray array;
  double count = 1;
  for (size_t i = 0; i < extents.size(); i += 4) {
    array.shape.push_back(FromBigEndian<uint32_t>(&extents[i]));
    count *= static_cast<double>(array.shape.back());
  }
  const std::string claim = absl::StrCat("its header's ", absl::StrJoin(array.shape, " x "));
  if (!(count >= 1 && count <= kMostValues)) {
    return Invalid(name, ": ", claim, " values are not between 1 and ", kMostValues);
  }

  const size_t header = magic.size() + extents.size();
  const size_t expected = static_cast<size_t>(count) * type->size;
  ASSIGN_OR_RETURN(std::vector<uint8_t> bytes, ReadUpTo(reader, expected + 1));
  if (bytes.size() != expected) {
    return Invalid(name, bytes.size() < expected ? " is cut short at byte " : " goes on past byte ",
                   header + std::min(bytes.size(), expected), ": ", claim, " values end at byte ",
                   header + expected);
  }
  if (type->code == kUnsignedByte) {
    array.values = std::move(bytes);
    return array;
  }
  std::vector<float> values(expected / type->size);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = type->to_float(&bytes[i * type->size]);
    if (!std::isfinite(values[i])) {
      return Invalid(name, ": the value at byte ", header + i * type->size, " is NaN or infinite");
    }
  }
  array.values = std::move(values);
  return array;
}

}  // namespace tandem
