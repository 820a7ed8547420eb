#include "common/checkpoint/safetensors.h"

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <functional>
#include <numeric>
#include <system_error>

#include "absl/strings/escaping.h"
#include "common/base/status.h"
#include "common/config/schema.h"
#include "common/layout/layout.h"
#include "common/schema/schema.h"
#include "google/protobuf/json/json.h"
#include "kernels/ops/tensor.h"
#include "nlohmann/json.hpp"

namespace tandem {
namespace {

constexpr int kCardVersion = 1;
constexpr char kMetadata[] = "__metadata__";
constexpr char kCardKey[] = "tandem";
// The format's own limit.
constexpr uint64_t kLargestHeader = 100'000'000;

struct FloatType {
  int size;
  void (*widen)(const uint8_t*, std::vector<float>&);
};

template <typename T>
void Widen(const uint8_t* bytes, std::vector<float>& values) {
  for (float& value : values) {
    if constexpr (std::is_same_v<T, ops::Bf16>) {
      value = ops::Widen(ops::Load<T>(bytes));
    } else {
      value = static_cast<float>(ops::Load<T>(bytes));
    }
    bytes += sizeof(T);
  }
}

std::optional<FloatType> FloatTypeOf(const std::string& name) {
  if (name == "F32") return FloatType{4, Widen<float>};
  if (name == "F64") return FloatType{8, Widen<double>};
  if (name == "F16") return FloatType{2, Widen<_Float16>};
  if (name == "BF16") return FloatType{2, Widen<ops::Bf16>};
  return std::nullopt;
}

absl::StatusOr<ModelCard> ParseCard(const std::string& json) {
  ModelCard card;
  if (const int version = nlohmann::json::parse(json).at("format_version");
      version > kCardVersion) {
    return Invalid("it has format version ", version, " and this release reads up to ",
                   kCardVersion, "; use a newer release");
  }
  RETURN_IF_ERROR(google::protobuf::json::JsonStringToMessage(json, &card));
  if (const std::optional<Problem> problem = CheckFields(card.model())) {
    return Invalid("model.", problem->field, " ", problem->message);
  }
  RETURN_IF_ERROR(Validate(card.schema()));
  return card;
}

// It throws where the JSON has another form.
absl::Status ParseHeader(const std::string& text, int64_t file_size, SafetensorsFile& file) {
  const auto start = static_cast<int64_t>(sizeof(uint64_t) + text.size());
  const auto header = nlohmann::json::parse(text);
  for (const auto& [name, entry] : header.items()) {
    if (name == kMetadata) {
      if (!entry.contains(kCardKey)) continue;
      ASSIGN_OR_RETURN(file.card, ParseCard(entry.at(kCardKey)));
      continue;
    }
    const auto [begin, end] = entry.at("data_offsets").get<std::pair<int64_t, int64_t>>();
    if (begin < 0 || end < begin || end > file_size - start) {
      return Invalid("it is cut short at byte ", file_size, ", before the end of the tensor ",
                     absl::CEscape(name));
    }
    file.tensors[name] = {entry.at("dtype"), entry.at("shape"), file.path, start + begin,
                          end - begin};
  }
  return absl::OkStatus();
}

}  // namespace

ModelCard CardFor(const Job& job, const Schema& schema) {
  ModelCard card;
  card.set_format_version(kCardVersion);
  *card.mutable_model() = job.model();
  *card.mutable_schema() = schema;
  *card.mutable_missing() = job.data().missing();
  if (job.model().has_ranking()) *card.mutable_data() = job.data();
  if (job.model().has_llama()) {
    card.set_init(schema.has_init_on_hub() ? schema.init_on_hub() : job.init());
    card.set_tokenizer(job.data().tokenizer());
  }
  return card;
}

std::string SafetensorsHeader(const Layout& layout, const ModelCard& card, int64_t table_rows) {
  std::vector<TensorEntry> tensors;
  if (layout.has_table()) {
    tensors = {{kTableKeys, "I64", 8, {table_rows}},
               {kTableValues, "F32", 4, {table_rows, layout.table().width()}}};
  }
  const std::vector<int64_t> offsets = TensorOffsets(layout);
  std::multimap<int64_t, const Layout::Tensor*> by_offset;
  for (int i = 0; i < layout.tensors_size(); ++i) by_offset.emplace(offsets[i], &layout.tensors(i));
  for (const auto& [offset, tensor] : by_offset)
    tensors.push_back({tensor->name(), "F32", 4, {tensor->shape().begin(), tensor->shape().end()}});
  return SafetensorsHeader(tensors, card);
}

std::string SafetensorsHeader(const std::vector<TensorEntry>& tensors, const ModelCard& card) {
  google::protobuf::json::PrintOptions options;
  options.preserve_proto_field_names = true;
  options.always_print_fields_with_no_presence = true;
  options.unquote_int64_if_possible = true;
  std::string card_json;
  google::protobuf::json::MessageToJsonString(card, &card_json, options).IgnoreError();

  nlohmann::ordered_json header;
  header[kMetadata] = {{"format", "pt"}, {kCardKey, card_json}};
  int64_t end = 0;
  for (const TensorEntry& tensor : tensors) {
    const int64_t start = end;
    end += std::reduce(tensor.shape.begin(), tensor.shape.end(), int64_t{tensor.value_bytes},
                       std::multiplies());
    header[tensor.name] = {
        {"dtype", tensor.type}, {"shape", tensor.shape}, {"data_offsets", {start, end}}};
  }
  std::string json = header.dump();
  // Readers that map the file want the values aligned.
  json.resize((json.size() + 7) / 8 * 8, ' ');
  const uint64_t size = json.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + json;
}

absl::StatusOr<SafetensorsFile> SafetensorsFile::Open(const Path& path) {
  std::error_code error;
  const uint64_t file_size = std::filesystem::file_size(path, error);
  std::ifstream in;
  if (!error) in.open(path, std::ios::binary);
  if (error || !in)
    return absl::ErrnoToStatus(error ? error.value() : errno, "cannot read " + path.string());
  uint64_t size = 0;
  in.read(reinterpret_cast<char*>(&size), sizeof(size));
  if (in.peek() != '{' || size > kLargestHeader)
    return Invalid(path.string(), " is not a safetensors file");
  if (size > file_size - sizeof(size)) return Invalid(path.string(), " ends inside its header");
  std::string text(size, '\0');
  in.read(text.data(), std::ssize(text));

  SafetensorsFile file{path};
  try {
    RETURN_IF_ERROR(
        WithContext(path.string(), ParseHeader(text, static_cast<int64_t>(file_size), file)));
  } catch (const nlohmann::json::exception& exception) {
    return Invalid(path.string(), " has a malformed header: ",
                   absl::CEscape(std::string(exception.what()).substr(0, 200)));
  }
  return file;
}

absl::StatusOr<SafetensorsFile> SafetensorsFile::OpenAll(const std::vector<Path>& paths) {
  ASSIGN_OR_RETURN(SafetensorsFile all, Open(paths[0]));
  for (const Path& path : absl::MakeSpan(paths).subspan(1)) {
    ASSIGN_OR_RETURN(SafetensorsFile part, Open(path));
    all.path = path.parent_path();
    all.tensors.merge(part.tensors);
    if (!part.tensors.empty()) {
      return Invalid(path.string(), " repeats the tensor ",
                     absl::CEscape(part.tensors.begin()->first), " of another file");
    }
  }
  return all;
}

uint64_t SafetensorsFile::Digest() const {
  uint64_t digest = 0;
  for (const auto& [name, tensor] : tensors) {
    const absl::StatusOr<std::vector<float>> values = Read(name);
    // A tensor that is not of floats is a counter or a mask, which no model takes.
    if (values.ok()) digest = ops::SubSeed(digest, HashParameters(0, *values));
  }
  return digest;
}

absl::StatusOr<std::vector<float>> SafetensorsFile::Read(const std::string& name) const {
  const Tensor& tensor = tensors.at(name);
  const std::string subject = absl::StrCat(tensor.file.string(), ": the tensor ", name);
  const std::optional<FloatType> type = FloatTypeOf(tensor.type);
  if (!type.has_value()) return Invalid(subject, " is not F32, F64, F16 or BF16");
  double claimed = type->size;
  for (const int64_t extent : tensor.shape) claimed *= static_cast<double>(extent);
  if (claimed != static_cast<double>(tensor.bytes)) {
    return Invalid(subject, " has ", tensor.bytes, " bytes, and its shape needs ", claimed);
  }
  std::vector<uint8_t> bytes(tensor.bytes);
  std::ifstream in(tensor.file, std::ios::binary);
  if (!in.seekg(tensor.offset).read(reinterpret_cast<char*>(bytes.data()), tensor.bytes)) {
    return Invalid(subject, " cannot be read");
  }
  std::vector<float> values(tensor.bytes / type->size);
  type->widen(bytes.data(), values);
  if (!ops::IsFinite(ops::LargestMagnitude(values.data(), std::ssize(values)))) {
    return Invalid(subject, " holds a NaN or an infinity");
  }
  return values;
}

absl::Status SafetensorsFile::ReadTable(
    int width, absl::FunctionRef<absl::Status(const RowBlock&)> take) const {
  const auto keys = tensors.find(kTableKeys);
  const auto values = tensors.find(kTableValues);
  const int64_t rows = keys == tensors.end() ? 0 : keys->second.bytes / 8;
  if (keys == tensors.end() || values == tensors.end() || keys->second.type != "I64" ||
      values->second.type != "F32" || values->second.bytes != 4 * rows * width) {
    return Invalid(path.string(), " needs ", kTableKeys, " as I64, and ", kTableValues,
                   " as F32 with ", width, " values for each key");
  }
  std::ifstream in(path, std::ios::binary);
  RowBlock block;
  for (int64_t first = 0; first < rows; first += std::ssize(block.keys)) {
    block.keys.resize(std::min<int64_t>(rows - first, (1 << 20) / width));
    block.values.resize(block.keys.size() * width);
    in.seekg(keys->second.offset + 8 * first)
        .read(reinterpret_cast<char*>(block.keys.data()), std::ssize(block.key_bytes()));
    in.seekg(values->second.offset + 4 * first * width)
        .read(reinterpret_cast<char*>(block.values.data()), std::ssize(block.value_bytes()));
    if (!in || !ops::IsFinite(ops::LargestMagnitude(block.values.data(), std::ssize(block.values))))
      return Invalid(path.string(), ": the table cannot be read, or holds a NaN or an infinity");
    RETURN_IF_ERROR(take(block));
  }
  return absl::OkStatus();
}

}  // namespace tandem
