#include "tools/ctl/prediction_table.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "tools/ctl/render.h"

namespace tandem {
namespace {

using WriteText = absl::FunctionRef<absl::Status(std::string_view)>;

// Gathers rows, and passes them on in pieces of a useful size.
class CsvOutput {
 public:
  explicit CsvOutput(WriteText write) : write_(write) {}

  std::string& text() { return text_; }
  absl::Status EndRow() {
    text_ += '\n';
    return text_.size() < 1 << 16 ? absl::OkStatus() : Flush();
  }
  absl::Status Flush() { return write_(std::exchange(text_, "")); }

 private:
  WriteText write_;
  std::string text_;
};

// The columns of the input that go before the model's own, each of them once.
class KeptColumns {
 public:
  explicit KeptColumns(const Scan* scan) : scan_(scan) {
    const std::vector<std::string>& names = scan->kept_names;
    for (int i = 0; i < std::ssize(names); ++i) {
      if (std::ranges::find(names, names[i]) == names.begin() + i) places_.push_back(i);
    }
  }

  // The row of names. A kept column gives way to one of `own` that has its name.
  std::string Header(const std::vector<std::string>& own) const {
    std::vector<std::string> names;
    for (const int place : places_) {
      std::string name = scan_->kept_names[place];
      while (std::ranges::count(own, name) + std::ranges::count(names, name) > 0)
        name.insert(0, "input_");
      names.push_back(name);
    }
    names.insert(names.end(), own.begin(), own.end());
    return absl::StrJoin(names, ",",
                         [](std::string* out, const std::string& name) { *out += CsvCell(name); });
  }

  // Each is followed by a comma.
  absl::StatusOr<std::string> Cells(int64_t row) const {
    std::string cells;
    for (const int place : places_) {
      ASSIGN_OR_RETURN(const std::string cell,
                       scan_->kept.Read(row * std::ssize(scan_->kept_names) + place));
      absl::StrAppend(&cells, CsvCell(cell), ",");
    }
    return cells;
  }

 private:
  const Scan* scan_;
  std::vector<int> places_;
};

// The `top` likeliest classes, each with its probability. Of equal ones, the first comes first.
void AppendBestClasses(const Column& label, absl::Span<const double> probabilities, int top,
                       std::string& text) {
  std::vector<int> classes(label.values_size());
  std::iota(classes.begin(), classes.end(), 0);
  std::ranges::partial_sort(classes, classes.begin() + top, {},
                            [&](int i) { return std::pair(-probabilities[i], i); });
  for (int rank = 0; rank < top; ++rank) {
    absl::StrAppendFormat(&text, "%s%s,%.6g", rank > 0 ? "," : "",
                          CsvCell(label.values(classes[rank])), probabilities[classes[rank]]);
  }
}

absl::Status WriteAnswers(const StoredModel& model, const Flags& flags, CsvOutput& out) {
  const Column& label = model.schema.label();
  const int classes = label.values_size();
  if (classes == 0 && flags.top > 0)
    return Invalid("--top is for classes and rankings, and this model predicts a number");
  const int top = std::min(std::max(flags.top, 1), classes);
  const std::vector<std::string>& files = model.scan->row_names;
  std::vector<std::string> names;
  if (!files.empty()) names.emplace_back("file");
  names.emplace_back("prediction");
  if (classes > 0) names.emplace_back("probability");
  // "probability_2" would be the name of the column for a class "2".
  for (int rank = 2; rank <= top; ++rank) {
    names.push_back(absl::StrCat("prediction", rank));
    names.push_back(absl::StrCat("probability", rank));
  }
  for (int i = 0; flags.probabilities && i < classes; ++i)
    names.push_back("probability_" + label.values(i));

  const KeptColumns kept(model.scan.get());
  out.text() = kept.Header(names);
  RETURN_IF_ERROR(out.EndRow());
  int64_t next_row = 0;
  return model.predictor->Predict(
      model.examples, [&](absl::Span<const double> answer) -> absl::Status {
        const int64_t row = next_row++;
        ASSIGN_OR_RETURN(const std::string cells, kept.Cells(row));
        std::string& text = out.text() += cells;
        if (!files.empty())
          absl::StrAppend(&text, CsvCell(model.remote.WithOwnNames(files[row])), ",");
        if (classes == 0) absl::StrAppendFormat(&text, "%.9g", answer[0]);
        AppendBestClasses(label, answer, top, text);
        for (int i = 0; flags.probabilities && i < classes; ++i)
          absl::StrAppendFormat(&text, ",%.6g", answer[i]);
        return out.EndRow();
      });
}

absl::Status WriteRankings(const StoredModel& model, const Flags& flags, CsvOutput& out) {
  if (flags.probabilities)
    return Invalid("--probabilities is for classes, and this model ranks items");
  const Schema& schema = model.schema;
  std::string item = schema.named() ? schema.columns(schema.clicks().item()).name() : "item";
  if (item == "rank" || item == "score") item = "item";
  const KeptColumns kept(model.scan.get());
  out.text() = kept.Header({"rank", item, "score"});
  RETURN_IF_ERROR(out.EndRow());
  return model.recommender->Recommend(
      *model.scan, model.top, [&](int64_t row, absl::Span<const ScoredItem> best) -> absl::Status {
        ASSIGN_OR_RETURN(const std::string cells, kept.Cells(row));
        for (size_t place = 0; place < best.size(); ++place) {
          absl::StrAppendFormat(&out.text(), "%s%d,%s,%.6g", cells, place + 1,
                                CsvCell(model.recommender->NameOf(best[place].item)),
                                best[place].score);
          RETURN_IF_ERROR(out.EndRow());
        }
        return absl::OkStatus();
      });
}

}  // namespace

absl::Status WritePredictionTable(const StoredModel& model, const Flags& flags, WriteText write) {
  CsvOutput out(write);
  RETURN_IF_ERROR(model.recommender != nullptr ? WriteRankings(model, flags, out)
                                               : WriteAnswers(model, flags, out));
  return out.Flush();
}

}  // namespace tandem
