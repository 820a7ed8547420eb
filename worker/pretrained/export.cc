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
#include "worker/pretrained/llama_config.h"
#include "worker/pretrained/pretrained_model.h"
#include "worker/pretrained/text_encoder.h"

namespace tandem {
namespace {

using Values = absl::StatusOr<std::vector<float>>;

constexpr char kModelFile[] = "model.safetensors";

absl::Status WriteJson(const Path& path, const OrderedJson& value) {
  return WriteFile(path, value.dump(2, ' ', false, OrderedJson::error_handler_t::replace) + "\n");
}

// Writes a tensor for each one of `like`, with `prefix` before its name.
absl::Status WriteTensors(const Path& path, const SafetensorsFile& like, const std::string& prefix,
                          const ModelCard& card, absl::FunctionRef<Values(const std::string&)> read) {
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

// It has a folder of its own, since from_pretrained would otherwise load it and not the merged model.
absl::Status WriteAdapter(const SafetensorsFile& adapters, const ModelConfig::Lora& lora,
                          const Path& folder) {
  RETURN_IF_ERROR(MakeDirectories(folder));
  RETURN_IF_ERROR(WriteTensors(folder / "adapter_model.safetensors", adapters, "base_model.model.",
                               *adapters.card,
                               [&](const std::string& name) { return adapters.Read(name); }));
  const std::string& init = adapters.card->init();
  const size_t at = IsHubName(init) ? init.find('@') : std::string::npos;
  return WriteJson(
      folder / "adapter_config.json",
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

// The result is fp32, since bf16 would round away much of what the adapters add.
absl::Status WriteMerged(const SafetensorsFile& adapters, const ModelConfig::Lora& lora,
                         const PretrainedModel& base, const Path& path) {
  ASSIGN_OR_RETURN(const SafetensorsFile frozen, base.OpenWeights());
  if (frozen.Digest() != adapters.card->schema().frozen_digest())
    return Invalid(base.folder.name(), " has other weights than those that the job adapted");
  ModelCard card = *adapters.card;
  card.mutable_model()->mutable_llama()->clear_lora();
  const std::unique_ptr<Device> device = NewCpuDevice(0);
  return WriteTensors(path, frozen, "", card, [&](const std::string& name) -> Values {
    ASSIGN_OR_RETURN(std::vector<float> weight, frozen.Read(name));
    const std::string layer(absl::StripSuffix(name, "weight"));
    if (!adapters.tensors.contains(layer + "lora_A.weight")) return weight;
    ASSIGN_OR_RETURN(const std::vector<float> down, adapters.Read(layer + "lora_A.weight"));
    ASSIGN_OR_RETURN(std::vector<float> up, adapters.Read(layer + "lora_B.weight"));
    const int rank = lora.rank();
    device->Run(ops::Multiply{up.data(), static_cast<float>(lora.alpha() / rank), std::ssize(up)});
    ops::Gemm sum{static_cast<int>(up.size() / rank), static_cast<int>(down.size() / rank), rank,
                  up.data(), false, down.data(), false, weight.data()};
    sum.addend = weight.data();
    device->Run(sum);
    RETURN_IF_ERROR(device->Synchronize());
    return weight;
  });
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

// Copies the tokenizer, and gives a new model's `config` its end of text.
absl::Status AddTokenizer(const std::string& name, const ModelCard& card, const Path& folder,
                          OrderedJson& config) {
  ASSIGN_OR_RETURN(const ModelFolder source, OpenFolderOf(name, FolderOptions()));
  ASSIGN_OR_RETURN(const auto encoder, TextEncoder::Open(source));
  if (encoder->digest() != card.schema().tokenizer_digest())
    return Invalid(name, " has another tokenizer than the job had");
  if (card.init().empty() && encoder->EndOfText().ok()) config["eos_token_id"] = *encoder->EndOfText();
  return CopyTokenizer(source, folder);
}

// All that an export takes from the job's `init` and tokenizer.
absl::Status AddUntrainedParts(const SafetensorsFile& file, const ModelConfig::Llama& llama,
                               const Path& folder, const std::string& base) {
  const ModelCard& card = *file.card;
  const std::string& init = base.empty() ? card.init() : base;
  OrderedJson config = ConfigOf(llama);
  if (!card.init().empty()) {
    ASSIGN_OR_RETURN(const PretrainedModel model,
                     PretrainedModel::Open(init, card.model().llama(), FolderOptions()));
    config = model.config;
    if (llama.has_lora()) RETURN_IF_ERROR(WriteMerged(file, llama.lora(), model, folder / kModelFile));
  }
  if (card.schema().tokens() == Schema::TOKENIZER) {
    // `base` stands for the tokenizer too, unless the job had that from a second place.
    const bool apart = !card.tokenizer().empty() && (base.empty() || !card.init().empty());
    RETURN_IF_ERROR(AddTokenizer(apart ? card.tokenizer() : init, card, folder, config));
  }
  config["dtype"] = config["torch_dtype"] = "float32";
  return WriteJson(folder / "config.json", config);
}

}  // namespace

absl::StatusOr<Path> PublishModel(const Path& stored, const Path& folder, const std::string& base) {
  const absl::Cleanup remove = [&] { std::remove(stored.c_str()); };
  Path path = folder / kModelFile;
  ASSIGN_OR_RETURN(const SafetensorsFile file, SafetensorsFile::Open(stored));
  const ModelCard card = file.card.value_or(ModelCard());
  const ModelConfig::Llama llama = WithAllSizes(card.model().llama(), card.schema().vocabulary());
  if (llama.has_lora()) {
    RETURN_IF_ERROR(WriteAdapter(file, llama.lora(), folder / "adapter"));
  } else if (std::rename(stored.c_str(), path.c_str()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot write " + path.string());
  }
  if (!card.model().has_llama()) return path;
  const absl::Status added = AddUntrainedParts(file, llama, folder, base);
  if (added.ok()) return path;
  return absl::Status(
      added.code(),
      absl::StrCat("what the job trained is in ", (llama.has_lora() ? folder / "adapter" : path).string(),
                   ", but the export is not complete: ", added.message(),
                   ". Say where the model that the job started from is, with `tandem export --base`"));
}

}  // namespace tandem
