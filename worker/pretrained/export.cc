#include "worker/pretrained/export.h"

#include <cerrno>
#include <cstdio>
#include <optional>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/strip.h"
#include "common/base/hub_name.h"
#include "common/config/language_model.h"
#include "common/layout/layout.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/ops/ops.h"
#include "worker/pretrained/guest_export.h"
#include "worker/pretrained/llama_config.h"
#include "worker/pretrained/pretrained_model.h"
#include "worker/pretrained/text_encoder.h"

namespace tandem {
namespace {

using Values = absl::StatusOr<std::vector<float>>;

constexpr char kModelFile[] = "model.safetensors";
constexpr char kAdapterFolder[] = "adapter";
constexpr char kAdapterWeights[] = "adapter_model.safetensors";
constexpr char kAdapterConfig[] = "adapter_config.json";

absl::Status WriteJson(const Path& path, const OrderedJson& value) {
  return WriteFile(path, value.dump(2, ' ', false, OrderedJson::error_handler_t::replace) + "\n");
}

// Writes a tensor for each one of `like`, with `prefix` before its name.
absl::Status WriteTensors(const Path& path, const SafetensorsFile& like, const std::string& prefix,
                          const ModelCard& card,
                          absl::FunctionRef<Values(const std::string&)> read) {
  Layout layout;
  for (const auto& [name, stored] : like.tensors) {
    Layout::Tensor& tensor = *layout.add_tensors();
    tensor.set_name(prefix + name);
    tensor.mutable_shape()->Assign(stored.shape.begin(), stored.shape.end());
  }
  ASSIGN_OR_RETURN(const auto file, AtomicFile::Create(path, kPrivateFile));
  const std::string header = SafetensorsHeader(layout, card);
  RETURN_IF_ERROR(file->WriteAt(0, header));
  int64_t offset = std::ssize(header);
  for (const auto& [name, stored] : like.tensors) {
    ASSIGN_OR_RETURN(const std::vector<float> values, read(name));
    const std::string_view bytes(reinterpret_cast<const char*>(values.data()),
                                 values.size() * sizeof(float));
    RETURN_IF_ERROR(file->WriteAt(std::exchange(offset, offset + std::ssize(bytes)), bytes));
  }
  return file->Commit();
}

// It has a folder of its own, since from_pretrained would otherwise load it and not the merged
// model.
absl::Status WriteAdapter(const SafetensorsFile& adapters, const ModelConfig::Lora& lora,
                          const Path& folder) {
  RETURN_IF_ERROR(MakeDirectories(folder));
  RETURN_IF_ERROR(WriteTensors(folder / kAdapterWeights, adapters, "base_model.model.",
                               *adapters.card,
                               [&](const std::string& name) { return adapters.Read(name); }));
  const std::string& init = adapters.card->init();
  const size_t at = IsHubName(init) ? init.find('@') : std::string::npos;
  return WriteJson(
      folder / kAdapterConfig,
      {{"peft_type", "LORA"},
       {"task_type", "CAUSAL_LM"},
       {"base_model_name_or_path", init.substr(0, at)},
       {"revision", at == std::string::npos ? OrderedJson() : OrderedJson(init.substr(at + 1))},
       {"r", lora.rank()},
       {"lora_alpha", lora.alpha()},
       {"lora_dropout", 0},
       {"bias", "none"},
       {"target_modules", std::vector<std::string>(lora.targets().begin(), lora.targets().end())},
       {"inference_mode", true}});
}

// Removes an earlier export's adapter, or one whose base is gone.
void RemoveAdapter(const Path& folder) {
  for (const Path& path : {folder / kAdapterWeights, folder / kAdapterConfig, folder})
    std::remove(path.c_str());
}

bool HasShape(const SafetensorsFile& file, const std::string& name,
              const std::vector<int64_t>& shape) {
  const auto found = file.tensors.find(name);
  return found != file.tensors.end() && found->second.shape == shape;
}

// The result is fp32, since bf16 would round away much of what the adapters add.
absl::Status WriteMerged(const SafetensorsFile& adapters, const ModelConfig::Lora& lora,
                         const PretrainedModel& base, const Path& path) {
  ASSIGN_OR_RETURN(const SafetensorsFile frozen, base.OpenWeights());
  if (frozen.Digest() != adapters.card->schema().frozen_digest())
    return Invalid(base.folder.name(), " has other weights than those that the job adapted");
  ModelCard card = *adapters.card;
  card.mutable_model()->mutable_llama()->clear_lora();
  const std::unique_ptr<Device> device = NewCpuDevice(0);
  std::error_code ignored;
  const bool replaces_base = std::filesystem::equivalent(frozen.path, path, ignored) ||
                             std::filesystem::equivalent(frozen.path, path.parent_path(), ignored);
  const absl::Status written =
      WriteTensors(path, frozen, "", card, [&](const std::string& name) -> Values {
        ASSIGN_OR_RETURN(std::vector<float> weight, frozen.Read(name));
        const std::string layer(absl::StripSuffix(name, "weight"));
        const std::string down_name = layer + "lora_A.weight";
        const std::string up_name = layer + "lora_B.weight";
        if (!adapters.tensors.contains(down_name)) return weight;
        const std::vector<int64_t>& shape = frozen.tensors.at(name).shape;
        const int rank = lora.rank();
        if (shape.size() != 2 || !HasShape(adapters, down_name, {rank, shape[1]}) ||
            !HasShape(adapters, up_name, {shape[0], rank})) {
          return Invalid("the adapter of ", name, " does not fit it");
        }
        ASSIGN_OR_RETURN(const std::vector<float> down, adapters.Read(down_name));
        ASSIGN_OR_RETURN(std::vector<float> up, adapters.Read(up_name));
        device->Run(
            ops::Multiply{up.data(), static_cast<float>(lora.alpha() / rank), std::ssize(up)});
        ops::Gemm sum{static_cast<int>(shape[0]),
                      static_cast<int>(shape[1]),
                      rank,
                      up.data(),
                      false,
                      down.data(),
                      false,
                      weight.data()};
        sum.addend = weight.data();
        device->Run(sum);
        RETURN_IF_ERROR(device->Synchronize());
        return weight;
      });
  // PEFT would add the adapter to the merged model a second time.
  if (written.ok() && replaces_base) RemoveAdapter(path.parent_path() / kAdapterFolder);
  return written;
}

// A file that `source` lacks is removed, so that none of an earlier export's remains.
absl::Status CopyTokenizer(const ModelFolder& source, const Path& folder) {
  for (const char* name : kTokenizerFiles) {
    ASSIGN_OR_RETURN(const std::optional<Path> path, source.Find(name));
    if (std::error_code ignored; !path.has_value()) {
      std::filesystem::remove(folder / name, ignored);
      continue;
    }
    ASSIGN_OR_RETURN(const std::string text, ReadFile(*path, kLargestTokenizer));
    RETURN_IF_ERROR(WriteFile(folder / name, text));
  }
  return absl::OkStatus();
}

// Copies the tokenizer, and gives `config` the end of text of one that came apart. A job on token
// ids has whichever tokenizer its model came with, or none.
absl::Status AddTokenizer(const std::string& name, const ModelCard& card, const Path& folder,
                          OrderedJson& config) {
  ASSIGN_OR_RETURN(const ModelFolder source, OpenFolderOf(name, FolderOptions()));
  if (card.schema().tokens() != Schema::TOKENIZER) return CopyTokenizer(source, folder);
  ASSIGN_OR_RETURN(const auto encoder, TextEncoder::Open(source));
  if (encoder->digest() != card.schema().tokenizer_digest())
    return Invalid(name, " has another tokenizer or chat template than the job had");
  if (!card.tokenizer().empty() && encoder->EndOfText().ok())
    config["eos_token_id"] = *encoder->EndOfText();
  return CopyTokenizer(source, folder);
}

// All that an export takes from the job's `init` and tokenizer.
absl::Status AddUntrainedParts(const SafetensorsFile& file, const ModelConfig::Llama& llama,
                               const Path& folder, const std::string& base, FetchModelFiles fetch) {
  const ModelCard& card = *file.card;
  ASSIGN_OR_RETURN(const std::string init,
                   fetch(base.empty() ? card.init() : base, /*with_weights=*/true));
  OrderedJson config = ConfigOf(llama);
  if (!card.init().empty()) {
    ASSIGN_OR_RETURN(const PretrainedModel model,
                     PretrainedModel::Open(init, card.model().llama(), FolderOptions()));
    if (model.config_digest() != card.schema().config_digest())
      return Invalid(init, " has another config.json than the job's model had");
    config = model.config;
    if (llama.has_lora())
      RETURN_IF_ERROR(WriteMerged(file, llama.lora(), model, folder / kModelFile));
  }
  const std::string& tokenizer = card.tokenizer().empty() ? init : card.tokenizer();
  if (!tokenizer.empty()) {
    const absl::StatusOr<std::string> here = fetch(tokenizer, /*with_weights=*/false);
    absl::Status added = here.ok() ? AddTokenizer(*here, card, folder, config) : here.status();
    if (!added.ok() && !base.empty()) added = AddTokenizer(init, card, folder, config);
    RETURN_IF_ERROR(added);
  }
  config["dtype"] = config["torch_dtype"] = "float32";
  return WriteJson(folder / "config.json", config);
}

}  // namespace

absl::StatusOr<Path> PublishModel(const Path& stored, const Path& folder, const std::string& base,
                                  FetchModelFiles fetch) {
  const absl::Cleanup remove = [&] { std::remove(stored.c_str()); };
  Path path = folder / kModelFile;
  // A file that this release cannot read is passed on as it is.
  const SafetensorsFile file = SafetensorsFile::Open(stored).value_or(SafetensorsFile());
  const ModelCard card = file.card.value_or(ModelCard());
  if (card.model().guest().has_export_() && !file.tensors.contains(kTableKeys))
    return PublishGuestModel(file, folder);
  const ModelConfig::Llama llama = WithAllSizes(card.model().llama(), card.schema().vocabulary());
  if (llama.has_lora()) {
    RETURN_IF_ERROR(WriteAdapter(file, llama.lora(), folder / kAdapterFolder));
  } else if (std::rename(stored.c_str(), path.c_str()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot write " + path.string());
  }
  if (!card.model().has_llama()) return path;
  if (!llama.has_lora()) RemoveAdapter(folder / kAdapterFolder);
  const absl::Status added = AddUntrainedParts(file, llama, folder, base, fetch);
  if (added.ok()) return path;
  return absl::Status(
      added.code(), absl::StrCat("what the job trained is in ",
                                 (llama.has_lora() ? folder / kAdapterFolder : path).string(),
                                 ", but the export is not complete: ", added.message(),
                                 ". Mend that and run the command again; `tandem export --base "
                                 "FOLDER` takes the job's init and tokenizer from another place"));
}

}  // namespace tandem
