// The commands that use a stored model: eval, predict and tokenize.

#include <algorithm>
#include <iostream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "tools/ctl/commands.h"
#include "tools/ctl/generate.h"
#include "tools/ctl/render.h"
#include "tools/ctl/stored_model.h"
#include "worker/pretrained/pretrained_model.h"
#include "worker/pretrained/text_encoder.h"

namespace tandem {
namespace {

using Write = absl::FunctionRef<absl::Status(std::string_view)>;

absl::Status WritePredictions(const StoredModel& model, bool all_classes, Write write) {
  const auto& classes = model.schema.label().values();
  const std::vector<std::string>& files = model.scan->row_names;
  std::string text = absl::StrCat(files.empty() ? "" : "file,", "prediction",
                                  classes.empty() ? "" : ",probability");
  for (int i = 0; all_classes && i < classes.size(); ++i)
    absl::StrAppend(&text, ",", CsvCell("probability_" + classes[i]));
  text += '\n';
  size_t row = 0;
  RETURN_IF_ERROR(model.predictor->Predict(model.examples, [&](absl::Span<const double> answer) {
    if (!files.empty())
      absl::StrAppend(&text, CsvCell(model.remote.WithOwnNames(files[row++])), ",");
    const auto* best = std::ranges::max_element(answer);
    if (!classes.empty())
      absl::StrAppend(&text, CsvCell(classes[static_cast<int>(best - answer.begin())]), ",");
    absl::StrAppendFormat(&text, "%.*g", classes.empty() ? 9 : 6, *best);
    for (int i = 0; all_classes && i < classes.size(); ++i)
      absl::StrAppendFormat(&text, ",%.6g", answer[i]);
    text += '\n';
    return text.size() < 1 << 16 ? absl::OkStatus() : write(std::exchange(text, ""));
  }));
  return write(text);
}

}  // namespace

absl::Status EvaluateModel(const Flags& flags) {
  ASSIGN_OR_RETURN(const StoredModel model, StoredModel::Open(flags, /*needs_labels=*/true));
  ASSIGN_OR_RETURN(const Metrics metrics, model.predictor->Evaluate(model.examples));
  std::cout << (flags.json ? Json(metrics)
                           : absl::StrCat("On ", model.examples->size(),
                                          " examples: ", MetricsText(metrics), ".\n"));
  return absl::OkStatus();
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
  RETURN_IF_ERROR(model.examples == nullptr ? Generate(model, flags, write)
                                            : WritePredictions(model, flags.probabilities, write));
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
