#include "common/base/sha256.h"

#include <openssl/evp.h>

#include "absl/strings/escaping.h"
#include "common/base/status.h"

namespace tandem {

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  EVP_DigestInit(context_.get(), EVP_sha256());
}

void Sha256::Add(std::string_view bytes) {
  EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
}

std::string Sha256::Finish() {
  std::string digest(32, '\0');
  EVP_DigestFinal(context_.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr);
  return absl::BytesToHexString(digest);
}

std::string Sha256Of(std::string_view bytes) {
  Sha256 hash;
  hash.Add(bytes);
  return hash.Finish();
}

absl::StatusOr<std::string> FileSha256(const Path& path, const std::function<bool()>& cancelled) {
  Sha256 hash;
  RETURN_IF_ERROR(ReadPieces(path, [&](std::string_view piece) {
    hash.Add(piece);
    if (cancelled == nullptr || !cancelled()) return absl::OkStatus();
    return absl::CancelledError("the check of " + path.string() + " was cancelled");
  }));
  return hash.Finish();
}

}  // namespace tandem
