#include "worker/data/formats/table_schema.h"

#include <algorithm>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "common/base/status.h"
#include "common/schema/schema.h"
#include "worker/data/formats/click_columns.h"
#include "worker/data/formats/table_columns.h"

namespace tandem {
namespace {

class TableDeclarer {
 public:
  TableDeclarer(const TableLayout& layout, const ScanRequest& request, Scan& scan)
      : layout_(layout),
        request_(request),
        config_(request.config),
        rules_(request.rules.table_rules()),
        scan_(scan),
        schema_(scan.schema) {}

  absl::StatusOr<TableReading> Declare() {
    schema_.set_kind(Schema::TABLE);
    schema_.set_hashed(request_.hashed);
    *schema_.mutable_table_rules() = rules_;
    if (request_.known != nullptr) schema_.set_decimal(request_.known->decimal());
    RETURN_IF_ERROR(request_.clicks             ? DeclareClicks()
                    : request_.known != nullptr ? DeclareAsKnown(*request_.known)
                                                : DeclareAfresh());
    if (!request_.labels_may_be_empty) reading_.label.need = CellReader::Need::kLabel;
    return reading_;
  }

 private:
  CellReader::Options OptionsFor(bool settled, bool as_written, bool hashed) const {
    return {.settled = settled,
            .hashed = hashed,
            .folds = rules_.fold_categories() && !hashed && !as_written,
            .canonical = rules_.canonical_values() && (hashed || !as_written),
            .dates = rules_.dates()};
  }

  absl::Status DeclareClicks() {
    RETURN_IF_ERROR(DeclareClickColumns(layout_, request_, scan_));
    const Schema::Clicks& clicks = schema_.clicks();
    for (int i = 0; i < schema_.columns_size(); ++i) {
      CellReader::Options& options = reading_.columns.emplace_back(OptionsFor(true, false, true));
      options.lists_values = request_.known == nullptr && i == clicks.item();
      options.need = CellReader::Need::kClick;
    }
    if (clicks.has_time())
      schema_.mutable_columns(clicks.time())->set_date(layout_.columns[clicks.time()].dates);
    return absl::OkStatus();
  }

  static void CopyReading(const Column& known, Column& column) {
    column.set_name(known.name());
    column.set_date(known.date());
    column.set_date_order(known.date_order());
    column.set_longest_list(std::min(known.longest_list(), 1));
  }

  absl::Status DeclareAsKnown(const Schema& known) {
    RETURN_IF_ERROR(CheckChoices(known, config_));
    for (const Column& model : known.columns()) {
      Column& column = *schema_.add_columns();
      CopyReading(model, column);
      // Nothing was learnt of a column that training found empty, unless by another worker.
      const bool seen = model.count() > 0;
      column.set_kind(seen || config_.partitioned() ? model.kind() : Column::IGNORED);
      const bool as_written = model.kind() == Column::CATEGORY
                                  ? !model.folded()
                                  : std::ranges::count(config_.case_sensitive(), model.name()) > 0;
      reading_.columns.push_back(OptionsFor(seen, as_written, request_.hashed));
    }
    const Column& label = known.label();
    CopyReading(label, *schema_.mutable_label());
    schema_.mutable_label()->set_kind(label.numeric() ? Column::NUMBER : label.kind());
    reading_.label = OptionsFor(true, !label.folded(), false);
    reading_.label.literal = std::ranges::any_of(
        label.values(), [&](const std::string& value) { return layout_.syntax.IsMissing(value); });
    schema_.set_named(known.named());
    schema_.set_label_position(known.label_position());
    return absl::OkStatus();
  }

  absl::StatusOr<ColumnChoices> Choose() {
    if (layout_.width() < 2) {
      return Invalid(
          "a table needs a label and a feature, and this has one column; if it has more, "
          "set data.delimiter");
    }
    if (request_.hashed && layout_.width() > kMostHashedColumns)
      return Invalid("a model with a table takes at most ", kMostHashedColumns, " columns");
    const bool ratings = scan_.format == DataConfig::RATINGS;
    ASSIGN_OR_RETURN(ColumnChoices choices, ChooseColumns(layout_, config_, ratings));
    for (int i = 0; i < layout_.width() && layout_.width() > 2; ++i) {
      const FileColumn& column = layout_.columns[i];
      if (!column.index || i == choices.label || !choices.kinds.emplace(i, Column::IGNORED).second)
        continue;
      scan_.notes.push_back(absl::StrCat(column.name == "1" ? "the first column has no name, so it"
                                                            : "column " + Quoted(column.name),
                                         " is taken for an index and left out"));
    }
    if (ratings) RETURN_IF_ERROR(ChooseUserAndItem(layout_, choices));
    return choices;
  }

  Column::Kind DetectedKind(const FileColumn& found) const {
    if (found.list || (request_.hashed && rules_.numeric_ids() && IsNamedAsId(found.name)))
      return found.dates ? Column::NUMBER : Column::CATEGORY;
    return found.dates || found.numeric.value_or(true) ? Column::NUMBER : Column::CATEGORY;
  }

  absl::Status DeclareAfresh() {
    ASSIGN_OR_RETURN(const ColumnChoices choices, Choose());
    std::set<int> as_written;
    for (const std::string& name : config_.case_sensitive()) {
      ASSIGN_OR_RETURN(const int place, FindColumn(layout_, "data.case_sensitive", name));
      as_written.insert(place);
    }
    for (int i = 0; i < layout_.width(); ++i) {
      const FileColumn& found = layout_.columns[i];
      const auto stated = choices.kinds.find(i);
      const bool is_stated = stated != choices.kinds.end();
      Column& column = i == choices.label ? *schema_.mutable_label() : *schema_.add_columns();
      column.set_name(found.name);
      if (i == choices.label) {
        const bool literal = is_stated && stated->second == Column::CATEGORY;
        const bool numbers =
            is_stated ? stated->second == Column::NUMBER : found.numeric.value_or(true);
        column.set_kind(numbers || config_.task() == DataConfig::REGRESSION ? Column::NUMBER
                                                                            : Column::CATEGORY);
        reading_.label = OptionsFor(true, literal || as_written.contains(i), false);
        reading_.label.literal = literal;
      } else {
        column.set_kind(is_stated ? stated->second : DetectedKind(found));
        // The user and the item of ratings are one key each.
        if (found.list && column.kind() == Column::CATEGORY && scan_.format != DataConfig::RATINGS)
          column.set_longest_list(1);
        reading_.columns.push_back(OptionsFor(is_stated || found.numeric.has_value(),
                                              as_written.contains(i), request_.hashed));
        reading_.stated.push_back(is_stated || found.list);
      }
      column.set_date(found.dates && column.kind() == Column::NUMBER);
    }
    schema_.set_named(layout_.header);
    schema_.set_label_position(choices.label);
    return absl::OkStatus();
  }

  const TableLayout& layout_;
  const ScanRequest& request_;
  const DataConfig& config_;
  const TableRules& rules_;
  Scan& scan_;
  Schema& schema_;
  TableReading reading_;
};

const Column& ColumnOfRole(const Schema& schema, int role) {
  return role == kLabelRole ? schema.label() : schema.columns(role);
}

// The roles that are read, in the order of the training data's file.
std::vector<int> UsedRoles(const Schema& schema, bool needs_labels) {
  std::vector<int> used;
  for (int i = 0; i <= schema.columns_size(); ++i) {
    if (i == schema.label_position() && needs_labels) used.push_back(kLabelRole);
    if (i < schema.columns_size() && schema.columns(i).kind() != Column::IGNORED) used.push_back(i);
  }
  return used;
}

absl::StatusOr<std::vector<int>> MatchByName(const TableLayout& layout, const Schema& schema,
                                             bool needs_labels) {
  absl::flat_hash_map<std::string_view, int> places;
  for (int i = 0; i < layout.width(); ++i) places[layout.columns[i].name] = i;
  std::vector<int> roles(layout.width(), kUnusedRole);
  for (const int role : UsedRoles(schema, needs_labels)) {
    const std::string& name = ColumnOfRole(schema, role).name();
    const auto place = places.find(name);
    if (place == places.end())
      return Invalid("column ", Quoted(name), " is missing; there are ", Listed(layout.Names()));
    roles[place->second] = role;
  }
  return roles;
}

absl::StatusOr<std::vector<int>> MatchByPosition(int width, const Schema& schema,
                                                 bool needs_labels) {
  const int features = schema.columns_size();
  if (width == features + 1 || (width == features && !needs_labels)) {
    const int label = width > features ? schema.label_position() : width;
    std::vector<int> roles;
    for (int i = 0; i < width; ++i) {
      const int role = i == label ? kLabelRole : i - (i > label ? 1 : 0);
      const bool used = i == label ? needs_labels : schema.columns(role).kind() != Column::IGNORED;
      roles.push_back(used ? role : kUnusedRole);
    }
    return roles;
  }
  std::vector<int> used = UsedRoles(schema, needs_labels);
  if (schema.hashed() && width == std::ssize(used)) return used;
  return Invalid(
      "it has ", width, " columns where ", features + (schema.has_clicks() ? 0 : 1),
      " are expected",
      schema.hashed() ? absl::StrCat(", or just the ", used.size(), " that are used") : "");
}

}  // namespace

absl::StatusOr<TableReading> DeclareTable(const TableLayout& layout, const ScanRequest& request,
                                          Scan& scan) {
  return TableDeclarer(layout, request, scan).Declare();
}

absl::StatusOr<std::vector<int>> MatchColumns(const TableLayout& layout, const Schema& schema,
                                              bool needs_labels) {
  ASSIGN_OR_RETURN(std::vector<int> roles,
                   layout.header && schema.named()
                       ? MatchByName(layout, schema, needs_labels)
                       : MatchByPosition(layout.width(), schema, needs_labels));
  for (int i = 0; i < layout.width(); ++i) {
    const FileColumn& found = layout.columns[i];
    if (roles[i] == kUnusedRole ||
        found.list == (ColumnOfRole(schema, roles[i]).longest_list() > 0))
      continue;
    return Invalid("column ", Quoted(found.name),
                   found.list ? " holds lists, where one value is needed in each row"
                              : " holds single values, where the training data has lists, which "
                                "only Parquet can hold");
  }
  return roles;
}

std::string DescribeColumns(const Schema& schema) {
  std::vector<std::string> categories;
  std::vector<std::string> dates;
  std::vector<std::string> numbers;
  for (const Column& column : schema.columns()) {
    if (column.kind() == Column::IGNORED) continue;
    (column.date()                       ? dates
     : column.kind() == Column::CATEGORY ? categories
                                         : numbers)
        .push_back(column.name());
  }
  std::string text = "the label is column " + Quoted(schema.label().name());
  if (!categories.empty()) text += "; the categorical columns are " + Listed(categories);
  if (!dates.empty()) text += "; the dates in " + Listed(dates) + " are read as numbers";
  if (!numbers.empty() && schema.hashed())
    text +=
        "; the numbers are " + Listed(numbers) + " (list any ids among them in data.categorical)";
  return text;
}

}  // namespace tandem
