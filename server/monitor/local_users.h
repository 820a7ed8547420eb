// Which users of this machine may read the page on loopback.
#pragma once

#include <sys/types.h>

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/config/address.h"

namespace tandem {

class LocalUsers {
 public:
  // This process's user, root, and those of these names or numbers.
  static absl::StatusOr<LocalUsers> With(const std::vector<std::string>& others);

  // Whether one of them owns the caller's end of that TCP connection. Both hosts are numeric.
  bool Made(const Address& caller, const Address& server) const;

 private:
  explicit LocalUsers(std::set<uid_t> users) : users_(std::move(users)) {}

  std::set<uid_t> users_;
};

}  // namespace tandem
