#include "worker/data/formats/table_builder.h"

#include <algorithm>
#include <utility>

#include "common/base/status.h"
#include "common/schema/categories.h"
#include "worker/data/formats/table_columns.h"

namespace tandem {

TableBuilder::TableBuilder(const ScanRequest& request, Scan& scan)
    : request_(request),
      rules_(request.rules.table_rules()),
      scan_(scan),
      schema_(scan.schema),
      totals_(request.config),
      typed_syntax_(request.config, DecimalMark(), rules_) {}

absl::Status TableBuilder::StartFile(const Path& file, TableLayout layout,
                                     DateSearch search_dates) {
  layout_ = std::move(layout);
  if (!std::exchange(started_, true)) {
    absl::StatusOr<TableReading> reading = DeclareTable(layout_, request_, scan_);
    RETURN_IF_ERROR(WithContext(file.string(), reading.status()));
    reading_ = *std::move(reading);
    for (int i = 0; i < schema_.columns_size(); ++i)
      readers_.emplace_back(*schema_.mutable_columns(i), reading_.columns[i]);
    builders_.resize(readers_.size());
    label_reader_.emplace(*schema_.mutable_label(), reading_.label);
    labels_.ExpectLabelsOf(request_);
  }
  if (const DecimalMark& decimal = layout_.syntax.decimal();
      decimal.certain && rules_.grouped_digits()) {
    schema_.set_decimal(std::string(1, decimal.mark));
  }
  absl::StatusOr<std::vector<int>> roles = MatchColumns(layout_, schema_, request_.needs_labels);
  RETURN_IF_ERROR(WithContext(file.string(), roles.status()));
  roles_ = *std::move(roles);
  readers_by_place_.clear();
  for (const int role : roles_) {
    readers_by_place_.push_back(role == kUnusedRole  ? nullptr
                                : role == kLabelRole ? &*label_reader_
                                                     : &readers_[role]);
  }
  RETURN_IF_ERROR(WithContext(file.string(), FindKeptColumns()));
  leading_.clear();
  for (int place = 0, categories = 0; place < layout_.width(); ++place) {
    const bool category =
        ReaderAt(place) != nullptr && ReaderAt(place)->column().kind() == Column::CATEGORY;
    if ((category && categories++ == 0) || place < 3) leading_.push_back(place);
  }
  totals_.StartFile(DescribeForTotals({}));
  return ChooseDateOrders(file, search_dates);
}

const CellSyntax& TableBuilder::SyntaxAt(int place) const {
  return layout_.columns[place].typed ? typed_syntax_ : layout_.syntax;
}

// The order is the job's, or else the one that the column shows, that of dates with dots, that of
// the file's other columns, or that of the files before. With none, a date that may be read two
// ways is an error.
absl::Status TableBuilder::ChooseDateOrders(const Path& file, DateSearch search_dates) {
  const DataConfig& config = request_.config;
  const auto stated =
      config.date_order() == DataConfig::DAY_FIRST ? Column::DAY_FIRST : Column::MONTH_FIRST;
  std::vector<Column::DateOrder> shown;
  for (int place = 0; place < layout_.width(); ++place) {
    DateEvidence& evidence = layout_.columns[place].date_evidence;
    if (ReaderAt(place) != nullptr && ReaderAt(place)->column().date() &&
        evidence.depends_on_order && evidence.order == Column::UNKNOWN_ORDER &&
        !config.has_date_order()) {
      RETURN_IF_ERROR(search_dates(place, evidence));
    }
    if (evidence.order != Column::UNKNOWN_ORDER && std::ranges::count(shown, evidence.order) == 0)
      shown.push_back(evidence.order);
  }
  for (int place = 0; place < layout_.width(); ++place) {
    if (ReaderAt(place) == nullptr) continue;
    Column& column = roles_[place] == kLabelRole ? *schema_.mutable_label()
                                                 : *schema_.mutable_columns(roles_[place]);
    const DateEvidence& evidence = layout_.columns[place].date_evidence;
    Column::DateOrder order = config.has_date_order() ? stated : evidence.order;
    if (order == Column::UNKNOWN_ORDER && evidence.dotted) order = Column::DAY_FIRST;
    if (order == Column::UNKNOWN_ORDER && shown.size() == 1) order = shown[0];
    if (order == Column::UNKNOWN_ORDER) order = column.date_order();
    ReaderAt(place)->StartFile(SyntaxAt(place), layout_.columns[place].numeric == true, order);
    if (!column.date() || !evidence.depends_on_order || order == Column::UNKNOWN_ORDER) continue;
    const bool guessed = evidence.order == Column::UNKNOWN_ORDER && request_.known != nullptr;
    if (!config.has_date_order() &&
        (order != column.date_order() || (guessed && scan_.rows() == 0))) {
      scan_.notes.push_back(absl::StrCat("the dates in column ", Quoted(column.name()), " of ",
                                         file.filename().string(), " are read with the ",
                                         order == Column::DAY_FIRST ? "day" : "month",
                                         " first (see data.date_order)"));
    }
    column.set_date_order(order);
  }
  return absl::OkStatus();
}

absl::Status TableBuilder::FindKeptColumns() {
  kept_.clear();
  scan_.kept_names.clear();
  for (const std::string& name : request_.keep) {
    ASSIGN_OR_RETURN(const int place, FindColumn(layout_, "--keep", name));
    kept_.push_back(place);
    scan_.kept_names.push_back(layout_.columns[place].name);
  }
  if (request_.keep_user) {
    const auto user = std::ranges::find(roles_, schema_.clicks().user());
    kept_.push_back(static_cast<int>(user - roles_.begin()));
    scan_.kept_names.push_back(layout_.header ? layout_.columns[kept_.back()].name : "user");
  }
  return absl::OkStatus();
}

std::vector<TotalsCell> TableBuilder::DescribeForTotals(
    absl::Span<const std::string_view> cells) const {
  std::vector<TotalsCell> described(roles_.size());
  for (const int place : leading_) described[place].leading = true;
  for (int place = 0; place < layout_.width(); ++place) {
    TotalsCell& cell = described[place];
    const int role = roles_[place];
    if (!cells.empty() && !SyntaxAt(place).IsMissing(cells[place])) cell.text = cells[place];
    if (role == kUnusedRole) continue;
    const Column& column = readers_by_place_[place]->column();
    cell.category = column.kind() == Column::CATEGORY || column.date();
    if (!cell.category) {
      cell.number = SyntaxAt(place).Number(cell.text);
      cell.sums = role == kLabelRole ? labels_.sums() : builders_[role].sums();
    } else if (request_.known != nullptr && NamesTotals(cell.text)) {
      const Column& known =
          role == kLabelRole ? request_.known->label() : request_.known->columns(role);
      const std::string key = CategoryKey(known, cell.text);
      cell.known_category = std::ranges::any_of(known.values(), [&](const std::string& value) {
        return CategoryKey(known, value) == key;
      });
    }
  }
  return described;
}

absl::StatusOr<bool> TableBuilder::IsTotals(absl::Span<const std::string_view> cells, bool last,
                                            const std::string& where) {
  return totals_.IsTotals(DescribeForTotals(cells), last, where);
}

void TableBuilder::CountLabel(double label) {
  if (std::isnan(label)) {
    labels_.AddMissing();
  } else if (schema_.label().kind() == Column::NUMBER) {
    labels_.AddNumber(label);
  } else {
    labels_.AddCategory();
  }
}

absl::Status TableBuilder::AddRow(absl::Span<const std::string_view> cells) {
  wide_.resize(readers_.size());
  double label = 0;
  for (size_t place = 0; place < roles_.size(); ++place) {
    CellReader* reader = readers_by_place_[place];
    if (reader == nullptr) continue;
    double value = reader->Read(cells[place]);
    if (value == CellReader::kBad) return Invalid(reader->Complaint(cells[place]));
    const int role = roles_[place];
    if (role == kLabelRole) {
      CountLabel(label = value);
      continue;
    }
    if (std::isnan(value)) {
      builders_[role].AddMissing();
    } else if (reader->column().kind() == Column::NUMBER) {
      value = builders_[role].AddNumber(value);
    } else {
      builders_[role].AddCategory();
    }
    wide_[role] = value;
  }
  for (const int place : kept_) RETURN_IF_ERROR(scan_.kept.Add(cells[place]));
  if (request_.hashed) return scan_.AddRow(label, absl::MakeSpan(wide_));
  narrow_.resize(wide_.size());
  std::ranges::transform(wide_, narrow_.begin(),
                         [](double cell) { return static_cast<float>(cell); });
  return scan_.AddRow(label, absl::MakeSpan(narrow_));
}

void TableBuilder::CountLists(int role, ColumnRun& run, int rows) {
  Column& column = *schema_.mutable_columns(role);
  auto end = run.cells.begin();
  for (int row = 0; row < rows; ++row) {
    const auto start = end;
    for (int32_t at = run.starts[row]; at < run.starts[row + 1]; ++at) {
      if (!std::isnan(run.cells[at])) *end++ = run.cells[at];
    }
    std::sort(start, end);
    // A category's input is 0 or 1, whereas a key counts as often as it comes.
    if (!request_.hashed) end = std::unique(start, end);
    run.starts[row] = static_cast<int32_t>(start - run.cells.begin());
    start == end ? builders_[role].AddMissing() : builders_[role].AddCategory();
    column.set_longest_list(std::max(column.longest_list(), static_cast<int>(end - start)));
  }
  run.starts[rows] = static_cast<int32_t>(end - run.cells.begin());
}

absl::Status TableBuilder::AddRows(absl::Span<ColumnRun> runs, int rows) {
  for (int place = 0; place < layout_.width(); ++place) {
    const int role = roles_[place];
    ColumnRun& run = runs[place];
    if (role == kUnusedRole) continue;
    if (role == kLabelRole) {
      for (const double label : run.cells) CountLabel(label);
    } else if (layout_.columns[place].list) {
      CountLists(role, run, rows);
    } else if (schema_.columns(role).kind() == Column::NUMBER) {
      builders_[role].AddNumbers(absl::MakeSpan(run.cells));
    } else {
      builders_[role].AddCategories(run.cells);
    }
  }
  return request_.hashed ? StoreRows(runs, rows, wide_) : StoreRows(runs, rows, narrow_);
}

template <typename Cell>
absl::Status TableBuilder::StoreRows(absl::Span<const ColumnRun> runs, int rows,
                                     std::vector<Cell>& block) {
  const size_t width = readers_.size();
  // The cells of the columns that are left out stay 0.
  block.resize(rows * width);
  no_labels_.resize(rows);
  absl::Span<const double> labels = no_labels_;
  std::vector<std::pair<int, const ColumnRun*>> lists;
  for (int place = 0; place < layout_.width(); ++place) {
    const int role = roles_[place];
    if (role == kLabelRole) labels = runs[place].cells;
    if (role < 0) continue;
    if (layout_.columns[place].list) {
      lists.emplace_back(role, &runs[place]);
      continue;
    }
    const double* cells = runs[place].cells.data();
    Cell* out = &block[role];
    for (int row = 0; row < rows; ++row) out[row * width] = static_cast<Cell>(cells[row]);
  }
  if (lists.empty()) return scan_.AddRows(labels, absl::MakeSpan(block));

  std::ranges::sort(lists);
  std::vector<Cell> cells;
  for (int row = 0; row < rows; ++row) {
    cells.assign(&block[row * width], &block[row * width] + width);
    for (const auto& [role, run] : lists) {
      const int32_t length = run->starts[row + 1] - run->starts[row];
      cells[role] = length > 0 ? static_cast<Cell>(length) : NAN;
      for (int32_t at = run->starts[row]; at < run->starts[row + 1]; ++at)
        cells.push_back(static_cast<Cell>(run->cells[at]));
    }
    RETURN_IF_ERROR(scan_.AddRow(labels[row], absl::MakeSpan(cells)));
  }
  return absl::OkStatus();
}

absl::Status TableBuilder::Finish(std::string_view guesses) {
  totals_.AddNotes(scan_.notes);
  for (int i = 0; i < schema_.columns_size(); ++i) {
    Column& column = *schema_.mutable_columns(i);
    builders_[i].Finish(column);
    scan_.origins.push_back(builders_[i].origin());
    if (request_.clicks) continue;
    if (request_.known != nullptr) {
      NoteUnseenValues(column, request_.known->columns(i), scan_.notes);
      continue;
    }
    if (!reading_.stated[i]) ReviewColumn(column, readers_[i].spellings(), scan_.notes);
    if (!readers_[i].note().empty() && !column.identifier())
      scan_.notes.push_back(readers_[i].note());
  }
  if (request_.clicks) return absl::OkStatus();
  if (request_.known == nullptr) {
    if (!label_reader_->note().empty()) scan_.notes.push_back(label_reader_->note());
    scan_.notes.push_back(absl::StrCat(guesses, DescribeColumns(schema_)));
  }
  return labels_.Finish(request_, *schema_.mutable_label());
}

}  // namespace tandem
