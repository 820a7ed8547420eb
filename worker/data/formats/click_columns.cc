#include "worker/data/formats/click_columns.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "absl/types/span.h"
#include "common/base/status.h"
#include "worker/data/formats/table_columns.h"

namespace tandem {
namespace {

using Place = std::optional<int>;

constexpr std::array<std::string_view, 3> kUserStems = {"user", "customer", "visitor"};
constexpr std::array<std::string_view, 3> kItemStems = {"item", "movie", "product"};

// "User_ID", "userId" and "user" all give "user".
std::string Stem(std::string name) {
  std::erase_if(name, [](char c) { return c == ' ' || c == '_' || c == '-' || c == '.'; });
  return std::string(absl::StripSuffix(absl::AsciiStrToLower(name), "id"));
}

// The column that `setting` states, or else the one whose name has one of `stems`, if any does.
absl::StatusOr<Place> Find(const TableLayout& layout, const char* setting,
                           const std::string& stated, absl::Span<const std::string_view> stems) {
  if (!stated.empty()) {
    ASSIGN_OR_RETURN(const int place, FindColumn(layout, setting, stated));
    return Place(place);
  }
  Place found;
  for (int i = 0; i < layout.width(); ++i) {
    if (std::ranges::find(stems, Stem(layout.columns[i].name)) == stems.end()) continue;
    if (found.has_value()) {
      return Invalid(setting, " may be column ", Quoted(layout.columns[*found].name), " or ",
                     Quoted(layout.columns[i].name), "; add --set ", setting, "=COLUMN");
    }
    found = i;
  }
  return found;
}

absl::StatusOr<Schema::Clicks> ChooseClickColumns(const TableLayout& layout,
                                                  const DataConfig& config) {
  if (layout.width() < 2) {
    return Invalid(
        "clicks need a user and an item, and this has one column; if it has more, set "
        "data.delimiter");
  }
  ASSIGN_OR_RETURN(Place user, Find(layout, "data.user", config.user(), kUserStems));
  ASSIGN_OR_RETURN(Place item, Find(layout, "data.item", config.item(), kItemStems));
  Place time;
  if (!config.has_time() || !config.time().empty()) {
    ASSIGN_OR_RETURN(time, Find(layout, "data.time", config.time(),
                                {"time", "timestamp", "ts", "date", "datetime", "eventtime"}));
  }
  std::vector<int> others;
  for (int i = 0; i < layout.width(); ++i) {
    if (i != user && i != item && i != time) others.push_back(i);
  }
  if (others.size() == 1 && user.has_value() != item.has_value()) {
    (user.has_value() ? item : user) = others[0];
  } else if (others.size() == 2 && !layout.header && !user.has_value() && !item.has_value()) {
    user = others[0];
    item = others[1];
  }
  if (!user.has_value() || !item.has_value()) {
    return Invalid("say which columns are the user and the item, and any time: add ",
                   "--set data.user=COLUMN --set data.item=COLUMN --set data.time=COLUMN; ",
                   "the columns are ", Listed(layout.Names()));
  }
  if (user == item || time == user || time == item)
    return Invalid("data.user, data.item and data.time must be different columns");
  Schema::Clicks clicks;
  clicks.set_user(*user);
  clicks.set_item(*item);
  if (time.has_value()) clicks.set_time(*time);
  return clicks;
}

}  // namespace

bool NamesUserOrItem(const std::string& cell) {
  const std::string stem = Stem(cell);
  return absl::EqualsIgnoreCase(cell, "id") || std::ranges::count(kUserStems, stem) > 0 ||
         std::ranges::count(kItemStems, stem) > 0;
}

absl::Status DeclareClickColumns(const TableLayout& layout, const ScanRequest& request,
                                 Scan& scan) {
  Schema& schema = scan.schema;
  if (const Schema* known = request.known) {
    for (const Column& column : known->columns()) {
      Column& own = *schema.add_columns();
      own.set_name(column.name());
      own.set_kind(column.kind() == Column::CATEGORY ? Column::CATEGORY : Column::IGNORED);
    }
    *schema.mutable_clicks() = known->clicks();
    schema.mutable_clicks()->clear_time();
    schema.set_named(known->named());
    schema.set_label_position(schema.columns_size());
    return absl::OkStatus();
  }

  ASSIGN_OR_RETURN(const Schema::Clicks clicks, ChooseClickColumns(layout, request.config));
  *schema.mutable_clicks() = clicks;
  std::vector<std::string> unused;
  for (int i = 0; i < layout.width(); ++i) {
    Column& column = *schema.add_columns();
    column.set_name(layout.columns[i].name);
    column.set_kind(i == clicks.user() || i == clicks.item()  ? Column::CATEGORY
                    : clicks.has_time() && i == clicks.time() ? Column::NUMBER
                                                              : Column::IGNORED);
    if (column.kind() == Column::IGNORED) unused.push_back(column.name());
  }
  schema.set_named(layout.header);
  schema.set_label_position(schema.columns_size());
  scan.notes.push_back(absl::StrCat(
      "the user is column ", Quoted(layout.columns[clicks.user()].name), ", the item is ",
      Quoted(layout.columns[clicks.item()].name), ", and ",
      clicks.has_time() ? "the time is " + Quoted(layout.columns[clicks.time()].name)
                        : "there is no time (see data.time)",
      unused.empty() ? "" : "; every row is a click, whatever it has in ", Listed(unused)));
  return absl::OkStatus();
}

}  // namespace tandem
