#include "worker/hub/client.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "common/base/clock.h"
#include "common/base/status.h"
#include "worker/hub/safe_names.h"

namespace tandem::hf {
namespace {

constexpr int kMaxRedirects = 10;
constexpr int kStatAttempts = 4;
constexpr double kBriefTimeout = 3;

std::optional<int64_t> ParseByteCount(std::string_view text) {
  int64_t count = 0;
  if (absl::SimpleAtoi(text, &count) && count >= 0) return count;
  return std::nullopt;
}

std::string UnquoteEtag(std::string_view etag) {
  etag = absl::StripPrefix(etag, "W/");
  return std::string(absl::StripSuffix(absl::StripPrefix(etag, "\""), "\""));
}

// The offset in the file at which a response's body starts.
std::optional<int64_t> BodyOffset(const HttpResponse& response) {
  if (response.status == 200) return 0;
  const std::string range = response.Header("content-range");
  return ParseByteCount(absl::StripPrefix(range.substr(0, range.find('-')), "bytes "));
}

absl::Status ProtocolError(std::string_view origin, std::string_view fault) {
  return Invalid(origin, " sent ", fault,
                 "; check that HF_ENDPOINT and any proxy lead to a Hugging Face hub");
}

}  // namespace

Client::Client(Settings settings, std::string model, CancelCheck cancelled)
    : settings_(std::move(settings)),
      origin_(UrlOrigin(settings_.endpoint)),
      model_(std::move(model)),
      cancelled_(std::move(cancelled)) {}

absl::StatusOr<FileInfo> Client::Stat(const std::string& revision, const std::string& file,
                                      Patience patience) const {
  if (settings_.offline) {
    return absl::UnavailableError("HF_HUB_OFFLINE forbids downloads; unset it, or fill the cache");
  }
  if (patience == Patience::kBrief) {
    return StatOnce(revision, file, std::min(kBriefTimeout, settings_.metadata_timeout));
  }
  const double deadline = Now() + settings_.metadata_timeout;
  for (int attempt = 1;; ++attempt) {
    absl::StatusOr<FileInfo> info = StatOnce(revision, file, settings_.metadata_timeout);
    const double pause = 0.125 * (1 << attempt);
    if (!absl::IsUnavailable(info.status()) || attempt == kStatAttempts ||
        Now() + pause >= deadline) {
      return info;
    }
    RETURN_IF_ERROR(SleepUnlessCancelled(pause, cancelled_));
  }
}

absl::Status Client::Read(const std::string& commit, const std::string& file, int64_t first_byte,
                          Receiver receive) const {
  std::optional<int64_t> offset;
  HttpRequest request = {
      .url = FileUrl(commit, file), .first_byte = first_byte, .timeout = settings_.stall_timeout};
  request.receive = [&](const HttpResponse& response, std::string_view data) {
    if (!offset.has_value()) {
      offset = BodyOffset(response);
      if (offset != 0 && offset != first_byte) return ProtocolError(origin_, "the wrong range");
    }
    return receive(std::exchange(*offset, *offset + std::ssize(data)), data);
  };
  ASSIGN_OR_RETURN(const HttpResponse response,
                   Follow(request, [](const HttpResponse&) { return true; }));
  if (response.status == 416 && first_byte > 0) return Read(commit, file, 0, receive);
  return response.succeeded() ? absl::OkStatus() : ResponseError(response, request.url, commit);
}

std::string Client::FileUrl(const std::string& revision, const std::string& file) const {
  return absl::StrCat(settings_.endpoint, "/", model_, "/resolve/", UrlEscape(revision), "/",
                      UrlEscape(file, "/"));
}

absl::StatusOr<HttpResponse> Client::Follow(
    HttpRequest& request, absl::FunctionRef<bool(const HttpResponse&)> wants_more) const {
  if (origin_.empty()) return Invalid("HF_ENDPOINT is not a valid URL");
  request.cancelled = cancelled_;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    const std::string origin = UrlOrigin(request.url);
    request.bearer_token = origin == origin_ ? settings_.token : "";
    ASSIGN_OR_RETURN(HttpResponse response, SendRequest(request));
    if (!wants_more(response) || response.redirect.empty()) return response;
    const std::string next = UrlOrigin(response.redirect);
    if (!next.starts_with("https:") &&
        !(next.starts_with("http:") && origin.starts_with("http:"))) {
      return ProtocolError(origin, "a redirect to an address that is not HTTPS");
    }
    request.url = response.redirect;
  }
  return ProtocolError(origin_, "too many redirects");
}

absl::StatusOr<FileInfo> Client::StatOnce(const std::string& revision, const std::string& file,
                                          double timeout) const {
  FileInfo info;
  // The hub describes a large file in its redirect to the storage server, whose own ETag differs.
  const auto collect = [&info](const HttpResponse& response) {
    if (info.commit.empty()) info.commit = response.Header("x-repo-commit");
    if (info.etag.empty()) info.etag = UnquoteEtag(response.Header("x-linked-etag"));
    if (!info.size.has_value()) info.size = ParseByteCount(response.Header("x-linked-size"));
    return info.commit.empty() || info.etag.empty() || !info.size.has_value();
  };
  HttpRequest request = {.url = FileUrl(revision, file), .timeout = timeout};
  ASSIGN_OR_RETURN(const HttpResponse response, Follow(request, collect));
  info.http_status = response.status;
  info.exists = response.succeeded() || !response.redirect.empty();
  if (!info.exists) {
    const std::string reason = response.Header("x-error-code");
    if (reason.empty() && (response.status == 403 || response.status == 404)) {
      return FileInfo{.http_status = response.status};
    }
    if (reason != "EntryNotFound") return ResponseError(response, request.url, revision);
    if (info.commit.empty()) return info;
  }
  if (!IsCommitHash(info.commit)) return ProtocolError(origin_, "no valid commit hash");
  if (IsCommitHash(revision) && info.commit != revision) {
    return ProtocolError(origin_, "a file of another commit than " + revision);
  }
  if (!info.exists) return info;
  if (info.etag.empty()) info.etag = UnquoteEtag(response.Header("etag"));
  if (!info.size.has_value()) info.size = ParseByteCount(response.Header("content-length"));
  if (!IsSafeEtag(info.etag)) return ProtocolError(origin_, "no valid ETag");
  return info;
}

// No text from the server goes into these messages, since a server may echo the token.
absl::Status Client::ResponseError(const HttpResponse& response, const std::string& url,
                                   const std::string& revision) const {
  const std::string reason = response.Header("x-error-code");
  const std::string page = absl::StrCat(origin_, "/", model_);
  const std::string answer = absl::StrCat(UrlOrigin(url), " answered HTTP ", response.status);
  const std::string_view set_token = settings_.token.empty()
                                         ? "set HF_TOKEN to a token that may read it"
                                         : "check that HF_TOKEN is valid and may read it";
  if (reason == "RevisionNotFound") {
    return absl::NotFoundError(absl::StrCat("the model has no revision ", revision,
                                            "; choose a branch, tag or commit from ", page));
  }
  if (reason == "GatedRepo") {
    return Invalid("the model is gated; request access at ", page, ", and ", set_token);
  }
  if (reason == "RepoNotFound") {
    return absl::NotFoundError(absl::StrCat(
        origin_, " has no such model; check the name, or if the model is private, ", set_token));
  }
  if (response.status == 408 || response.status == 429 || response.status >= 500) {
    return absl::UnavailableError(answer + "; try again later");
  }
  if (response.status == 401 || response.status == 403) {
    return Invalid(answer, "; if the model is gated or private, ", set_token);
  }
  return Invalid(answer, "; check HF_ENDPOINT and ", page);
}

}  // namespace tandem::hf
