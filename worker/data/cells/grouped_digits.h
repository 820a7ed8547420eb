// Numbers whose digits are in groups, as in 1,250.50, 1.250,50, 1 250,50, 1'250.50 and 12,34,567.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tandem {

// The cell without its separators, with "." for `decimal` and "-" for a typeset minus. Nothing if
// the groups before the decimal mark are of the wrong sizes; what follows it is left to the parser.
std::optional<std::string> Ungrouped(std::string_view cell, char decimal);

// As in "1,234", which is a thousand times larger in some countries than in others.
bool MayBeThousands(std::string_view cell, char mark);

}  // namespace tandem
