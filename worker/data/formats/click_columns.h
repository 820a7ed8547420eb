// Finds the user, the item and the time among the columns of a table of clicks.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "worker/data/formats/table_layout.h"
#include "worker/data/scan.h"

namespace tandem {

// As "userId", "Movie_ID" and "id" do.
bool NamesUserOrItem(const std::string& cell);

// Gives the scan's schema its `clicks` and its columns, of which all others are IGNORED. Of
// `layout` it reads only the names and `header`.
absl::Status DeclareClickColumns(const TableLayout& layout, const ScanRequest& request, Scan& scan);

}  // namespace tandem
