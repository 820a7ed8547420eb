#include "worker/data/parquet/arrow/arrow_cells.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>
#include <numeric>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "arrow/array.h"
#include "arrow/extension_type.h"
#include "arrow/scalar.h"
#include "arrow/type.h"
#include "arrow/util/float16.h"
#include "arrow/util/utf8.h"
#include "worker/data/cells/dates.h"
#include "worker/data/cells/shortest_decimal.h"

namespace tandem::parquet_plugin {
namespace {

using Id = arrow::Type;

template <typename Subclass>
const Subclass& As(const auto& object) {
  return static_cast<const Subclass&>(object);
}

const arrow::Array& Storage(const arrow::Array& array) {
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): no caller passes a temporary.
  return array.type_id() == Id::EXTENSION ? *As<arrow::ExtensionArray>(array).storage() : array;
}

const arrow::DataType& ValueType(const arrow::DataType& type) {
  if (type.id() == Id::EXTENSION) return ValueType(*As<arrow::ExtensionType>(type).storage_type());
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): no caller passes a temporary.
  return type.id() == Id::DICTIONARY ? *As<arrow::DictionaryType>(type).value_type() : type;
}

bool IsList(Id::type id) {
  return id == Id::LIST || id == Id::LARGE_LIST || id == Id::FIXED_SIZE_LIST;
}

// Calls `use` with the array as the subclass that it is. These return false for any other array.
bool WithList(const arrow::Array& array, auto use) {
  if (array.type_id() == Id::LIST) use(As<arrow::ListArray>(array));
  if (array.type_id() == Id::LARGE_LIST) use(As<arrow::LargeListArray>(array));
  if (array.type_id() == Id::FIXED_SIZE_LIST) use(As<arrow::FixedSizeListArray>(array));
  return IsList(array.type_id());
}

bool WithStrings(const arrow::Array& array, auto use) {
  const Id::type id = array.type_id();
  if (id == Id::STRING) use(As<arrow::StringArray>(array));
  if (id == Id::LARGE_STRING) use(As<arrow::LargeStringArray>(array));
  if (id == Id::STRING_VIEW) use(As<arrow::StringViewArray>(array));
  return id == Id::STRING || id == Id::LARGE_STRING || id == Id::STRING_VIEW;
}

// Likewise, with a pointer to the integers.
bool WithIntegers(const arrow::Array& array, auto use) {
  const arrow::ArrayData& data = *array.data();
  const Id::type id = array.type_id();
  if (id == Id::INT8) use(data.GetValues<int8_t>(1));
  if (id == Id::INT16) use(data.GetValues<int16_t>(1));
  if (id == Id::INT32) use(data.GetValues<int32_t>(1));
  if (id == Id::INT64) use(data.GetValues<int64_t>(1));
  if (id == Id::UINT8) use(data.GetValues<uint8_t>(1));
  if (id == Id::UINT16) use(data.GetValues<uint16_t>(1));
  if (id == Id::UINT32) use(data.GetValues<uint32_t>(1));
  if (id == Id::UINT64) use(data.GetValues<uint64_t>(1));
  return arrow::is_integer(id);
}

// Sets the values of the nulls, from `first` on.
template <typename T>
void MarkNulls(const arrow::Array& array, int64_t first, absl::Span<T> values, T null) {
  if (array.null_count() == 0) return;
  const uint8_t* valid = array.null_bitmap_data();
  first += array.offset();
  for (size_t i = 0; i < values.size(); ++i) {
    const std::array<T, 2> choice = {null, values[i]};
    values[i] = choice[valid != nullptr && arrow::bit_util::GetBit(valid, first + i) ? 1 : 0];
  }
}

arrow::TimeUnit::type UnitOf(const arrow::DataType& type) {
  if (type.id() == Id::TIMESTAMP) return As<arrow::TimestampType>(type).unit();
  if (type.id() == Id::DURATION) return As<arrow::DurationType>(type).unit();
  return type.id() == Id::DATE64 ? arrow::TimeUnit::MILLI : As<arrow::TimeType>(type).unit();
}

struct Instant {
  int64_t seconds;
  int64_t nanoseconds;
};

template <int64_t kPerSecond>
Instant Split(int64_t ticks) {
  const int64_t rest = ticks % kPerSecond;
  return {ticks / kPerSecond - (rest < 0 ? 1 : 0),
          (rest < 0 ? rest + kPerSecond : rest) * (1'000'000'000 / kPerSecond)};
}

// Passes `use` each index below `count`, with the value at `first` plus that index.
void ForEachInstant(const arrow::Array& array, int64_t first, size_t count, auto use) {
  if (array.type_id() == Id::DATE32) {
    const int32_t* days = array.data()->GetValues<int32_t>(1) + first;
    for (size_t i = 0; i < count; ++i) use(i, Instant{int64_t{days[i]} * 86400, 0});
    return;
  }
  const arrow::TimeUnit::type unit = UnitOf(*array.type());
  const auto convert = [&](const auto* ticks) {
    for (size_t i = 0; i < count; ++i) {
      use(i, unit == arrow::TimeUnit::NANO    ? Split<1'000'000'000>(ticks[i])
             : unit == arrow::TimeUnit::MICRO ? Split<1'000'000>(ticks[i])
             : unit == arrow::TimeUnit::MILLI ? Split<1000>(ticks[i])
                                              : Split<1>(ticks[i]));
    }
  };
  if (array.type_id() == Id::TIME32) return convert(array.data()->GetValues<int32_t>(1) + first);
  convert(array.data()->GetValues<int64_t>(1) + first);
}

std::string ArrowsText(const arrow::Array& array, int64_t index) {
  const auto scalar = array.GetScalar(index);
  return scalar.ok() ? (*scalar)->ToString() : "";
}

// The quotient of two numbers that doubles hold exactly is rounded as its text would be.
double DecimalAt(const arrow::Array& array, int64_t index) {
  const auto& type = As<arrow::DecimalType>(*array.type());
  const uint8_t* bytes = As<arrow::FixedSizeBinaryArray>(array).GetValue(index);
  const int width = type.byte_width();
  int64_t units = static_cast<int8_t>(bytes[width - 1]) < 0 ? -1 : 0;
  const auto sign = static_cast<uint8_t>(units);
  const int low = std::min(width, 8);
  std::memcpy(&units, bytes, low);
  if (type.scale() >= 0 && type.scale() < std::ssize(kPowersOfTen) &&
      (sign == 0 ? units : ~units) >> 53 == 0 &&
      std::all_of(bytes + low, bytes + width, [=](uint8_t byte) { return byte == sign; })) {
    return static_cast<double>(units) / kPowersOfTen[type.scale()];
  }
  const std::string text = ArrowsText(array, index);
  double number = NAN;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

void AppendNumber(auto number, std::string& text) {
  std::array<char, 32> digits;
  text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
}

// Some writers store their strings as bytes. Other bytes are given in hexadecimal, and 16 of them
// as a UUID is.
void AppendBytes(const arrow::Array& array, int64_t index, std::string& text) {
  const Id::type id = array.type_id();
  const std::string_view bytes =
      id == Id::BINARY         ? As<arrow::BinaryArray>(array).GetView(index)
      : id == Id::LARGE_BINARY ? As<arrow::LargeBinaryArray>(array).GetView(index)
      : id == Id::BINARY_VIEW  ? As<arrow::BinaryViewArray>(array).GetView(index)
                               : As<arrow::FixedSizeBinaryArray>(array).GetView(index);
  const bool uuid = id == Id::FIXED_SIZE_BINARY && bytes.size() == 16;
  if (!uuid && bytes.find('\0') == std::string_view::npos && arrow::util::ValidateUTF8(bytes)) {
    text += bytes;
    return;
  }
  std::string hex = absl::BytesToHexString(bytes);
  for (int at = 20; uuid && at >= 8; at -= 4) hex.insert(at, "-");
  text += hex;
}

void AppendDate(const arrow::Array& array, int64_t index, std::string& text) {
  const Id::type id = array.type_id();
  const char* format = id == Id::DATE32 || id == Id::DATE64 ? "%E4Y-%m-%d"
                       : id != Id::TIMESTAMP                ? "%H:%M:%E*S"
                       : As<arrow::TimestampType>(*array.type()).timezone().empty()
                           ? "%E4Y-%m-%d %H:%M:%E*S"
                           : "%E4Y-%m-%d %H:%M:%E*S%Ez";
  ForEachInstant(array, index, 1, [&](size_t, Instant at) {
    text += absl::FormatTime(format,
                             absl::FromUnixSeconds(at.seconds) + absl::Nanoseconds(at.nanoseconds),
                             absl::UTCTimeZone());
  });
}

ParquetColumn::Type TypeOf(Id::type id) {
  using Type = ParquetColumn::Type;
  if (id == Id::NA) return Type::kNull;
  if (arrow::is_integer(id)) return Type::kInteger;
  if (arrow::is_floating(id) || arrow::is_decimal(id) || id == Id::DURATION) return Type::kReal;
  if (arrow::is_temporal(id)) return Type::kDate;
  return arrow::is_nested(id) ? Type::kNested : Type::kText;
}

void AppendJsonString(std::string_view text, std::string& json) {
  json += '"';
  for (const char c : text) {
    if (c == '"' || c == '\\') json += '\\';
    if (static_cast<uint8_t>(c) < ' ') {
      absl::StrAppendFormat(&json, "\\u%04x", c);
    } else {
      json += c;
    }
  }
  json += '"';
}

void AppendJson(const arrow::Array& wrapped, int64_t index, std::string& json) {
  const arrow::Array& array = Storage(wrapped);
  const Id::type id = array.type_id();
  if (array.IsNull(index)) {
    json += "null";
  } else if (id == Id::STRUCT) {
    json += '{';
    for (int i = 0; i < array.num_fields(); ++i) {
      AppendMember(array.type()->field(i)->name(), *As<arrow::StructArray>(array).field(i), index,
                   json);
    }
    json += '}';
  } else if (id == Id::MAP) {
    const auto& map = As<arrow::MapArray>(array);
    json += '{';
    for (int64_t at = map.value_offset(index); at < map.value_offset(index + 1); ++at) {
      std::string key;
      AppendText(*map.keys(), at, key);
      AppendMember(key, *map.items(), at, json);
    }
    json += '}';
  } else if (!WithList(array, [&](const auto& list) {
               json += '[';
               for (int64_t i = 0; i < list.value_length(index); ++i) {
                 if (i > 0) json += ',';
                 AppendJson(*list.values(), list.value_offset(index) + i, json);
               }
               json += ']';
             })) {
    std::string text;
    if (!arrow::is_nested(id)) AppendText(array, index, text);
    if (id == Id::BOOL || (arrow::is_numeric(id) && !text.empty() && !text.ends_with("inf"))) {
      json += text;
    } else {
      AppendJsonString(text, json);
    }
  }
}

}  // namespace

ParquetColumn DescribeField(const arrow::Field& field) {
  const arrow::DataType& type = ValueType(*field.type());
  const bool list = IsList(type.id());
  return {field.name(), TypeOf(list ? ValueType(*type.field(0)->type()).id() : type.id()), list,
          type.ToString().substr(0, 80)};
}

void ConvertNumbers(const arrow::Array& wrapped, int64_t first, absl::Span<double> numbers) {
  const arrow::Array& array = Storage(wrapped);
  const arrow::ArrayData& data = *array.data();
  const Id::type id = array.type_id();
  const auto widen = [&](const auto* values) {
    for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = static_cast<double>(values[first + i]);
  };
  if (id == Id::DOUBLE) {
    std::copy_n(data.GetValues<double>(1) + first, numbers.size(), numbers.begin());
  } else if (id == Id::FLOAT) {
    ShortestDecimals(data.GetValues<float>(1) + first, numbers);
  } else if (id == Id::HALF_FLOAT) {
    for (size_t i = 0; i < numbers.size(); ++i)
      numbers[i] =
          arrow::util::Float16::FromBits(data.GetValues<uint16_t>(1)[first + i]).ToDouble();
  } else if (arrow::is_decimal(id)) {
    for (int64_t i = 0; i < std::ssize(numbers); ++i) numbers[i] = DecimalAt(array, first + i);
  } else if (arrow::is_temporal(id) || id == Id::DURATION) {
    ForEachInstant(array, first, numbers.size(), [&](size_t i, Instant at) {
      numbers[i] = SecondsOf(at.seconds, at.nanoseconds);
    });
  } else if (!WithIntegers(array, widen)) {
    std::ranges::fill(numbers, NAN);
  }
  MarkNulls<double>(array, first, numbers, NAN);
}

void AppendText(const arrow::Array& wrapped, int64_t index, std::string& text) {
  const arrow::Array& array = Storage(wrapped);
  const Id::type id = array.type_id();
  if (array.IsNull(index) ||
      WithStrings(array, [&](const auto& strings) { text += strings.GetView(index); }) ||
      WithIntegers(array, [&](const auto* values) { AppendNumber(values[index], text); })) {
    return;
  }
  if (id == Id::DICTIONARY) {
    const auto& coded = As<arrow::DictionaryArray>(array);
    AppendText(*coded.dictionary(), coded.GetValueIndex(index), text);
  } else if (id == Id::BOOL) {
    text += As<arrow::BooleanArray>(array).Value(index) ? "true" : "false";
  } else if (arrow::is_floating(id) || id == Id::DURATION) {
    double number = 0;
    ConvertNumbers(array, index, {&number, 1});
    // An id that has become a float is spelled as the integer was.
    if (number == std::floor(number) && std::abs(number) < 1e18) {
      AppendNumber(static_cast<int64_t>(number), text);
    } else if (!std::isnan(number)) {
      AppendNumber(number, text);
    }
  } else if (arrow::is_temporal(id)) {
    AppendDate(array, index, text);
  } else if (arrow::is_base_binary_like(id) || id == Id::BINARY_VIEW ||
             id == Id::FIXED_SIZE_BINARY) {
    AppendBytes(array, index, text);
  } else if (arrow::is_nested(id)) {
    AppendJson(array, index, text);
  } else {
    text += ArrowsText(array, index);
  }
}

void AppendMember(std::string_view name, const arrow::Array& array, int64_t index,
                  std::string& object) {
  if (array.IsNull(index)) return;
  if (!object.ends_with('{')) object += ',';
  AppendJsonString(name, object);
  object += ':';
  AppendJson(array, index, object);
}

TextCells TextConverter::Convert(const arrow::Array& wrapped, int64_t first, int64_t count) {
  const arrow::Array* cells = &Storage(wrapped);
  starts_.clear();
  WithList(*cells, [&](const auto& list) {
    const int64_t start = list.value_offset(first);
    for (int64_t row = 0; row <= count; ++row)
      starts_.push_back(static_cast<int32_t>(list.value_offset(first + row) - start));
    cells = &Storage(*list.values());
    first = start;
    count = starts_.back();
  });
  const bool same_texts = ConvertFlat(*cells, first, count);
  MarkNulls(*cells, first, absl::MakeSpan(codes_), -1);
  return {codes_, texts_, same_texts, starts_};
}

bool TextConverter::ConvertFlat(const arrow::Array& array, int64_t first, int64_t count) {
  codes_.resize(count);
  if (array.type_id() == Id::BOOL) {
    for (int64_t i = 0; i < count; ++i)
      codes_[i] = As<arrow::BooleanArray>(array).Value(first + i) ? 1 : 0;
    texts_ = {"false", "true"};
    return false;
  }
  if (array.type_id() != Id::DICTIONARY) {
    dictionary_.reset();
    std::iota(codes_.begin(), codes_.end(), 0);
    ListTexts(array, first, count);
    return false;
  }
  const auto& coded = As<arrow::DictionaryArray>(array);
  WithIntegers(*coded.indices(), [&](const auto* indices) {
    for (int64_t i = 0; i < count; ++i) codes_[i] = static_cast<int32_t>(+indices[first + i]);
  });
  if (dictionary_ == coded.dictionary()) return true;
  // Arrow gives each batch a copy of the row group's dictionary.
  const bool same = dictionary_ != nullptr && dictionary_->Equals(*coded.dictionary());
  dictionary_ = coded.dictionary();
  ListTexts(*dictionary_, 0, dictionary_->length());
  return same;
}

void TextConverter::ListTexts(const arrow::Array& array, int64_t first, int64_t count) {
  texts_.resize(count);
  const auto view = [&](const auto& strings) {
    for (int64_t i = 0; i < count; ++i) texts_[i] = strings.GetView(first + i);
  };
  const auto spell = [&](const auto* values) {
    constexpr int kMostDigits = 20;
    written_.resize(count * kMostDigits);
    char* next = written_.data();
    for (int64_t i = 0; i < count; ++i) {
      char* end = std::to_chars(next, next + kMostDigits, values[first + i]).ptr;
      texts_[i] = {std::exchange(next, end), end};
    }
  };
  if (WithStrings(array, view) || WithIntegers(array, spell)) return;
  written_.clear();
  std::vector<size_t> ends = {0};
  for (int64_t i = 0; i < count; ++i) {
    AppendText(array, first + i, written_);
    ends.push_back(written_.size());
  }
  for (int64_t i = 0; i < count; ++i) texts_[i] = {&written_[ends[i]], ends[i + 1] - ends[i]};
}

}  // namespace tandem::parquet_plugin
