// A fixture for clusters with TLS. `tandem init` has written cluster/, and each role has
// credentials in a folder of its name.
#pragma once

#include <memory>
#include <string>

#include "common/net/authority.h"
#include "common/net/caller.h"
#include "grpcpp/channel.h"
#include "grpcpp/support/status.h"
#include "tests/support/cluster.h"

namespace tandem {

// Calls any method, of any kind, with one message. A call that has sent a reply has succeeded, or
// is cancelled.
grpc::Status CallWithBytes(const std::shared_ptr<grpc::Channel>& channel, const std::string& path,
                           const std::string& request = "", std::string* reply = nullptr);

class SecureClusterTest : public ClusterTest {
 protected:
  // The credentials of a coordinator that can issue certificates.
  static constexpr char kIssuingServer[] = "credentials: 'cluster/hosts/127.0.0.1/server' ";

  void SetUp() override;

  // The holder is named as the folder is.
  static void Issue(const std::string& role, const std::string& folder, double days = 1,
                    const std::string& cluster = "cluster");
  // The file of the cluster's AccessRegister.
  static Path RegisterFile();
  static Caller HolderOf(const Path& folder);
  static Access As(const std::string& folder) { return {false, TestDir() / folder}; }
  Client ClientAs(const std::string& folder) const;
  Finished CtlAs(const std::string& folder, Words words) const;
  Program& StartSecureWorker(const std::string& name,
                             const std::string& config = "credentials: 'worker'");
  // The toy job, with its data in data/. It never ends unless `changes` say so.
  std::string SubmitAs(const std::string& folder, const std::string& changes = "") const;
};

}  // namespace tandem
