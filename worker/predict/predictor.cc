#include "worker/predict/predictor.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/base/status.h"
#include "common/config/language_model.h"
#include "common/layout/layout.h"
#include "common/schema/objective.h"
#include "worker/data/examples.h"

#include "absl/container/flat_hash_set.h"
#include "spdlog/spdlog.h"
#include "worker/device/prepare_device.h"
#include "worker/learner/loss_tracker.h"
#include "worker/models/llama.h"
#include "worker/models/weights.h"
#include "worker/models/zoo.h"
#include "worker/predict/stored_rows.h"

namespace tandem {

Predictor::Predictor(SafetensorsFile file, Schema schema, DataShape shape, int rows, Device* device)
    : file_(std::move(file)),
      schema_(std::move(schema)),
      shape_(shape),
      rows_(rows),
      arena_(device),
      prompt_(arena_, shape.labels()) {}

absl::StatusOr<std::unique_ptr<Predictor>> Predictor::Create(const SafetensorsFile& file,
                                                             const ModelConfig& config,
                                                             const Schema& schema, int rows,
                                                             Purpose purpose, Device* device) {
  ASSIGN_OR_RETURN(const DataShape shape, ShapeOf(schema, ContextOf(config)));
  RETURN_IF_ERROR(PrepareDevice(*device, config, shape, Job::FP32).status());
  std::unique_ptr<Predictor> predictor(new Predictor(file, schema, shape, rows, device));
  ASSIGN_OR_RETURN(predictor->model_, NewModel(config, shape,
                                               {predictor->arena_, rows, ops::DType::kFp32, purpose,
                                                FrozenTypeOf(file)}));
  const Layout& layout = predictor->model_->layout();
  predictor->weights_ = predictor->arena_.New<float>(ValueCount(layout));
  RETURN_IF_ERROR(predictor->arena_.status());
  const FrozenWeights& frozen = predictor->model_->frozen();
  RETURN_IF_ERROR(frozen.values.empty() ? LoadWeights(layout, file, {kTableKeys, kTableValues},
                                                      CopyingTo(*device, predictor->weights_))
                                        : LoadFrozenWeights(frozen, file, *device));
  if (config.has_llama() && purpose == Purpose::kGeneration) predictor->cached_.emplace();
  return predictor;
}

absl::Status Predictor::LoadRows(const Dataset& examples) {
  absl::flat_hash_set<uint64_t> wanted;
  Example example;
  for (int64_t i = 0; i < examples.size(); ++i) {
    RETURN_IF_ERROR(examples.Read(i, std::nullopt, example));
    wanted.insert(example.keys.begin(), example.keys.end());
  }
  ASSIGN_OR_RETURN(Table loaded, LoadStoredRows(file_, model_->layout().table(), wanted));
  Table& table = table_.emplace(std::move(loaded)).table();
  if (const int64_t unknown = std::ssize(wanted) - table.store().size(); unknown > 0)
    spdlog::warn("{} of the data's {} distinct keys have no row in the model, and read as zeros",
                 unknown, wanted.size());
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<RowFeed>> Predictor::NewFeed(
    const std::shared_ptr<const Dataset>& examples, Arena& arena) {
  auto feed = std::make_unique<RowFeed>(
      examples, shape_, Sequence{rows_, 0, examples->size()},
      RowFeed::Options{RowSource::Use::kTest, model_->layout().table().width()}, arena);
  RETURN_IF_ERROR(arena.status());
  if (feed->has_rows()) {
    RETURN_IF_ERROR(LoadRows(*examples));
    feed->SetSource(&*table_);
  }
  return feed;
}

absl::StatusOr<Metrics> Predictor::Evaluate(const std::shared_ptr<const Dataset>& examples) {
  Arena arena(&arena_.device());
  LossTracker loss_tracker(schema_, shape_, rows_, arena);
  ASSIGN_OR_RETURN(const std::unique_ptr<RowFeed> feed, NewFeed(examples, arena));
  FlatView view(model_->layout(), weights_);
  ASSIGN_OR_RETURN(const std::optional<EvalPartial> eval_partial,
                   Test(*model_, view, *feed, loss_tracker, /*with_auc=*/true));
  return Objective(schema_).Measure(*eval_partial);
}

std::vector<double> Predictor::Answer(absl::Span<const float> outputs) const {
  if (shape_.classes == 0) return {schema_.label().mean() + outputs[0] * SpreadOf(schema_.label())};
  std::vector<double> answer(outputs.begin(), outputs.end());
  if (answer.size() < static_cast<size_t>(shape_.classes)) answer.insert(answer.begin(), 0);
  const double largest = std::ranges::max(answer);
  double sum = 0;
  for (double& value : answer) sum += value = std::exp(value - largest);
  for (double& value : answer) value /= sum;
  return answer;
}

absl::Status Predictor::Predict(const std::shared_ptr<const Dataset>& examples,
                                absl::FunctionRef<absl::Status(absl::Span<const double>)> take) {
  Arena arena(&arena_.device());
  ASSIGN_OR_RETURN(const std::unique_ptr<RowFeed> feed, NewFeed(examples, arena));
  FlatView view(model_->layout(), weights_);
  const size_t width = model_->outputs();
  std::vector<float> values;
  for (int64_t i = 0; i < feed->feed().sequence().BatchesInPass(); ++i) {
    RETURN_IF_ERROR(feed->Ready().status());
    ASSIGN_OR_RETURN(const Batch batch, feed->Next());
    Pass pass{arena.device(), view};
    absl::Status status;
    model_->Forward(pass, batch.input, [&](const Outputs& outputs) {
      values.resize(int64_t{outputs.rows} * outputs.width);
      status.Update(CopyToHost(pass.device, values.data(), outputs.values.data,
                               values.size() * sizeof(float)));
      for (size_t at = 0; at < values.size() && status.ok(); at += outputs.width)
        status = take(Answer({&values[at], width}));
    });
    RETURN_IF_ERROR(status);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<float>> Predictor::NextLogits(absl::Span<const int32_t> tokens) {
  const size_t context = prompt_.size();
  if (!cached_.has_value()) {
    tokens = tokens.last(std::min(tokens.size(), context));
    // What follows a token cannot change its logits. Few lengths mean few shapes for the libraries.
    return LastLogits(
        tokens, std::min(ops::DivideUp(static_cast<int>(tokens.size()), 16) * 16, shape_.features),
        0);
  }
  auto& [begin, end] = *cached_;
  // A cache cannot slide, so a full one starts again with half a context.
  if (tokens.size() - begin > context)
    begin = end = tokens.size() - (end == 0 ? context : ops::DivideUp<size_t>(context, 2));
  absl::StatusOr<std::vector<float>> logits = Invalid("there is no new token");
  while (end < tokens.size()) {
    const absl::Span<const int32_t> part = tokens.subspan(end, kPromptTokensAtOnce);
    logits = LastLogits(part, static_cast<int>(part.size()), static_cast<int>(end - begin));
    RETURN_IF_ERROR(logits.status());
    end += part.size();
  }
  return logits;
}

absl::StatusOr<std::vector<float>> Predictor::LastLogits(absl::Span<const int32_t> tokens,
                                                         int length, int past) {
  RETURN_IF_ERROR(prompt_.Wait());
  std::ranges::copy(tokens, prompt_.host());
  prompt_.Upload();
  FlatView view(model_->layout(), weights_);
  Pass pass{arena_.device(), view};
  std::vector<float> logits(shape_.classes);
  absl::Status copied;
  model_->Forward(pass, {.rows = 1, .indices = prompt_.device(), .length = length, .past = past},
                  [&](const Outputs& outputs) {
                    const int64_t row = std::ssize(tokens) - 1 - outputs.first;
                    if (row < 0 || row >= outputs.rows) return;
                    copied = CopyToHost(pass.device, logits.data(),
                                        (outputs.values + row * outputs.width).data,
                                        logits.size() * sizeof(float));
                  });
  prompt_.Release();
  RETURN_IF_ERROR(copied);
  return logits;
}

}  // namespace tandem
