#include "worker/tokenizer/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>

#include "absl/log/check.h"
#include "common/base/status.h"
#include "worker/tokenizer/regex_syntax.h"

namespace tandem::tokenization {
namespace {

// Only a repeated group uses stack as it repeats. The pages are touched as they are needed.
constexpr size_t kFirstJitStackBytes = 32 << 10;
constexpr size_t kMaxJitStackBytes = 64 << 20;
// The backtracking that one search may do grows with the text, so that length alone never fails it.
constexpr uint64_t kBaseMatchLimit = 10'000'000;
constexpr uint64_t kMatchLimitPerByte = 16;

template <typename T>
using Pcre2Pointer = std::unique_ptr<T, void (*)(T*)>;

std::string Pcre2Message(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

}  // namespace

struct Regex::Code {
  Pcre2Pointer<pcre2_code> compiled;
  bool jit;
};

struct Regex::Scratch::State {
  Pcre2Pointer<pcre2_match_data> match{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Pcre2Pointer<pcre2_match_context> context{pcre2_match_context_create(nullptr),
                                            pcre2_match_context_free};
  Pcre2Pointer<pcre2_jit_stack> stack{
      pcre2_jit_stack_create(kFirstJitStackBytes, kMaxJitStackBytes, nullptr),
      pcre2_jit_stack_free};
};

Regex::Scratch::Scratch() : state_(std::make_unique<State>()) {
  CHECK(state_->match && state_->context) << "out of memory";
  pcre2_jit_stack_assign(state_->context.get(), nullptr, state_->stack.get());
}

Regex::Scratch::~Scratch() = default;

absl::StatusOr<Regex> Regex::Compile(std::string_view pattern, bool literal) {
  std::string source(pattern);
  if (!literal) {
    ASSIGN_OR_RETURN(source, TranslateRegex(pattern));
  }
  int error = 0;
  PCRE2_SIZE offset = 0;
  Pcre2Pointer<pcre2_code> compiled(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                    PCRE2_UTF | (literal ? PCRE2_LITERAL : PCRE2_UCP), &error, &offset, nullptr),
      pcre2_code_free);
  if (!compiled) return Invalid("the regular expression is malformed: ", Pcre2Message(error));
  uint32_t matches_empty = 0;
  pcre2_pattern_info(compiled.get(), PCRE2_INFO_MATCHEMPTY, &matches_empty);
  if (matches_empty) return Invalid("a pattern that can match the empty string is not supported");
  // Where the system forbids executable memory, PCRE2's interpreter finds the same matches.
  const bool jit = pcre2_jit_compile(compiled.get(), PCRE2_JIT_COMPLETE) == 0;
  Regex regex;
  regex.code_ = std::make_shared<const Code>(Code{std::move(compiled), jit});
  return regex;
}

absl::StatusOr<Regex::Match> Regex::Find(std::string_view text, size_t from,
                                         Scratch& scratch) const {
  const Scratch::State& state = *scratch.state_;
  pcre2_set_match_limit(
      state.context.get(),
      std::min<uint64_t>(kBaseMatchLimit + kMatchLimitPerByte * text.size(), UINT32_MAX));
  const int result = (code_->jit ? pcre2_jit_match : pcre2_match)(
      code_->compiled.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
      PCRE2_NO_UTF_CHECK, state.match.get(), state.context.get());
  if (result == PCRE2_ERROR_NOMATCH) return Match{text.size(), text.size()};
  if (result < 0) {
    return Invalid("the tokenizer's regular expression backtracks too much on this text: ",
                   Pcre2Message(result));
  }
  const PCRE2_SIZE* range = pcre2_get_ovector_pointer(state.match.get());
  return Match{range[0], range[1]};
}

}  // namespace tandem::tokenization
