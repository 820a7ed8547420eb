// SHA-256, in lower-case hexadecimal.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/base/file.h"

struct evp_md_ctx_st;

namespace tandem {

class Sha256 {
 public:
  Sha256();

  void Add(std::string_view bytes);
  // Call it once, after the last Add.
  std::string Finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

std::string Sha256Of(std::string_view bytes);
// Gives up soon after `cancelled`, which may be null, returns true.
absl::StatusOr<std::string> FileSha256(const Path& path,
                                       const std::function<bool()>& cancelled = nullptr);

inline bool IsSha256(std::string_view text) {
  return text.size() == 64 && text.find_first_not_of("0123456789abcdef") == text.npos;
}

}  // namespace tandem
