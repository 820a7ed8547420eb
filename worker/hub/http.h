// Single HTTP requests over libcurl. The caller follows redirects, and so decides which host sees
// a token.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "worker/hub/cancellation.h"

namespace tandem::hf {

struct HttpResponse {
  // Empty if the header is absent. `name` is in lower case.
  std::string Header(const std::string& name) const;
  bool succeeded() const { return status == 200 || status == 206; }

  int status = 0;
  std::map<std::string, std::string> headers;
  std::string redirect;  // The absolute URL to which a redirect leads, or empty.
};

struct HttpRequest {
  std::string url;
  std::string bearer_token;
  int64_t first_byte = 0;
  // Seconds for all of a HEAD request, or for which a GET request may receive nothing.
  double timeout = 10;
  CancelCheck cancelled;
  // Gets the body of a successful response in pieces; an error ends the request. The request is a
  // HEAD if this is null, and otherwise a GET.
  std::function<absl::Status(const HttpResponse&, std::string_view)> receive;
};

// Any complete response is a success here. A network failure is Unavailable.
absl::StatusOr<HttpResponse> SendRequest(const HttpRequest& request);

// "SCHEME://HOST[:PORT]" in lower case, without any password. Empty for a malformed URL.
std::string UrlOrigin(const std::string& url);

// Percent-encodes all but letters, digits, "-._~" and the characters in `keep`.
std::string UrlEscape(std::string_view text, std::string_view keep = "");

}  // namespace tandem::hf
