#include "common/schema/schema.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/schema/categories.h"

namespace tandem {
namespace {

// Of the spellings of one category, the first stays.
void SortValues(Column& column) {
  if (column.identifier()) column.clear_values();
  std::map<std::pair<double, std::string>, std::string> values;
  for (const std::string& value : column.values()) {
    double number = 0;
    if (!column.numeric() || !absl::SimpleAtod(value, &number)) number = 0;
    values.emplace(std::pair(number, CategoryKey(column, value)), value);
  }
  column.clear_values();
  for (auto& [key, value] : values) column.add_values(std::move(value));
}

absl::Status MergeColumn(const Column& part, Column& whole) {
  // A column with no values at all has no kind of its own.
  if (whole.count() == 0 && whole.kind() != Column::IGNORED) {
    whole.set_kind(part.kind());
    whole.set_folded(part.folded());
    whole.set_date(part.date());
  }
  if (part.count() > 0 && (part.kind() != whole.kind() || part.numeric() != whole.numeric())) {
    return Invalid("column ", whole.name(),
                   " holds numbers in one part and categories in another; "
                   "say which with data.categorical, data.numeric or data.task");
  }
  if (part.count() > 0 &&
      (part.date() != whole.date() || (part.longest_list() > 0) != (whole.longest_list() > 0))) {
    return Invalid("column ", whole.name(), " holds ",
                   part.date() != whole.date() ? "dates" : "lists",
                   " in only one of the parts; write all the parts alike");
  }
  if (whole.date_order() == Column::UNKNOWN_ORDER) whole.set_date_order(part.date_order());
  whole.set_longest_list(std::max(whole.longest_list(), part.longest_list()));
  whole.set_identifier(whole.identifier() && part.identifier());
  whole.mutable_values()->MergeFrom(part.values());
  whole.set_missing(whole.missing() + part.missing());
  whole.set_count(whole.count() + part.count());
  if (part.count() == 0) return absl::OkStatus();
  const double share = static_cast<double>(part.count()) / static_cast<double>(whole.count());
  const double gap = part.mean() - whole.mean();
  whole.set_deviation(
      std::sqrt((1 - share) * (whole.deviation() * whole.deviation() + share * gap * gap) +
                share * part.deviation() * part.deviation()));
  whole.set_mean(whole.mean() + share * gap);
  return absl::OkStatus();
}

void MergeTokens(const Schema& part, Schema& whole) {
  whole.mutable_alphabet()->MergeFrom(part.alphabet());
  whole.set_vocabulary(std::max(whole.vocabulary(), part.vocabulary()));
}

}  // namespace

absl::Status Validate(const Schema& schema) {
  const bool characters = schema.kind() == Schema::TOKENS && schema.tokens() == Schema::CHARACTERS;
  if (!Schema::Kind_IsValid(schema.kind()) || !Schema::Tokens_IsValid(schema.tokens()) ||
      schema.label_position() < 0 || schema.label_position() > schema.columns_size() ||
      (schema.kind() != Schema::TABLE && !schema.columns().empty()) ||
      (schema.kind() == Schema::TOKENS && schema.vocabulary() < 1) ||
      schema.vocabulary() > (characters ? 1 << 16 : 1 << 24) ||
      (schema.hashed() && (schema.kind() == Schema::DENSE || schema.kind() == Schema::TOKENS ||
                           schema.columns_size() > kMostHashedColumns)) ||
      schema.alphabet_size() != (characters ? schema.vocabulary() : 0)) {
    return Invalid("its description of the data is damaged");
  }
  return absl::OkStatus();
}

absl::Status Normalize(Schema& schema) {
  SortValues(*schema.mutable_label());
  for (Column& column : *schema.mutable_columns()) SortValues(column);
  auto& alphabet = *schema.mutable_alphabet();
  std::ranges::sort(alphabet);
  alphabet.erase(std::ranges::unique(alphabet).begin(), alphabet.end());
  if (!alphabet.empty()) schema.set_vocabulary(alphabet.size());

  if (schema.ByteSizeLong() <= kLargestSchema) return absl::OkStatus();
  const Column* largest = &schema.label();
  for (const Column& column : schema.columns()) {
    if (column.values_size() > largest->values_size()) largest = &column;
  }
  return Invalid("the categories take over ", kLargestSchema >> 20, " MiB, and column ",
                 largest->name(), " has ", largest->values_size(), " of them; ",
                 schema.has_clicks() ? "number the items, or leave out the rarest"
                                     : "leave it out with data.ignore");
}

absl::Status Merge(const Schema& part, Schema& whole) {
  if (part.dealt_digest() != whole.dealt_digest()) {
    return Invalid(
        "their Parquet files differ, and row groups are dealt only if all workers have the same "
        "files; if each worker has files of its own, set data.deal_row_groups: false");
  }
  if (whole.decimal().empty()) whole.set_decimal(part.decimal());
  if (part.kind() != whole.kind() || part.tokens() != whole.tokens() ||
      part.pixels() != whole.pixels() || part.hashed() != whole.hashed() ||
      !std::ranges::equal(part.shape(), whole.shape()) ||
      part.label_position() != whole.label_position() ||
      !std::ranges::equal(part.columns(), whole.columns(), [&](const Column& a, const Column& b) {
        return a.name() == b.name() || !part.named() || !whole.named();
      })) {
    return Invalid(
        "they differ in their format, their type, their shape, or the names or order of their "
        "columns");
  }
  RETURN_IF_ERROR(MergeColumn(part.label(), *whole.mutable_label()));
  for (int i = 0; i < part.columns_size(); ++i) {
    RETURN_IF_ERROR(MergeColumn(part.columns(i), *whole.mutable_columns(i)));
  }
  whole.set_index_base(std::min(whole.index_base(), part.index_base()));
  whole.set_last_index(std::max(whole.last_index(), part.last_index()));
  std::string& scales = *whole.mutable_scales();
  scales.resize(std::max(scales.size(), part.scales().size()));
  for (size_t i = 0; i < part.scales().size(); ++i) {
    scales[i] = static_cast<char>(std::max<uint8_t>(scales[i], part.scales()[i]));
  }
  MergeTokens(part, whole);
  if (whole.tokens() == Schema::TOKENIZER) {
    whole.set_cut_examples(whole.cut_examples() + part.cut_examples());
    whole.set_unanswered_examples(whole.unanswered_examples() + part.unanswered_examples());
  }
  return Normalize(whole);
}

absl::Status CheckLabels(const Schema& test, const Schema& training) {
  if (training.label().kind() != Column::CATEGORY) return absl::OkStatus();
  const auto& known = training.label().values();
  const auto& tested = test.label().values();
  std::set<std::string> keys;
  for (const std::string& value : known) keys.insert(CategoryKey(training.label(), value));
  const auto is_known = [&](const std::string& value) {
    return keys.contains(CategoryKey(training.label(), value));
  };
  const auto stray = std::ranges::find_if_not(tested, is_known);
  // A rare class may be missing from training, but one of two cannot.
  if (stray != tested.end() && (known.size() == 2 || std::ranges::none_of(tested, is_known))) {
    return Invalid("its labels are not the training data's: it has \"",
                   absl::Utf8SafeCEscape(*stray), "\" where training has \"",
                   absl::Utf8SafeCEscape(known[0]), "\" and the like");
  }
  return absl::OkStatus();
}

absl::Status MergeLabels(const Schema& test, Schema& whole) {
  MergeTokens(test, whole);
  if (whole.label().kind() == Column::CATEGORY)
    whole.mutable_label()->mutable_values()->MergeFrom(test.label().values());
  return Normalize(whole);
}

std::string DescribeCutExamples(const Schema& schema, int context) {
  std::vector<std::string> parts;
  if (schema.cut_examples() > 0) {
    parts.push_back(absl::StrCat(schema.cut_examples(), " example(s) were cut to the context of ",
                                 context, " tokens"));
  }
  if (schema.unanswered_examples() > 0) {
    parts.push_back(absl::StrCat(schema.unanswered_examples(),
                                 " example(s) were left out, which have no completion or message "
                                 "of the assistant within the context of ",
                                 context, " tokens"));
  }
  return absl::StrJoin(parts, ", and ");
}

}  // namespace tandem
