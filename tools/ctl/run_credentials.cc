#include "tools/ctl/run_credentials.h"

#include <system_error>

#include "common/base/cache.h"
#include "common/base/status.h"
#include "common/net/authority.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

// Longer than any run.
constexpr double kDays = 3650;

}  // namespace

absl::StatusOr<std::unique_ptr<RunCredentials>> RunCredentials::Create(const Path& folder) {
  std::error_code ignored;
  fs::remove_all(folder, ignored);
  RETURN_IF_ERROR(MakePrivateDirectory(folder));
  std::unique_ptr<RunCredentials> credentials(new RunCredentials(fs::absolute(folder)));
  ASSIGN_OR_RETURN(const Authority authority, Authority::Create(folder / "authority"));
  for (const std::string name : {"server", "worker", "guest"}) {
    // The user's commands and programs may act on every job, whichever run it is from.
    const std::string role = name == "guest" ? "admin" : name;
    RETURN_IF_ERROR(authority.Issue({role, name, {}, kDays}, credentials->ForRole(name)));
  }
  fs::remove_all(folder / "authority", ignored);
  return credentials;
}

RunCredentials::~RunCredentials() {
  std::error_code ignored;
  fs::remove(link_, ignored);
  fs::remove_all(folder_, ignored);
}

// With no cache to write to, commands still take --credentials.
void RunCredentials::Publish(const std::string& coordinator) {
  link_ = RunCredentialsLink(coordinator);
  std::error_code ignored;
  fs::create_directories(link_.parent_path(), ignored);
  fs::remove(link_, ignored);
  fs::create_directory_symlink(ForRole("guest"), link_, ignored);
}

}  // namespace tandem
