// CSV and TSV: reads the rows of one or more files into one table.

#include <algorithm>

#include "common/schema/schema.h"
#include "worker/data/formats/click_columns.h"
#include "worker/data/formats/column_builder.h"
#include "worker/data/formats/csv_columns.h"
#include "worker/data/formats/csv_records.h"
#include "worker/data/formats/readers.h"

namespace tandem {
namespace {

// What a file's column is: an index into the schema's columns, or one of these.
constexpr int kLabel = -1;
constexpr int kUnused = -2;

class TableReader {
 public:
  TableReader(const ScanRequest& request, Scan& scan)
      : request_(request), scan_(scan), schema_(scan.schema) {}

  absl::Status Read() {
    for (const Path& file : request_.files) {
      const bool first = &file == request_.files.data();
      ASSIGN_OR_RETURN(const CsvLayout layout,
                       SniffCsv(file, request_.config, first ? request_.known : &schema_));
      if (first) RETURN_IF_ERROR(WithContext(file.string(), DeclareColumns(layout)));
      RETURN_IF_ERROR(WithContext(file.string(), MatchColumns(layout)));
      RETURN_IF_ERROR(WithContext(file.string(), FindKeptColumns(layout)));
      // Hashed columns keep no values by which to tell names from data.
      if (request_.known != nullptr && schema_.hashed() && !layout.header &&
          !request_.config.has_header() && std::ranges::count(layout.numeric, true) == 0) {
        scan_.notes.push_back("the first row of " + file.filename().string() +
                              " is taken for data (see data.header)");
      }
      RETURN_IF_ERROR(ReadRows(file, layout));
    }
    std::vector<std::string> categorical;
    for (int i = 0; i < schema_.columns_size(); ++i) {
      Column& column = *schema_.mutable_columns(i);
      builders_[i].Finish(column);
      scan_.origins.push_back(builders_[i].origin());
      if (column.kind() == Column::CATEGORY) categorical.push_back(column.name());
      if (request_.clicks) continue;
      if (request_.known != nullptr) {
        NoteUnseenValues(column, request_.known->columns(i), scan_.notes);
      } else if (!choices_.kinds.contains(i + (i >= choices_.label ? 1 : 0))) {
        ReviewColumn(column, scan_.notes);
      }
    }
    if (request_.clicks) return absl::OkStatus();
    if (request_.known == nullptr) {
      scan_.notes.push_back(absl::StrCat(
          "the first row is taken for ", schema_.named() ? "names" : "data",
          " (see data.header); the label is column ", Quoted(schema_.label().name()),
          categorical.empty() ? "" : "; the categorical columns are ", Listed(categorical)));
    }
    return labels_.Finish(request_, *schema_.mutable_label());
  }

 private:
  void Declare(const std::string& name, Column::Kind kind, bool settled) {
    Column& column = *schema_.add_columns();
    column.set_name(name);
    column.set_kind(kind);
    builders_.emplace_back();
    settled_.push_back(settled);
  }

  absl::Status DeclareColumns(const CsvLayout& layout) {
    schema_.set_kind(Schema::TABLE);
    schema_.set_hashed(request_.hashed);
    if (request_.clicks) {
      RETURN_IF_ERROR(DeclareClickColumns(layout, request_, scan_));
      builders_.resize(schema_.columns_size());
      settled_.assign(schema_.columns_size(), true);
      return absl::OkStatus();
    }
    if (const Schema* known = request_.known) {
      RETURN_IF_ERROR(CheckChoices(*known, request_.config));
      for (const Column& column : known->columns()) {
        // Nothing was learnt of a column that training found empty, unless by another worker.
        const bool unused = column.count() == 0 && !request_.config.partitioned();
        Declare(column.name(), unused ? Column::IGNORED : column.kind(), column.count() > 0);
      }
      literal_label_ = std::ranges::any_of(known->label().values(), [&](const std::string& value) {
        return layout.syntax.IsMissing(value);
      });
      schema_.set_named(known->named());
      schema_.set_label_position(known->label_position());
      schema_.mutable_label()->set_name(known->label().name());
      numeric_label_ = known->label().kind() == Column::NUMBER || known->label().numeric();
      return absl::OkStatus();
    }

    const DataConfig& config = request_.config;
    if (layout.names.size() < 2) {
      return Invalid(
          "a table needs a label and a feature, and this has one column; if it has more, "
          "set data.delimiter");
    }
    if (request_.hashed && layout.names.size() > kMostHashedColumns)
      return Invalid("a model with a table takes at most ", kMostHashedColumns, " columns");
    const bool ratings = scan_.format == DataConfig::RATINGS;
    ASSIGN_OR_RETURN(choices_, ChooseColumns(layout, config, ratings));
    auto& [label, given] = choices_;
    if (layout.indexed && label > 0 && layout.names.size() > 2 &&
        given.emplace(0, Column::IGNORED).second) {
      scan_.notes.emplace_back(
          "the first column has no name, so it is taken for an index and left out");
    }
    if (ratings) RETURN_IF_ERROR(ChooseUserAndItem(layout, choices_));
    literal_label_ = given.contains(label) && given[label] == Column::CATEGORY;
    for (int i = 0; i < std::ssize(layout.names); ++i) {
      const Column::Kind kind =
          given.contains(i)
              ? given[i]
              : (layout.numeric[i].value_or(true) ? Column::NUMBER : Column::CATEGORY);
      if (i == label) {
        numeric_label_ = kind == Column::NUMBER || config.task() == DataConfig::REGRESSION;
      } else {
        Declare(layout.names[i], kind, given.contains(i) || layout.numeric[i].has_value());
      }
    }
    schema_.set_named(layout.header);
    schema_.set_label_position(label);
    schema_.mutable_label()->set_name(layout.names[label]);
    return absl::OkStatus();
  }

  // The roles in a file that has only the columns that are needed.
  std::vector<int> UsedColumns() const {
    std::vector<int> used;
    for (int i = 0; i <= schema_.columns_size(); ++i) {
      if (i == schema_.label_position() && request_.needs_labels) used.push_back(kLabel);
      if (i < schema_.columns_size() && schema_.columns(i).kind() != Column::IGNORED)
        used.push_back(i);
    }
    return used;
  }

  // By name where both sides have names, and otherwise by position.
  absl::Status MatchColumns(const CsvLayout& layout) {
    const int width = static_cast<int>(layout.names.size());
    const int label = request_.needs_labels ? kLabel : kUnused;
    roles_.assign(width, kUnused);
    if (layout.header && schema_.named()) {
      absl::flat_hash_map<std::string, int> places;
      for (int i = 0; i < width; ++i) places[layout.names[i]] = i;
      for (int role = kLabel; role < schema_.columns_size(); ++role) {
        const Column& column = role == kLabel ? schema_.label() : schema_.columns(role);
        if (column.kind() == Column::IGNORED || (role == kLabel && label == kUnused)) continue;
        const auto place = places.find(column.name());
        if (place == places.end()) {
          return Invalid("column ", Quoted(column.name()), " is missing; there are ",
                         Listed(layout.names));
        }
        roles_[place->second] = role;
      }
    } else if (width == schema_.columns_size() + 1 ||
               (width == schema_.columns_size() && !request_.needs_labels)) {
      const int position = width > schema_.columns_size() ? schema_.label_position() : width;
      for (int i = 0; i < width; ++i)
        roles_[i] = i == position ? label : i - (i > position ? 1 : 0);
    } else if (const std::vector<int> used = UsedColumns();
               schema_.hashed() && width == std::ssize(used)) {
      roles_ = used;
    } else {
      return Invalid(
          "it has ", width, " columns where ", schema_.columns_size() + 1, " are expected",
          schema_.hashed() ? absl::StrCat(", or just the ", used.size(), " that are used") : "");
    }
    return absl::OkStatus();
  }

  absl::Status FindKeptColumns(const CsvLayout& layout) {
    kept_.clear();
    scan_.kept_names.clear();
    for (const std::string& name : request_.keep) {
      ASSIGN_OR_RETURN(const int place, FindColumn(layout, "--keep", name));
      kept_.push_back(place);
      scan_.kept_names.push_back(layout.names[place]);
    }
    if (request_.keep_user) {
      const auto user = std::ranges::find(roles_, schema_.clicks().user());
      kept_.push_back(static_cast<int>(user - roles_.begin()));
      scan_.kept_names.push_back(layout.header ? layout.names[kept_.back()] : "user");
    }
    return absl::OkStatus();
  }

  absl::Status ReadRows(const Path& file, const CsvLayout& layout) {
    ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(file, request_.config.encoding()));
    CsvRecords records(std::move(lines), layout.delimiter);
    for (int i = 0; i < layout.titles && records.Next(); ++i) {
      scan_.notes.push_back(absl::StrCat("line ", records.line(), " of ", file.filename().string(),
                                         " is taken for a title: ", Quoted(records.cells()[0])));
    }
    if (layout.header) records.Next();
    std::vector<double> row(schema_.columns_size());
    std::vector<float> narrow(row.size());
    while (records.Next()) {
      const absl::Span<const std::string_view> cells = records.cells();
      if (cells.size() < roles_.size() ||
          !std::ranges::all_of(cells.subspan(roles_.size()), &std::string_view::empty)) {
        return records.Error("this row has ", cells.size(), " cells and the table has ",
                             roles_.size());
      }
      double label = 0;
      for (size_t i = 0; i < roles_.size(); ++i) {
        if (roles_[i] == kUnused) continue;
        const std::optional<double> value = roles_[i] == kLabel
                                                ? TakeLabel(layout.syntax, cells[i])
                                                : Take(layout.syntax, roles_[i], cells[i]);
        if (!value.has_value()) return Complain(records, layout, i);
        if (roles_[i] == kLabel) {
          label = *value;
        } else {
          row[roles_[i]] = *value;
        }
      }
      for (const int place : kept_) RETURN_IF_ERROR(scan_.kept.Add(cells[place]));
      if (!request_.hashed)
        std::ranges::transform(row, narrow.begin(),
                               [](double cell) { return static_cast<float>(cell); });
      RETURN_IF_ERROR(request_.hashed ? scan_.AddRow(label, absl::MakeSpan(row))
                                      : scan_.AddRow(label, absl::MakeSpan(narrow)));
    }
    if (records.empty_records() > 0) {
      scan_.notes.push_back(absl::StrCat(records.empty_records(), " rows of ",
                                         file.filename().string(),
                                         " have only empty cells, and are passed over"));
    }
    return records.status();
  }

  std::optional<double> TakeLabel(const CellSyntax& syntax, std::string_view cell) {
    if (literal_label_ ? cell.empty() : syntax.IsMissing(cell)) {
      labels_.AddMissing();
      return request_.labels_may_be_empty ? std::optional<double>(NAN) : std::nullopt;
    }
    if (!numeric_label_) return labels_.AddWord(cell);
    const std::optional<double> number = syntax.Number(cell);
    if (number.has_value()) labels_.AddNumber(*number);
    return number;
  }

  std::optional<double> Take(const CellSyntax& syntax, int index, std::string_view cell) {
    Column& column = *schema_.mutable_columns(index);
    ColumnBuilder& builder = builders_[index];
    if (column.kind() == Column::IGNORED) return 0;
    if (syntax.IsMissing(cell)) {
      builder.AddMissing();
      return request_.clicks ? std::nullopt : std::optional<double>(NAN);
    }
    if (column.kind() == Column::NUMBER) {
      const std::optional<double> number = syntax.Number(cell);
      if (number.has_value()) return builder.AddNumber(*number);
      if (builder.count() > 0 || settled_[index]) return std::nullopt;
      // The column has been empty so far, so its first value decides.
      column.set_kind(Column::CATEGORY);
    }
    if (request_.clicks && request_.known == nullptr && index == schema_.clicks().item())
      return builder.AddHashedAndKeep(cell);
    if (request_.hashed) return builder.AddHashed(cell);
    return builder.AddWord(cell);
  }

  absl::Status Complain(const CsvRecords& records, const CsvLayout& layout, size_t i) const {
    const std::string_view cell = records.cells()[i];
    const std::string column = "column " + Quoted(layout.names[i]);
    if (request_.clicks && layout.syntax.IsMissing(cell))
      return records.Error(column, " is empty, and each click needs it; remove the row");
    if (request_.clicks && roles_[i] == schema_.clicks().item()) {
      return records.Error(column, " is over the limit of ", ColumnBuilder::kMostCategories,
                           " items; leave out the rarest");
    }
    if (layout.syntax.IsMissing(cell)) {
      return records.Error("the label, in ", column,
                           ", is empty; remove the row, or set data.label");
    }
    if (roles_[i] == kLabel ? !numeric_label_
                            : schema_.columns(roles_[i]).kind() != Column::NUMBER) {
      return records.Error(column, " is over the limit of ", ColumnBuilder::kMostCategories,
                           " distinct values; leave it out with data.ignore");
    }
    return records.Error(column, " holds numbers, but ", Quoted(cell),
                         " is not a plain number with \"", std::string(1, layout.syntax.decimal()),
                         "\" for its decimal mark; correct it, ",
                         "or see data.missing, data.decimal and data.categorical");
  }

  const ScanRequest& request_;
  Scan& scan_;
  Schema& schema_;
  // By the schema's column: its figures, and whether its kind is known yet.
  std::vector<ColumnBuilder> builders_;
  std::vector<bool> settled_;
  LabelBuilder labels_;
  ColumnChoices choices_{};
  bool numeric_label_ = false;
  // "NA" is a class.
  bool literal_label_ = false;
  // By the current file's column.
  std::vector<int> roles_;
  // The places in the current file of the columns whose text is kept.
  std::vector<int> kept_;
};

}  // namespace

absl::Status ReadCsv(const ScanRequest& request, Scan& scan) {
  return TableReader(request, scan).Read();
}

}  // namespace tandem
