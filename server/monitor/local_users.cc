#include "server/monitor/local_users.h"

#include <arpa/inet.h>
#include <pwd.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <fstream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"

namespace tandem {
namespace {

// The address as /proc/net/tcp or /proc/net/tcp6 prints it; empty if that file cannot hold it. An
// IPv6 socket shows an IPv4 address in its mapped form.
std::string AsListed(const Address& address, bool six) {
  const std::string bare = address.BareHost();
  const std::string host = !six ? std::string(absl::StripPrefix(bare, "::ffff:"))
                           : bare.find(':') == std::string::npos ? "::ffff:" + bare
                                                                 : bare;
  std::array<uint32_t, 4> words{};
  if (inet_pton(six ? AF_INET6 : AF_INET, host.c_str(), words.data()) != 1) return "";
  std::string text;
  for (int i = 0; i < (six ? 4 : 1); ++i) absl::StrAppendFormat(&text, "%08X", words[i]);
  return absl::StrFormat("%s:%04X", text, address.port);
}

}  // namespace

absl::StatusOr<LocalUsers> LocalUsers::With(const std::vector<std::string>& others) {
  std::set<uid_t> users = {0, geteuid()};
  for (const std::string& name : others) {
    uid_t number = 0;
    if (!absl::SimpleAtoi(name, &number)) {
      const passwd* user = getpwnam(name.c_str());
      if (user == nullptr)
        return Invalid("page_users names ", name, ", who is no user of this machine");
      number = user->pw_uid;
    }
    users.insert(number);
  }
  return LocalUsers(std::move(users));
}

bool LocalUsers::Made(const Address& caller, const Address& server) const {
  constexpr size_t kLocal = 1;
  constexpr size_t kRemote = 2;
  constexpr size_t kUser = 7;
  constexpr size_t kInode = 9;
  for (const bool six : {false, true}) {
    const std::string local = AsListed(caller, six);
    const std::string remote = AsListed(server, six);
    std::ifstream table(six ? "/proc/net/tcp6" : "/proc/net/tcp");
    for (std::string line; std::getline(table, line);) {
      const std::vector<std::string_view> cells = absl::StrSplit(line, ' ', absl::SkipEmpty());
      // A socket that has been closed has no inode, and is listed as root's.
      if (cells.size() <= kInode || cells[kLocal] != local || cells[kRemote] != remote ||
          cells[kInode] == "0")
        continue;
      uid_t user = 0;
      return absl::SimpleAtoi(cells[kUser], &user) && users_.contains(user);
    }
  }
  return false;
}

}  // namespace tandem
