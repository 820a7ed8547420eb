// A user's calls to the coordinator.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "proto/job.pb.h"
#include "proto/status.pb.h"

namespace grpc {
class Channel;
}  // namespace grpc

namespace tandem {

// A coordinator that cannot be reached is a FailedPrecondition error, within 5 s.
class Client {
 public:
  static absl::StatusOr<Client> Connect(const std::string& address, bool use_proxy = false);

  absl::StatusOr<std::string> Submit(const Job& job) const;
  // Of all jobs if `job_id` is empty.
  absl::StatusOr<ClusterStatus> Status(const std::string& job_id = "") const;
  absl::StatusOr<JobStatus> Cancel(const std::string& job_id) const;
  // Downloads the job's latest model into `folder`, and returns the file's path. It has no
  // deadline.
  absl::StatusOr<Path> Export(const std::string& job_id, const Path& folder) const;

 private:
  Client(std::string address, std::shared_ptr<grpc::Channel> channel);

  absl::Status Explain(const absl::Status& status) const;

  std::string address_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace tandem
