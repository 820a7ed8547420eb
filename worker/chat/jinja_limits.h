// Bounds on the time, memory and stack that an untrusted template may take.
#pragma once

#include <cstddef>

namespace tandem::jinja {

inline constexpr size_t kMaxSourceBytes = 1 << 20;
inline constexpr size_t kMaxNameBytes = 128;
// For blocks and brackets in a template, and for lists and dicts in a value.
inline constexpr int kMaxNesting = 64;
// For the syntax tree, where each operator in a chain such as `a + b + c` adds a level.
inline constexpr int kMaxTreeHeight = 256;

// What an item of a list or dict counts for, besides its text.
inline constexpr size_t kItemBytes = 128;
// For the output and for each value, the conversation included.
inline constexpr size_t kMaxValueBytes = 32 << 20;
// The syntax tree nodes that one rendering may evaluate. Each turn of a loop counts as well.
inline constexpr size_t kMaxSteps = 10'000'000;
// The bytes that the operations of one rendering may read and build, in all.
inline constexpr size_t kMaxWorkBytes = 512 << 20;

}  // namespace tandem::jinja
