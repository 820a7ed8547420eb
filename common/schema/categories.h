// When two cells are the same category.
#pragma once

#include <string>
#include <string_view>

#include "proto/schema.pb.h"

namespace tandem {

// Unicode's NFKC_Casefold: "Crème" and "CRÈME" give "crème", however their accents are composed.
// Text that is not UTF-8 stays as it is.
std::string FoldCategory(std::string_view text);

// Two values of the column are one category if they have the same key.
inline std::string CategoryKey(const Column& column, std::string_view value) {
  return column.folded() ? FoldCategory(value) : std::string(value);
}

}  // namespace tandem
