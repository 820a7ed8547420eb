#include "common/membership/member.h"

#include <atomic>
#include <memory>
#include <utility>

#include "common/base/version.h"
#include "common/net/listener.h"
#include "proto/control.grpc.pb.h"
#include "tests/support/expect.h"

namespace tandem {
namespace {

// Never answers a report that says that its member is stopping, unless it is the last one.
class StallingCoordinator final : public Membership::Service {
 public:
  grpc::Status Heartbeat(grpc::ServerContext* context, const MemberReport* report,
                         Orders* orders) override {
    if (report->leaving()) {
      member_left = true;
    } else if (report->stopping()) {
      stalled = true;
      Eventually([&] { return context->IsCancelled(); });
    }
    orders->set_protocol(kProtocol);
    return grpc::Status::OK;
  }

  std::atomic<bool> stalled = false;
  std::atomic<bool> member_left = false;
};

// A member whose heartbeat runs into its deadline takes the coordinator for absent, and sends no
// last report.
TEST(Member, CancelsAnUnansweredHeartbeatAndSaysThatItLeaves) {
  StallingCoordinator coordinator;
  const std::unique_ptr<Listener> listener =
      Listener::Start({"127.0.0.1:0"}, {&coordinator}).value();
  Member::Options options;
  options.coordinator = listener->bound()[0].ToString();
  {
    Member member(std::move(options));
    ASSERT_TRUE(Eventually([&] { return member.contact().outage.empty(); }));
    member.Stop();
    ASSERT_TRUE(Eventually([&] { return coordinator.stalled.load(); }));
  }
  EXPECT_TRUE(Eventually([&] { return coordinator.member_left.load(); }, 10));
}

}  // namespace
}  // namespace tandem
