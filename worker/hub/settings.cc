#include "worker/hub/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <initializer_list>
#include <string_view>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "common/base/status.h"

namespace tandem::hf {
namespace {

// The value of the first of the variables that is set and not empty.
std::string Variable(std::initializer_list<const char*> names, std::string fallback = "") {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return fallback;
}

bool IsTrue(const std::string& value) {
  const std::string upper = absl::AsciiStrToUpper(value);
  return upper == "1" || upper == "ON" || upper == "YES" || upper == "TRUE";
}

double TimeoutVariable(const char* name, double fallback) {
  constexpr double kDay = 86400;
  double seconds = 0;
  return absl::SimpleAtod(Variable({name}), &seconds) && seconds > 0 ? std::min(seconds, kDay)
                                                                     : fallback;
}

std::string HomeFolder() {
  if (std::string home = Variable({"HOME"}); !home.empty()) return home;
  passwd entry = {};
  passwd* found = nullptr;
  std::array<char, 4096> buffer = {};
  getpwuid_r(getuid(), &entry, buffer.data(), buffer.size(), &found);
  return found == nullptr ? "~" : found->pw_dir;
}

// Replaces a leading ~, and each $NAME or ${NAME} that is set.
Path ExpandPath(std::string path) {
  if (path == "~" || path.starts_with("~/")) path.replace(0, 1, HomeFolder());
  for (size_t at = path.find('$'); at != std::string::npos; at = path.find('$', at)) {
    const bool braces = path[at + 1] == '{';
    const size_t start = at + (braces ? 2 : 1);
    size_t end = start;
    while (absl::ascii_isalnum(path[end]) || path[end] == '_') ++end;
    const char* value = std::getenv(path.substr(start, end - start).c_str());
    if (value == nullptr || (braces && path[end] != '}')) {
      at = end;
      continue;
    }
    path.replace(at, end - at + (braces ? 1 : 0), value);
    at += std::string_view(value).size();
  }
  return path;
}

absl::StatusOr<std::string> ReadToken(const Path& hub_home) {
  if (IsTrue(Variable({"HF_HUB_DISABLE_IMPLICIT_TOKEN"}))) return "";
  std::string source = "HF_TOKEN";
  std::string token = Variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  absl::StripAsciiWhitespace(&token);
  if (token.empty()) {
    source = ExpandPath(Variable({"HF_TOKEN_PATH"}, hub_home / "token"));
    // In a shared HF_HOME the file may be another user's, and public models need no token.
    token = ReadFile(source, 64 << 10).value_or("");
    absl::StripAsciiWhitespace(&token);
  }
  if (std::ranges::all_of(token, absl::ascii_isgraph)) return token;
  return Invalid("the token in ", source, " has spaces or control characters; copy it again");
}

}  // namespace

absl::StatusOr<Settings> Settings::FromEnvironment() {
  Settings settings;
  settings.endpoint = Variable({"HF_ENDPOINT"}, "https://huggingface.co");
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  if (!absl::StartsWithIgnoreCase(settings.endpoint, "https://") &&
      !absl::StartsWithIgnoreCase(settings.endpoint, "http://")) {
    return Invalid("HF_ENDPOINT must start with https:// or http://");
  }
  const Path hub_home =
      ExpandPath(Variable({"HF_HOME"}, Variable({"XDG_CACHE_HOME"}, "~/.cache") + "/huggingface"));
  std::error_code error;
  settings.cache = std::filesystem::absolute(
      ExpandPath(Variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hub_home / "hub")), error);
  if (error) return Invalid("cannot locate the hub's cache; set HF_HOME to an absolute path");
  ASSIGN_OR_RETURN(settings.token, ReadToken(hub_home));
  settings.offline = IsTrue(Variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}));
  settings.metadata_timeout = TimeoutVariable("HF_HUB_ETAG_TIMEOUT", settings.metadata_timeout);
  settings.stall_timeout = TimeoutVariable("HF_HUB_DOWNLOAD_TIMEOUT", settings.stall_timeout);
  return settings;
}

}  // namespace tandem::hf
