// Shell completion, made from the command line's own declarations.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace tandem {

// By the words that lead there, as in "bench train": the commands and flags that may follow.
using Vocabulary = std::map<std::string, std::vector<std::string>>;

// `shell` is bash or fish.
std::string CompletionScript(const std::string& shell, const Vocabulary& vocabulary);

}  // namespace tandem
