// Decides what a table's columns are for, and says what the user should know of them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/data/formats/table_layout.h"

namespace tandem {

// What the job says of the columns, by their places in the file.
struct ColumnChoices {
  int label;
  std::map<int, Column::Kind> kinds;
};

// The place of the column that `setting` gives by its name, or by its number from 1.
absl::StatusOr<int> FindColumn(const TableLayout& layout, const char* setting,
                               const std::string& name);

// The label is the job's, or the only column named "label" or "target", or in `ratings` "rating".
// A column's place never makes it the label.
absl::StatusOr<ColumnChoices> ChooseColumns(const TableLayout& layout, const DataConfig& config,
                                            bool ratings);

// Of the columns that are not left out, makes two the user and the item, and leaves out the rest.
// An error if there are more than two, and nothing shows which.
absl::Status ChooseUserAndItem(const TableLayout& layout, ColumnChoices& choices);

// An error if the job would read the columns otherwise than `known` does.
absl::Status CheckChoices(const Schema& known, const DataConfig& config);

// As "user_id", "movieId" and "item" are.
bool IsNamedAsId(const std::string& name);

// For a finished column of training data whose kind was detected: marks an identifier, and warns of
// categories that are probably something else.
void ReviewColumn(Column& column, int64_t spellings, std::vector<std::string>& notes);
// For a finished column of other data: notes the values that `known` lacks.
void NoteUnseenValues(const Column& column, const Column& known, std::vector<std::string>& notes);

// The first names, quoted.
std::string Listed(const std::vector<std::string>& names);

}  // namespace tandem
