#include "server/coordinator/access/holder_register.h"

#include <future>

#include "common/store/directory_store.h"
#include "tests/support/expect.h"

namespace tandem {
namespace {

class HolderRegisterTest : public testing::Test {
 protected:
  absl::StatusOr<std::unique_ptr<HolderRegister>> Open() {
    return HolderRegister::Open(store_, [this] { return may_write_; });
  }
  EnrolRequest Invite(const std::string& changes = "", double now = 0) {
    EnrolRequest request;
    request.set_secret(
        holders_
            ->Invite(Parse<InviteRequest>("role: 'worker' seconds: 60 days: 1 " + changes), "root",
                     now)
            .value());
    request.set_name("box");
    return request;
  }

  const std::shared_ptr<Store> store_ = NewDirectoryStore(TestDir());
  absl::Status may_write_;
  std::unique_ptr<HolderRegister> holders_ = Open().value();
};

TEST_F(HolderRegisterTest, OfManyKeysThatComeTogetherOneGetsTheToken) {
  const EnrolRequest request = Invite();
  std::vector<std::future<bool>> attempts;
  for (int i = 0; i < 8; ++i) {
    attempts.push_back(std::async(std::launch::async, [&, i] {
      return holders_->Redeem(request, absl::StrCat("key", i), {}, 1).ok();
    }));
  }
  EXPECT_EQ(std::ranges::count_if(attempts, &std::future<bool>::get), 1);
}

TEST_F(HolderRegisterTest, ALostAnswerCanBeAskedForAgainButDoesNotUndoARevocation) {
  const EnrolRequest request = Invite();
  EXPECT_EQ(holders_->Redeem(request, "k", {}, 1).value().name, "box");
  holders_ = Open().value();
  EXPECT_EQ(holders_->Redeem(request, "k", {}, 2).value().name, "box");
  EXPECT_ERROR(holders_->Redeem(request, "other", {}, 2), "used already");
  ASSERT_OK(holders_->Revoke("box"));
  holders_->Redeem(request, "k", {}, 3).IgnoreError();
  EXPECT_THAT(holders_->revocations().names().at("box").later_keys(), testing::IsEmpty());
}

TEST_F(HolderRegisterTest, ANameOfTheHoldersChoiceIsNobodyElses) {
  ASSERT_OK(holders_->Revoke("box"));
  Invite("role: 'user' name: 'box-2'");
  EXPECT_EQ(holders_->Redeem(Invite(), "k", {"box-3"}, 1).value().name, "box-4");
  EnrolRequest odd = Invite();
  odd.set_name(",URI:x\n");
  EXPECT_EQ(holders_->Redeem(odd, "l", {}, 1).value().name, "host-URI-x-");
}

TEST_F(HolderRegisterTest, ARevokedAdministratorsTokensAreWithdrawn) {
  const EnrolRequest request = Invite("role: 'admin' name: 'friend'");
  ASSERT_OK(holders_->Revoke("root"));
  EXPECT_ERROR(holders_->Redeem(request, "k", {}, 1), "withdrawn");
}

TEST_F(HolderRegisterTest, ATokenExpiresAndIsLaterForgotten) {
  const EnrolRequest request = Invite();
  EXPECT_ERROR(holders_->Redeem(request, "k", {}, 61), "has expired");
  Invite("", 8 * kDay);
  EXPECT_ERROR(holders_->Redeem(request, "k", {}, 8 * kDay), "no such token");
}

TEST_F(HolderRegisterTest, OnlyALeaderWritesAndADamagedRegisterIsNotTakenForAnEmptyOne) {
  may_write_ = absl::UnavailableError("replaced");
  EXPECT_ERROR(holders_->Revoke("box"), "replaced");
  EXPECT_FALSE(Open().value()->Knows("box"));
  for (const char* bytes : {"", "\xff\xff"}) {
    ASSERT_OK(store_->Put("access/register.pb", bytes));
    EXPECT_ERROR(Open(), "is damaged");
  }
  ASSERT_OK(store_->Put("access/register.pb",
                        Parse<AccessRegister>("format_version: 2").SerializeAsString()));
  EXPECT_ERROR(Open(), "newer release");
}

}  // namespace
}  // namespace tandem
