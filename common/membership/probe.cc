#include "common/membership/probe.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/net/rpc.h"
#include "common/net/tls.h"
#include "proto/data.grpc.pb.h"

namespace tandem {
namespace {

constexpr double kEnoughSeconds = 0.2;

struct Target {
  std::unique_ptr<Shard::Stub> stub;
  // As in EchoRequest.
  std::string shard;
};

// Returns the time that it took.
absl::StatusOr<double> Echo(const Target& peer, size_t out, size_t in) {
  grpc::ClientContext context;
  SetTimeout(context, 3);
  EchoRequest request;
  request.mutable_ballast()->resize(out);
  request.set_reply_bytes(static_cast<int>(in));
  request.set_shard(peer.shard);
  EchoResponse response;
  const double start = Now();
  RETURN_IF_ERROR(FromRpc(peer.stub->Echo(&context, request, &response)));
  return Now() - start;
}

// Messages grow until one takes long enough to be timed, which also takes TCP out of its slow
// start.
absl::StatusOr<double> Rate(const Target& peer, bool out, double round_trip) {
  for (size_t bytes = 16 << 10;; bytes *= 2) {
    ASSIGN_OR_RETURN(const double seconds, Echo(peer, out ? bytes : 0, out ? 0 : bytes));
    if (seconds - round_trip >= kEnoughSeconds || bytes >= kLargestPiece)
      return static_cast<double>(bytes) / std::max(seconds - round_trip, 1e-6);
  }
}

absl::Status Measure(const Target& peer, LinkReport& link) {
  double round_trip = 1e9;
  for (int i = 0; i < 4; ++i) {
    ASSIGN_OR_RETURN(const double seconds, Echo(peer, 0, 0));
    round_trip = std::min(round_trip, seconds);
  }
  link.set_round_trip_seconds(round_trip);
  ASSIGN_OR_RETURN(const double out, Rate(peer, /*out=*/true, round_trip));
  ASSIGN_OR_RETURN(const double in, Rate(peer, /*out=*/false, round_trip));
  link.set_bytes_per_second_out(out);
  link.set_bytes_per_second_in(in);
  return absl::OkStatus();
}

}  // namespace

LinkReport ProbeLink(const MemberStatus& peer, const Access& access) {
  LinkReport link;
  link.set_peer(absl::AsciiStrToLower(MemberStatus::Role_Name(peer.role())) + " " + peer.name());
  for (const std::string& address : peer.addresses()) {
    const absl::Status status =
        Measure({Shard::NewStub(Dial(address, access, peer.role() == MemberStatus::WORKER)),
                 peer.role() == MemberStatus::SHARD ? peer.name() : ""},
                link);
    if (status.ok()) {
      link.set_address(address);
      link.clear_error();
      break;
    }
    absl::StrAppend(link.mutable_error(), link.error().empty() ? "" : "; ", address, ": ",
                    ExplainOutage(status.message(), access));
  }
  return link;
}

}  // namespace tandem
