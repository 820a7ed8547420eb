// The commands that use a stored model: eval, predict and tokenize.

#include <iostream>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/schema/objective.h"
#include "tools/ctl/commands.h"
#include "tools/ctl/generate.h"
#include "tools/ctl/prediction_table.h"
#include "tools/ctl/render.h"
#include "tools/ctl/stored_model.h"
#include "worker/pretrained/pretrained_model.h"
#include "worker/pretrained/text_encoder.h"

namespace tandem {
namespace {

absl::Status PrintMetrics(const Flags& flags, int64_t count, const char* unit,
                          const Metrics& metrics) {
  std::cout << (flags.json
                    ? Json(metrics)
                    : absl::StrCat("On ", count, " ", unit, ": ", MetricsText(metrics), ".\n"));
  return absl::OkStatus();
}

absl::Status EvaluateRanking(const StoredModel& model, const Flags& flags) {
  ASSIGN_OR_RETURN(const EvalPartial sums, model.recommender->Evaluate(*model.scan, model.top));
  if (sums.examples() == 0) {
    return Invalid("every click in ", flags.file,
                   " is among those already seen, so there is nothing to test; name the earlier "
                   "clicks with --seen FILE");
  }
  return PrintMetrics(flags, sums.examples(), "users", Objective(model.schema).Measure(sums));
}

}  // namespace

absl::Status EvaluateModel(const Flags& flags) {
  ASSIGN_OR_RETURN(const StoredModel model, StoredModel::Open(flags, /*needs_labels=*/true));
  if (model.recommender != nullptr) return EvaluateRanking(model, flags);
  ASSIGN_OR_RETURN(const Metrics metrics, model.predictor->Evaluate(model.examples));
  return PrintMetrics(flags, model.examples->size(), "examples", metrics);
}

absl::Status PredictWithModel(const Flags& flags) {
  std::unique_ptr<AtomicFile> file;
  if (!flags.out.empty()) {
    ASSIGN_OR_RETURN(file, AtomicFile::Create(flags.out));
  }
  ASSIGN_OR_RETURN(const StoredModel model, StoredModel::Open(flags, /*needs_labels=*/false));
  int64_t written = 0;
  const auto write = [&](std::string_view text) {
    if (file != nullptr)
      return file->WriteAt(std::exchange(written, written + std::ssize(text)), text);
    return std::cout << text << std::flush ? absl::OkStatus()
                                           : absl::DataLossError("cannot write to stdout");
  };
  RETURN_IF_ERROR(model.scan == nullptr ? Generate(model, flags, write)
                                        : WritePredictionTable(model, flags, write));
  return file != nullptr ? file->Commit() : absl::OkStatus();
}

absl::Status TokenizeFile(const Flags& flags) {
  constexpr size_t kLargestText = size_t{1} << 30;
  ASSIGN_OR_RETURN(const std::string text, ReadFile(flags.file, kLargestText));
  ASSIGN_OR_RETURN(const ModelFolder folder, OpenFolderOf(flags.model, FolderOptions()));
  ASSIGN_OR_RETURN(const auto encoder, TextEncoder::Open(folder));
  const auto ids = encoder->tokenizer().Encode(text, /*add_special_tokens=*/true);
  RETURN_IF_ERROR(WithContext(flags.file, ids.status()));
  std::cout << absl::StrJoin(*ids, " ") << "\n";
  return absl::OkStatus();
}

}  // namespace tandem
