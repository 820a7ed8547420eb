// A user's calls to the coordinator.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "common/net/access.h"
#include "proto/access.pb.h"
#include "proto/control.pb.h"

namespace grpc {
class Channel;
}  // namespace grpc

namespace tandem {

// A coordinator that cannot be reached is a FailedPrecondition error, within 5 s for each address.
// Not thread-safe.
class Client {
 public:
  // Of several addresses, separated by commas, each call takes the first that answers. What is not
  // given is found as user_credentials.h says. A certificate that is due is renewed.
  static absl::StatusOr<Client> Connect(const std::string& addresses, const Access& access = {});

  const std::string& addresses() const { return addresses_; }
  const Access& access() const { return access_; }

  absl::StatusOr<std::string> Submit(const Job& job) const;
  // Of all jobs if `job_id` is empty.
  absl::StatusOr<ClusterStatus> Status(const std::string& job_id = "") const;
  // Returns at once. A job that is training goes on until it has stored a checkpoint.
  absl::StatusOr<JobStatus> Cancel(const std::string& job_id) const;
  // Ends it now, with no checkpoint.
  absl::StatusOr<JobStatus> CancelUnsaved(const std::string& job_id) const;
  absl::Status Resume(const std::string& job_id, const Job& job) const;
  absl::StatusOr<JobStatus> Share(const ShareRequest& request) const;
  absl::StatusOr<Token> Invite(const InviteRequest& request) const;
  absl::StatusOr<RevokeResponse> Revoke(const RevokeRequest& request) const;
  absl::StatusOr<JobLog> Logs(const std::string& job_id) const;
  absl::StatusOr<JobTrace> Trace(const std::string& job_id) const;
  absl::StatusOr<ProbeResult> Probe(const MemberStatus& member) const;
  // Whether a server answers and trusts these credentials, whatever their rights.
  absl::Status Ping() const;
  // Downloads the job's latest model into `folder`, as PublishModel lays it out, and returns the
  // path of its weights. It has no deadline, and only their owner may read those.
  absl::StatusOr<Path> Export(const std::string& job_id, const Path& folder,
                              const std::string& base = "") const;

  using Channel = std::shared_ptr<grpc::Channel>;
  // For any other RPC. A `repeatable` call that gets no answer goes on to the next address.
  absl::Status Call(bool repeatable, absl::FunctionRef<absl::Status(const Channel&)> call) const;

 private:
  Client() = default;
  absl::Status Explain(const absl::Status& status) const;

  std::string addresses_;
  Access access_;
  std::vector<Channel> channels_;
  mutable size_t current_ = 0;
};

}  // namespace tandem
