#include "worker/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "common/base/status.h"
#include "common/base/trust.h"

namespace tandem::hf {
namespace {

// What libcurl's callbacks share.
struct Transfer {
  CURL* curl;
  const HttpRequest& request;
  HttpResponse response;
  absl::Status failure;  // Why a callback ended the request.
};

size_t OnHeader(char* data, size_t /*one*/, size_t size, Transfer* transfer) {
  const std::string_view line(data, size);
  if (line.starts_with("HTTP/")) {
    long status = 0;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &status);
    transfer->response = {.status = static_cast<int>(status)};
  } else if (const size_t colon = line.find(':'); colon != line.npos) {
    transfer->response.headers[absl::AsciiStrToLower(line.substr(0, colon))] =
        absl::StripAsciiWhitespace(line.substr(colon + 1));
  }
  return size;
}

size_t OnBody(char* data, size_t /*one*/, size_t size, Transfer* transfer) {
  if (!transfer->response.succeeded()) return size;
  transfer->failure.Update(transfer->request.receive(transfer->response, {data, size}));
  return transfer->failure.ok() ? size : CURL_WRITEFUNC_ERROR;
}

int OnProgress(Transfer* transfer, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  transfer->failure.Update(CheckNotCancelled(transfer->request.cancelled));
  return transfer->failure.ok() ? 0 : 1;
}

void SetTimeouts(CURL* curl, const HttpRequest& request) {
  const auto milliseconds = [](double seconds) { return std::lround(std::ceil(1000 * seconds)); };
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, milliseconds(std::min(request.timeout, 15.0)));
  // Without this, a request that has timed out still waits for a name lookup that hangs.
  curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);
  if (request.receive == nullptr) {
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, milliseconds(request.timeout));
  } else {
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, std::lround(std::ceil(request.timeout)));
  }
}

std::string UrlPart(CURLU* url, CURLUPart part) {
  char* text = nullptr;
  if (curl_url_get(url, part, &text, CURLU_NO_DEFAULT_PORT) != CURLUE_OK) return "";
  std::string lower = absl::AsciiStrToLower(text);
  curl_free(text);
  return lower;
}

}  // namespace

std::string HttpResponse::Header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

absl::StatusOr<HttpResponse> SendRequest(const HttpRequest& request) {
  const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(), curl_easy_cleanup);
  CURL* curl = handle.get();
  if (curl == nullptr) return absl::InternalError("cannot start libcurl");
  Transfer transfer = {.curl = curl, .request = request};
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "tandem");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_NOBODY, request.receive == nullptr ? 1L : 0L);
  // Sizes and ranges must count the file's own bytes.
  curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "identity");
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
  curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, OnHeader);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, OnBody);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, OnProgress);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  TrustSystemAuthorities(curl);
  SetTimeouts(curl, request);
  // libcurl reads all the usual proxy variables except HTTP_PROXY in upper case.
  if (UrlOrigin(request.url).starts_with("http:") && std::getenv("http_proxy") == nullptr) {
    curl_easy_setopt(curl, CURLOPT_PROXY, std::getenv("HTTP_PROXY"));
  }
  if (!request.bearer_token.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, request.bearer_token.c_str());
  }
  if (request.first_byte > 0) {
    curl_easy_setopt(curl, CURLOPT_RANGE, absl::StrCat(request.first_byte, "-").c_str());
  }

  const CURLcode result = curl_easy_perform(curl);
  RETURN_IF_ERROR(transfer.failure);
  if (result != CURLE_OK) {
    // The rest of the URL may hold a signature that grants access.
    return absl::UnavailableError(absl::StrCat(
        "cannot reach ", UrlOrigin(request.url), " (", curl_easy_strerror(result), "); check ",
        result == CURLE_PEER_FAILED_VERIFICATION ? "SSL_CERT_FILE"
                                                 : "the network, HTTPS_PROXY and HF_ENDPOINT"));
  }
  const char* redirect = nullptr;
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr) transfer.response.redirect = redirect;
  return transfer.response;
}

std::string UrlOrigin(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parts(curl_url(), curl_url_cleanup);
  if (curl_url_set(parts.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return "";
  const std::string port = UrlPart(parts.get(), CURLUPART_PORT);
  return absl::StrCat(UrlPart(parts.get(), CURLUPART_SCHEME), "://",
                      UrlPart(parts.get(), CURLUPART_HOST), port.empty() ? "" : ":", port);
}

std::string UrlEscape(std::string_view text, std::string_view keep) {
  std::string escaped;
  for (const char c : text) {
    if (absl::ascii_isalnum(c) || absl::StrContains("-._~", c) || absl::StrContains(keep, c)) {
      escaped += c;
    } else {
      absl::StrAppendFormat(&escaped, "%%%02X", static_cast<unsigned char>(c));
    }
  }
  return escaped;
}

}  // namespace tandem::hf
