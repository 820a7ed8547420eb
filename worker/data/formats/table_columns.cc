#include "worker/data/formats/table_columns.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/schema/categories.h"
#include "worker/data/formats/column_builder.h"

namespace tandem {
namespace {

// Fewer values say little of a column.
constexpr int kEnoughValues = 20;

using Kinds = std::map<int, Column::Kind>;

absl::StatusOr<Kinds> StatedKinds(const TableLayout& layout, const DataConfig& config) {
  Kinds kinds;
  for (const auto& [setting, names, kind] :
       {std::tuple{"data.numeric", &config.numeric(), Column::NUMBER},
        {"data.categorical", &config.categorical(), Column::CATEGORY},
        {"data.ignore", &config.ignore(), Column::IGNORED}}) {
    for (const std::string& name : *names) {
      ASSIGN_OR_RETURN(const int column, FindColumn(layout, setting, name));
      kinds[column] = kind;
    }
  }
  return kinds;
}

bool Is(const Kinds& kinds, int column, Column::Kind kind) {
  return kinds.contains(column) && kinds.at(column) == kind;
}

bool MayMeanEmpty(const std::string& value) {
  return value == "-" || value == "--" || value == "." || absl::EqualsIgnoreCase(value, "none");
}

// In lower case, and without the number that is appended to a repeated name.
std::string PlainName(const TableLayout& layout, int column) {
  return absl::AsciiStrToLower(
      absl::StripSuffix(layout.columns[column].name, absl::StrCat(".", column + 1)));
}

absl::StatusOr<int> FindLabel(const TableLayout& layout, const DataConfig& config,
                              const Kinds& kinds, bool ratings) {
  if (config.has_label()) return FindColumn(layout, "data.label", config.label());
  if (!layout.header) {
    return Invalid("no header was found, so say which of the ", layout.width(),
                   " columns is the label: add --set data.label=NUMBER, counting from 1");
  }
  std::vector<int> named;
  for (int i = 0; i < layout.width(); ++i) {
    const std::string name = PlainName(layout, i);
    if ((name == "label" || name == "target" || (ratings && name == "rating")) &&
        !Is(kinds, i, Column::IGNORED)) {
      named.push_back(i);
    }
  }
  if (named.size() == 1) return named[0];
  return Invalid("say which column is the label: add --set data.label=NAME; the columns are ",
                 Listed(layout.Names()));
}

}  // namespace

absl::StatusOr<int> FindColumn(const TableLayout& layout, const char* setting,
                               const std::string& name) {
  const auto found = std::ranges::find(layout.columns, name, &FileColumn::name);
  if (found != layout.columns.end()) return found - layout.columns.begin();
  if (int n = 0; absl::SimpleAtoi(name, &n) && n >= 1 && n <= layout.width()) return n - 1;
  return Invalid(setting, " is ", Quoted(name), ", but ",
                 layout.header ? "the columns are " + Listed(layout.Names())
                               : absl::StrCat("no header was found, so columns go by number, 1 to ",
                                              layout.width()));
}

std::string Listed(const std::vector<std::string>& names) {
  const auto quote = [](std::string* out, const std::string& name) { *out += Quoted(name); };
  return absl::StrCat(absl::StrJoin(absl::MakeSpan(names).subspan(0, 30), ", ", quote),
                      names.size() > 30 ? ", ..." : "");
}

absl::StatusOr<ColumnChoices> ChooseColumns(const TableLayout& layout, const DataConfig& config,
                                            bool ratings) {
  ColumnChoices choices{};
  ASSIGN_OR_RETURN(choices.kinds, StatedKinds(layout, config));
  ASSIGN_OR_RETURN(choices.label, FindLabel(layout, config, choices.kinds, ratings));
  return choices;
}

absl::Status ChooseUserAndItem(const TableLayout& layout, ColumnChoices& choices) {
  std::vector<int> others;
  std::vector<int> stated;
  std::vector<int> users;
  std::vector<int> items;
  std::vector<int> before_label;
  for (int i = 0; i < layout.width(); ++i) {
    if (layout.columns[i].gap) choices.kinds[i] = Column::IGNORED;
    if (i == choices.label || Is(choices.kinds, i, Column::IGNORED)) continue;
    others.push_back(i);
    if (Is(choices.kinds, i, Column::CATEGORY)) stated.push_back(i);
    const std::string name = PlainName(layout, i);
    if (name.starts_with("user")) users.push_back(i);
    if (name.starts_with("item") || name.starts_with("movie")) items.push_back(i);
    if (i < choices.label) before_label.push_back(i);
  }
  if (others.size() < 2) return Invalid("ratings need three columns: a user, an item and a rating");
  std::vector<int> pair;
  if (others.size() == 2) {
    pair = others;
  } else if (users.size() == 1 && items.size() == 1) {
    pair = {users[0], items[0]};
  } else if (stated.size() == 2) {
    pair = stated;
  } else if (!layout.header && before_label.size() == 2) {
    pair = before_label;
  } else {
    return Invalid("say which two columns are the user and the item: add ",
                   R"(--set 'data.categorical=["USER","ITEM"]'; the columns are )",
                   Listed(layout.Names()));
  }
  for (const int column : others) choices.kinds[column] = Column::IGNORED;
  for (const int column : pair) choices.kinds[column] = Column::CATEGORY;
  return absl::OkStatus();
}

absl::Status CheckChoices(const Schema& known, const DataConfig& config) {
  TableLayout layout{.header = known.named()};
  for (const Column& column : known.columns()) layout.columns.push_back({column.name()});
  const int label = known.label_position();
  layout.columns.insert(layout.columns.begin() + label, {known.label().name()});
  ASSIGN_OR_RETURN(const Kinds kinds, StatedKinds(layout, config));
  constexpr char kAdvice[] =
      "; to read the data afresh under `init`, skip the tensors that change with init_skip";
  if (config.has_label()) {
    ASSIGN_OR_RETURN(const int stated, FindColumn(layout, "data.label", config.label()));
    if (stated != label)
      return Invalid("the model's label is column ", Quoted(known.label().name()), kAdvice);
  }
  for (const auto& [place, kind] : kinds) {
    if (place == label || known.columns(place - (place > label ? 1 : 0)).kind() == kind) continue;
    return Invalid("the model reads column ", Quoted(layout.columns[place].name), " in another way",
                   kAdvice);
  }
  for (const std::string& name : config.case_sensitive()) {
    ASSIGN_OR_RETURN(const int place, FindColumn(layout, "data.case_sensitive", name));
    if ((place == label ? known.label() : known.columns(place - (place > label ? 1 : 0))).folded())
      return Invalid("the model disregards case in column ", Quoted(name), kAdvice);
  }
  return absl::OkStatus();
}

bool IsNamedAsId(const std::string& name) {
  static constexpr std::array<std::string_view, 12> kThings = {
      "",         "u",       "user",   "item", "movie", "product",
      "customer", "session", "device", "ad",   "song",  "book"};
  const std::string lower = absl::AsciiStrToLower(name);
  if (lower == "user" || lower == "item" || lower.starts_with("id_")) return true;
  if (!lower.ends_with("id")) return false;
  // "paid" and "grid" are not ids. "user_id", "userId" and "userid" are.
  const std::string_view thing = std::string_view(lower).substr(0, lower.size() - 2);
  return std::ranges::count(kThings, thing) > 0 || !absl::ascii_isalpha(thing.back()) ||
         (name[thing.size()] == 'I' && absl::ascii_islower(name[thing.size() - 1]));
}

void ReviewColumn(Column& column, int64_t spellings, std::vector<std::string>& notes) {
  const int distinct = column.values_size();
  const std::string subject = "column " + Quoted(column.name());
  const auto placeholder = std::ranges::find_if(column.values(), MayMeanEmpty);
  if (placeholder != column.values().end()) {
    notes.push_back(
        absl::StrCat("in ", subject, ", ", Quoted(*placeholder),
                     " is read as a category; if it means \"empty\", list it in data.missing"));
  }
  if (distinct < kEnoughValues) return;
  const auto is_number = [](const std::string& value) { return ParseNumber(value).has_value(); };
  // Among many ids, a few may differ only in case.
  if (distinct == column.count() ||
      (spellings == column.count() && 10 * int64_t{distinct} > 9 * spellings)) {
    column.set_identifier(true);
    notes.push_back(subject +
                    " never repeats a value, so it is taken for an identifier and not learnt from");
  } else if (2 * distinct > column.count()) {
    notes.push_back(absl::StrCat("warning: ", subject, " has ", distinct, " categories in ",
                                 column.count(),
                                 " cells, which a model can only memorise; consider data.ignore"));
  }
  if (2 * std::ranges::count_if(column.values(), is_number) > distinct) {
    if (const auto word = std::ranges::find_if_not(column.values(), is_number);
        word != column.values().end()) {
      notes.push_back(absl::StrCat(
          "warning: ", subject, " is mostly numbers, but is read as categories for cells such as ",
          Quoted(*word), "; if they mean \"empty\", list them in data.missing"));
    }
  }
}

void NoteUnseenValues(const Column& column, const Column& known, std::vector<std::string>& notes) {
  if (known.identifier()) return;
  absl::flat_hash_set<std::string> seen;
  for (const std::string& value : known.values()) seen.insert(CategoryKey(known, value));
  const auto is_new = [&](const std::string& value) {
    return !seen.contains(CategoryKey(known, value));
  };
  if (const auto count = std::ranges::count_if(column.values(), is_new); count > 0) {
    notes.push_back(absl::StrCat("column ", Quoted(column.name()), " has ", count,
                                 " values that training never saw, such as ",
                                 Quoted(*std::ranges::find_if(column.values(), is_new))));
  }
}

}  // namespace tandem
