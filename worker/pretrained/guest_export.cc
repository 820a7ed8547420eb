#include "worker/pretrained/guest_export.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "common/base/status.h"
#include "kernels/ops/tensor.h"

namespace tandem {
namespace {

using Export = ModelConfig::Export;

std::string BytesOf(const std::vector<float>& values, Export::Type type) {
  if (type == Export::F32)
    return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
  std::vector<uint16_t> narrow;
  narrow.reserve(values.size());
  for (const float value : values)
    narrow.push_back(type == Export::BF16 ? ops::ToBf16(value)
                                          : std::bit_cast<uint16_t>(static_cast<_Float16>(value)));
  return {reinterpret_cast<const char*>(narrow.data()), narrow.size() * sizeof(uint16_t)};
}

std::string ExportedName(const std::string& stored, const Export& settings) {
  std::string name = stored + ".";
  for (const std::string& part : settings.omitted_name_parts()) {
    if (const size_t at = name.rfind(part + "."); at != std::string::npos) {
      name.erase(at, part.size());
      break;
    }
  }
  name.pop_back();
  return name;
}

absl::Status WriteGuestTensors(const SafetensorsFile& stored, const ModelCard& card,
                               const Path& path) {
  const Export& settings = card.model().guest().export_();
  // The wider type comes first, so that every tensor is aligned.
  std::vector<std::pair<Export::Type, std::string>> order;
  for (const auto& [name, tensor] : stored.tensors)
    order.emplace_back(
        std::ranges::count(settings.fp32_tensors(), name) > 0 ? Export::F32 : settings.type(),
        name);
  std::ranges::sort(order);
  std::vector<TensorEntry> entries;
  for (const auto& [type, name] : order) {
    entries.push_back({ExportedName(name, settings), std::string(Export::Type_Name(type)),
                       type == Export::F32 ? 4 : 2, stored.tensors.at(name).shape});
  }
  ASSIGN_OR_RETURN(const auto file, AtomicFile::Create(path, kPrivateFile));
  const std::string header = SafetensorsHeader(entries, card);
  RETURN_IF_ERROR(file->WriteAt(0, header));
  int64_t offset = std::ssize(header);
  for (const auto& [type, name] : order) {
    ASSIGN_OR_RETURN(const std::vector<float> values, stored.Read(name));
    const std::string bytes = BytesOf(values, type);
    RETURN_IF_ERROR(file->WriteAt(std::exchange(offset, offset + std::ssize(bytes)), bytes));
  }
  return file->Commit();
}

}  // namespace

absl::StatusOr<Path> PublishGuestModel(const SafetensorsFile& stored, const Path& folder) {
  const ModelCard card = stored.card.value_or(ModelCard());
  const Export& settings = card.model().guest().export_();
  Path path =
      folder / (settings.has_adapter_config() ? "adapter_model.safetensors" : "model.safetensors");
  RETURN_IF_ERROR(WriteGuestTensors(stored, card, path));
  for (const auto& [name, text] :
       std::map<std::string, std::string>{{"config.json", settings.config()},
                                          {"generation_config.json", settings.generation_config()},
                                          {"adapter_config.json", settings.adapter_config()}}) {
    if (!text.empty()) RETURN_IF_ERROR(WriteFile(folder / name, text));
  }
  return path;
}

}  // namespace tandem
