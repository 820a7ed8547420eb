#include "worker/models/zoo.h"

#include <algorithm>

#include "common/base/status.h"
#include "common/config/language_model.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"
#include "worker/models/cnn.h"
#include "worker/models/factorization.h"
#include "worker/models/gpt.h"
#include "worker/models/llama.h"
#include "worker/models/mlp.h"
#include "worker/models/resnet.h"

namespace tandem {
namespace {

// Ops count rows and columns in 32 bits.
constexpr int64_t kLargestExtent = 1 << 30;

std::unique_ptr<Model> Build(const ModelConfig& config, DataShape data,
                             const Activations& activations) {
  // With no default, the compiler names a model that is missing here.
  switch (config.kind_case()) {
    case ModelConfig::kMlp:
      return NewMlp(config.mlp(), data, activations);
    case ModelConfig::kLinear:
      return NewLinearModel(data, activations);
    case ModelConfig::kCnn:
      return NewCnn(config.cnn(), data, activations);
    case ModelConfig::kResnet18:
      return NewResNet18(config.resnet18(), data, activations);
    case ModelConfig::kGpt:
      return NewGpt(config.gpt(), data, activations);
    case ModelConfig::kLlama:
      return NewLlama(config.llama(), data, activations);
    case ModelConfig::kSparseLinear:
    case ModelConfig::kFactorizationMachine:
    case ModelConfig::kDeepfm:
    case ModelConfig::kMatrixFactorization:
    case ModelConfig::kRanking:
      return NewFactorization(config, data, activations);
    case ModelConfig::kGuest:
    case ModelConfig::KIND_NOT_SET:
      break;
  }
  return nullptr;
}

absl::Status CheckKeys(const ModelConfig& config, DataShape data) {
  if (data.input != DataShape::Input::kKeys)
    return Invalid(
        "a model with a table needs CSV, LIBSVM or Criteo's format, and the data is in another");
  if (data.classes > 2 && !config.has_ranking()) {
    return Invalid(
        "a model with a table predicts a number or one of two classes, and the data has ",
        data.classes, "; if the labels are numbers, set data.task: REGRESSION");
  }
  if (config.has_deepfm() && data.features == 0)
    return Invalid(
        "model.deepfm needs columns, and LIBSVM rows have none; use factorization_machine");
  if (config.has_matrix_factorization() && data.features != 2)
    return Invalid(
        "model.matrix_factorization needs a user and an item; use factorization_machine");
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckFit(const ModelConfig& config, DataShape data, int rows) {
  if (HasTable(config)) return CheckKeys(config, data);
  if (data.input == DataShape::Input::kKeys)
    return Invalid(
        "CRITEO and RATINGS are for models with a table, such as deepfm; set data.format: CSV");
  if (IsLanguageModel(config) != (data.input == DataShape::Input::kTokens)) {
    return Invalid(IsLanguageModel(config)
                       ? "a language model needs text or tokens, and the data is labelled rows"
                       : "the data is text or tokens, which only model.gpt and model.llama take");
  }
  if ((config.has_cnn() || config.has_resnet18()) && data.channels == 0) {
    return Invalid("this model needs images, and the data is rows of ", data.features,
                   " features; use linear or mlp");
  }
  if (config.has_cnn() && std::min(data.height, data.width) < SmallestSide(config.cnn())) {
    return Invalid("images of ", data.height, " x ", data.width,
                   " pixels are too small for model.cnn, which needs ", SmallestSide(config.cnn()),
                   " a side; list fewer channels");
  }
  if (config.gpt().has_vocabulary() && config.gpt().vocabulary() < data.classes) {
    return Invalid("model.gpt.vocabulary is ", config.gpt().vocabulary(), ", and the data needs ",
                   data.classes);
  }
  if (config.llama().has_vocabulary() && config.llama().vocabulary() < data.classes) {
    return Invalid("the model's vocabulary is ", config.llama().vocabulary(),
                   ", and the data or its tokenizer needs ", data.classes);
  }
  if (int64_t{rows} * data.labels() * (config.llama().qk_norm() ? config.llama().heads() : 1) >
      kLargestExtent) {
    return Invalid("a batch is over the limit of ", kLargestExtent,
                   " tokens; lower batch_size, or raise accumulation");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Model>> NewModel(const ModelConfig& config, DataShape data,
                                                const Activations& activations) {
  RETURN_IF_ERROR(CheckFit(config, data, activations.rows));
  std::unique_ptr<Model> model = Build(config, data, activations);
  if (model == nullptr)
    return Invalid("the model is not built in; a program brings it, as docs/python.md shows");
  if (const int64_t count = ValueCount(model->layout()); count > kMostParameters) {
    return Invalid("the model has ", count, " parameters; the limit is ", kMostParameters);
  }
  return model;
}

}  // namespace tandem
