// Which authorities HTTPS trusts.
#pragma once

#include <curl/curl.h>
#include <unistd.h>

#include <cstdlib>
#include <initializer_list>

namespace tandem {

// SSL_CERT_FILE, or else the bundle of Debian, Red Hat or SUSE. Null if there is none.
inline const char* AuthorityBundle() {
  if (const char* named = std::getenv("SSL_CERT_FILE")) return named;
  for (const char* bundle : {"/etc/ssl/certs/ca-certificates.crt",
                             "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}) {
    if (access(bundle, R_OK) == 0) return bundle;
  }
  return nullptr;
}

// Those in that bundle and in the system's folder. libcurl's own default is a file of the
// toolchain, which a packaged tree does not have.
inline void TrustSystemAuthorities(CURL* curl) {
  curl_easy_setopt(curl, CURLOPT_CAINFO, AuthorityBundle());
  curl_easy_setopt(curl, CURLOPT_CAPATH, "/etc/ssl/certs");
}

}  // namespace tandem
