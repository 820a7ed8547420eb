// `tandem data inspect`: what a job would find in a file.

#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "common/config/language_model.h"
#include "common/config/load.h"
#include "common/layout/layout.h"
#include "common/schema/schema.h"
#include "nlohmann/json.hpp"
#include "tools/ctl/commands.h"
#include "tools/ctl/render.h"
#include "worker/data/examples.h"
#include "worker/data/job_model_files.h"
#include "worker/data/scan_files.h"
#include "worker/remote/remote_inputs.h"

namespace tandem {
namespace {

using Summary = nlohmann::ordered_json;

std::string KindName(const Column& column) {
  if (column.identifier()) return "identifier";
  if (column.kind() == Column::NUMBER && column.date()) return "date";
  if (column.kind() == Column::CATEGORY && column.longest_list() > 0) return "list";
  if (column.kind() == Column::CATEGORY && column.values().empty() && column.count() > 0)
    return "hashed";
  return absl::AsciiStrToLower(Column::Kind_Name(column.kind()));
}

Summary Describe(const Column& column) {
  Summary json = {
      {"name", column.name()}, {"kind", KindName(column)}, {"missing", column.missing()}};
  if (column.kind() == Column::NUMBER)
    json.update({{"mean", column.mean()}, {"deviation", column.deviation()}});
  if (column.kind() == Column::CATEGORY &&
      (!column.values().empty() || column.count() == 0 || column.identifier()))
    json["categories"] = column.values_size();
  return json;
}

std::vector<std::string> TableRow(const Column& column, const std::string& role) {
  std::vector<std::string> values;
  for (int i = 0; i < std::min(column.values_size(), 4); ++i)
    values.push_back(Quoted(column.values(i)));
  if (column.values_size() > 4) values.push_back(absl::StrCat("... (", column.values_size(), ")"));
  return {column.name().empty() ? "-" : Quoted(column.name()), role, absl::StrCat(column.missing()),
          column.date()
              ? absl::StrFormat("mean %s, deviation %.3g days",
                                absl::FormatTime("%Y-%m-%d %H:%M",
                                                 absl::UnixEpoch() + absl::Seconds(column.mean()),
                                                 absl::UTCTimeZone()),
                                column.deviation() / 86400)
          : column.kind() == Column::NUMBER
              ? absl::StrFormat("mean %g, deviation %g", column.mean(), column.deviation())
              : absl::StrJoin(values, ", ")};
}

absl::StatusOr<Summary> Summarize(const Scan& scan, const Schema& schema) {
  ASSIGN_OR_RETURN(const DataShape shape, ShapeOf(schema, 1));
  ASSIGN_OR_RETURN(const uint64_t digest, Digest(scan));
  const bool tokens = schema.kind() == Schema::TOKENS;
  const bool documents = schema.tokens() == Schema::TOKENIZER;
  int64_t features =
      schema.kind() == Schema::TABLE ? 0 : (tokens ? schema.vocabulary() : shape.features);
  int64_t missing = schema.label().missing();
  for (const Column& column : schema.columns()) {
    features += column.kind() == Column::IGNORED ? 0 : 1;
    missing += column.missing();
  }
  Summary summary = {{"format", absl::AsciiStrToLower(DataConfig::Format_Name(scan.format))},
                     {"rows", tokens && !documents ? scan.tokens() : scan.rows()},
                     {"features", features},
                     {"missing", missing},
                     {"digest", HashText(digest)}};
  if (documents) {
    summary["cut"] = schema.cut_examples();
    summary["without_answer"] = schema.unanswered_examples();
  }
  if (tokens || schema.has_clicks()) return summary;
  summary["inputs"] = shape.features;
  summary["task"] = shape.classes > 0 ? "classification" : "regression";
  if (shape.classes > 0) summary["classes"] = shape.classes;
  if (shape.channels > 0) summary["shape"] = {shape.channels, shape.height, shape.width};
  return summary;
}

void PrintText(const Summary& summary, const Schema& schema) {
  Rows figures;
  for (const auto& [name, value] : summary.items()) {
    figures.push_back({name, value.is_string() ? value.get<std::string>() : value.dump()});
  }
  std::cout << FormatTable(figures);
  if (schema.kind() == Schema::TOKENS) return;
  Rows columns = {{"COLUMN", "READ AS", "MISSING", "VALUES"}};
  if (!schema.has_clicks()) columns.push_back(TableRow(schema.label(), "the label"));
  for (const Column& column : schema.columns())
    columns.push_back(TableRow(column, KindName(column)));
  std::cout << "\n" << FormatTable(columns);
}

absl::Status Inspect(const Flags& flags, RemoteInputs& remote) {
  Job job;
  // Any model will do for the rules of a job, and this one allows data.tokenizer.
  job.mutable_model()->mutable_llama();
  job.mutable_data()->set_train(flags.file);
  ASSIGN_OR_RETURN(job, WithOverrides(job, flags.overrides));
  job.mutable_data()->set_train(flags.file);
  ASSIGN_OR_RETURN(job, remote.Fetch(job));
  ASSIGN_OR_RETURN(const JobModelFiles model, JobModelFiles::Open(job, FolderOptions()));
  const bool clicks = job.model().has_ranking();
  const Wanted otherwise = clicks ? Wanted::kClicks : Wanted::kAnything;
  ASSIGN_OR_RETURN(const auto scan,
                   ScanFiles(job.data().train(), job.data().train_labels(),
                             {.config = job.data(),
                              .wanted = model.encoder != nullptr ? Wanted::kTokens : otherwise,
                              .labels_may_be_empty = !clicks && !job.data().has_label(),
                              .encoder = model.encoder.get(),
                              .context = ContextOf(job.model())}));
  for (const std::string& note : scan->notes) std::cerr << remote.WithOwnNames(note) << "\n";
  Schema schema = scan->schema;
  if (schema.label().missing() > 0) {
    std::cerr << "warning: " << schema.label().missing()
              << " rows have no label, which a job would refuse; "
              << "remove them, or set data.label\n";
  }
  RETURN_IF_ERROR(WithContext(flags.file, Normalize(schema)));
  ASSIGN_OR_RETURN(Summary summary, Summarize(*scan, schema));
  if (!flags.json) {
    PrintText(summary, schema);
    return absl::OkStatus();
  }
  if (schema.kind() != Schema::TOKENS && !clicks) summary["label"] = Describe(schema.label());
  for (const Column& column : schema.columns()) summary["columns"].push_back(Describe(column));
  std::cout << summary.dump(1) << "\n";
  return absl::OkStatus();
}

}  // namespace

absl::Status InspectData(const Flags& flags) {
  RemoteInputs remote;
  return remote.WithOwnNames(Inspect(flags, remote));
}

}  // namespace tandem
