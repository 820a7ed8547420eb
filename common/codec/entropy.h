// Huffman-codes CASQ's blocks with zlib. All the blocks' tables come first, then all their first
// planes, and so on, and each of these parts gets a code of its own.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/ops/codec.h"

namespace tandem {

// `bytes` encode n values.
std::string Deflate(const ops::CasqFormat& format, std::string_view bytes, int64_t n);
// Gives exactly `size` bytes, or an error.
absl::StatusOr<std::string> Inflate(const ops::CasqFormat& format, std::string_view payload,
                                    int64_t n, int64_t size);

}  // namespace tandem
