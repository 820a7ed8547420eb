#include "server/coordinator/access/holder_register.h"

#include <future>

#include "common/net/guard.h"
#include "common/store/directory_store.h"
#include "tests/support/expect.h"

namespace tandem {
namespace {

class HolderRegisterTest : public testing::Test {
 protected:
  absl::StatusOr<std::unique_ptr<HolderRegister>> Open(const std::string& authority = "ours") {
    return HolderRegister::Open(store_, authority, [this] { return may_write_; });
  }
  EnrolRequest Invite(const std::string& changes = "", double now = 0) {
    EnrolRequest request;
    request.set_secret(
        holders_
            ->Invite(root_, Parse<InviteRequest>("role: 'worker' seconds: 60 days: 1 " + changes),
                     now)
            .value());
    request.set_name("box");
    return request;
  }
  absl::StatusOr<Caller> Redeem(const EnrolRequest& request, const OpenSsl<EVP_PKEY>& key,
                                double now = 1, const std::set<std::string>& taken = {}) {
    return holders_->Redeem(authority_, request, key.get(), taken, now);
  }

  const Authority authority_ = Authority::Create(TestDir() / "authority").value();
  const Caller root_ = {.name = "root"};
  const OpenSsl<EVP_PKEY> key_ = NewKey();
  const std::shared_ptr<Store> store_ = NewDirectoryStore(TestDir());
  absl::Status may_write_;
  std::unique_ptr<HolderRegister> holders_ = Open().value();
};

TEST_F(HolderRegisterTest, OfManyKeysThatComeTogetherOneGetsTheToken) {
  const EnrolRequest request = Invite();
  std::vector<std::future<bool>> attempts(8);
  for (std::future<bool>& attempt : attempts)
    attempt = std::async(std::launch::async, [&] { return Redeem(request, NewKey()).ok(); });
  EXPECT_EQ(std::ranges::count_if(attempts, &std::future<bool>::get), 1);
}

TEST_F(HolderRegisterTest, ALostAnswerCanBeAskedForAgainButDoesNotUndoARevocation) {
  const EnrolRequest request = Invite();
  EXPECT_EQ(Redeem(request, key_).value().name, "box");
  holders_ = Open().value();
  EXPECT_EQ(Redeem(request, key_).value().name, "box");
  EXPECT_ERROR(Redeem(request, NewKey()), "used already");
  ASSERT_OK(holders_->Revoke(root_, "box"));
  EXPECT_ERROR(Redeem(request, key_), "has been revoked");
}

TEST_F(HolderRegisterTest, AnOldKeyThatComesBackDoesNotBringBackItsOldRights) {
  const Caller admin = Redeem(Invite("role: 'admin' name: 'ann'"), key_).value();
  ASSERT_OK(holders_->Revoke(root_, "ann"));
  const Caller viewer = Redeem(Invite("role: 'viewer' name: 'ann'"), key_).value();
  EXPECT_OK(CheckAgainst(holders_->revocations(), viewer));
  EXPECT_ERROR(CheckAgainst(holders_->revocations(), admin), "has been revoked");
}

TEST_F(HolderRegisterTest, ADaemonsNameIsNobodyElses) {
  ASSERT_OK(holders_->Revoke(root_, "box"));
  Invite("role: 'user' name: 'box-2'");
  EXPECT_EQ(Redeem(Invite(), NewKey(), 1, {"box-3"}).value().name, "box-4");
  for (const auto& [wish, name] : {std::pair{",URI:x\n", "host-URI-x-"}, {"root", "root-2"}}) {
    EnrolRequest request = Invite();
    request.set_name(wish);
    EXPECT_EQ(Redeem(request, NewKey()).value().name, name);
  }
  const EnrolRequest twin = Invite("name: 'twin'");
  ASSERT_OK(Redeem(Invite("name: 'twin'"), NewKey()));
  EXPECT_ERROR(Redeem(twin, NewKey()), "already a worker named twin");
}

TEST_F(HolderRegisterTest, ARevokedAdministratorHasNoTokensAndCanChangeNothing) {
  const EnrolRequest request = Invite("role: 'admin' name: 'friend'");
  ASSERT_OK(holders_->Revoke({.name = "other"}, "root"));
  EXPECT_ERROR(Redeem(request, key_), "withdrawn");
  EXPECT_ERROR(
      holders_->Invite(root_, Parse<InviteRequest>("role: 'worker' seconds: 9 days: 1"), 0),
      "has been revoked");
  EXPECT_ERROR(holders_->Revoke(root_, "other"), "has been revoked");
}

TEST_F(HolderRegisterTest, ATokenExpiresAndIsLaterForgotten) {
  const EnrolRequest request = Invite();
  EXPECT_ERROR(Redeem(request, key_, 61), "has expired");
  Invite("", 8 * kDay);
  EXPECT_ERROR(Redeem(request, key_, 8 * kDay), "no such token");
}

TEST_F(HolderRegisterTest, ANewAuthorityHonoursNoTokenOfItsPredecessor) {
  const EnrolRequest request = Invite();
  holders_ = Open("new").value();
  EXPECT_ERROR(Redeem(request, key_), "no such token");
}

TEST_F(HolderRegisterTest, OnlyALeaderWritesAndADamagedRegisterIsNotTakenForAnEmptyOne) {
  may_write_ = absl::UnavailableError("replaced");
  EXPECT_ERROR(holders_->Revoke(root_, "box"), "replaced");
  EXPECT_FALSE(Open().value()->Knows("box"));
  for (const char* bytes : {"", "\xff\xff"}) {
    ASSERT_OK(store_->Put("access/ours.pb", bytes));
    EXPECT_ERROR(Open(), "is damaged");
  }
  ASSERT_OK(store_->Put("access/ours.pb",
                        Parse<AccessRegister>("format_version: 2").SerializeAsString()));
  EXPECT_ERROR(Open(), "newer release");
}

}  // namespace
}  // namespace tandem
