// Which authorities HTTPS trusts.
#pragma once

#include <curl/curl.h>

#include <cstdlib>

namespace tandem {

// The system's, and those in SSL_CERT_FILE. libcurl's own default is a file of the toolchain, which
// a packaged tree does not have.
inline void TrustSystemAuthorities(CURL* curl) {
  curl_easy_setopt(curl, CURLOPT_CAINFO, std::getenv("SSL_CERT_FILE"));
  curl_easy_setopt(curl, CURLOPT_CAPATH, "/etc/ssl/certs");
}

}  // namespace tandem
