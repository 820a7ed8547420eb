#include "tools/ctl/completion.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"

namespace tandem {
namespace {

// Where there is nothing to offer, the shell completes a file's name.
constexpr char kBash[] = R"(_tandem() {
  local -A words=($0)
  local path=tandem word=$${COMP_WORDS[COMP_CWORD]} each
  for each in "$${COMP_WORDS[@]:1:$$((COMP_CWORD - 1))}"; do
    [[ -n $${words["$$path $$each"]:-} ]] && path+=" $$each"
  done
  COMPREPLY=()
  for each in $${words[$$path]}; do
    [[ $$each == "$$word"* && ($$each != -* || $$word == -*) ]] && COMPREPLY+=("$$each")
  done
  return 0
}
complete -o default -F _tandem tandem
)";

std::string Fish(const Vocabulary& vocabulary) {
  std::string script;
  for (const auto& [path, words] : vocabulary) {
    const std::string condition =
        path == "tandem" ? "__fish_use_subcommand"
                         : "__fish_seen_subcommand_from " + path.substr(path.rfind(' ') + 1);
    for (const std::string& word : words) {
      absl::StrAppend(&script, "complete -c tandem -n '", condition, "' ",
                      word.starts_with("--") ? "-l " + word.substr(2) : "-f -a " + word, "\n");
    }
  }
  return script;
}

}  // namespace

std::string CompletionScript(const std::string& shell, const Vocabulary& vocabulary) {
  if (shell == "fish") return Fish(vocabulary);
  std::string entries;
  for (const auto& [path, words] : vocabulary)
    absl::StrAppend(&entries, "\n    ['", path, "']='", absl::StrJoin(words, " "), "'");
  return absl::Substitute(kBash, entries);
}

}  // namespace tandem
