// The regular expressions that split text into words, compiled to machine code by PCRE2.
#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"

namespace tandem::tokenization {

// Immutable and thread-safe. Copies share the compiled code.
class Regex {
 public:
  // The memory that searches need, for one thread at a time.
  class Scratch {
   public:
    Scratch();
    ~Scratch();

   private:
    friend class Regex;
    struct State;
    std::unique_ptr<State> state_;
  };

  struct Match {
    size_t start;
    size_t end;
  };

  // `pattern` is in Oniguruma's syntax, or with `literal` is the very text to find. A pattern that
  // can match the empty string is refused.
  static absl::StatusOr<Regex> Compile(std::string_view pattern, bool literal = false);

  // The first match at or after `from`, or else the empty range at the end of `text`, which must be
  // valid UTF-8. Fails if the pattern backtracks beyond reason.
  absl::StatusOr<Match> Find(std::string_view text, size_t from, Scratch& scratch) const;

 private:
  struct Code;
  std::shared_ptr<const Code> code_;
};

}  // namespace tandem::tokenization
