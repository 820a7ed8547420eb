// A cluster's fixture with a real S3-compatible server, SeaweedFS, on loopback. The server has the
// bucket "bucket", and takes the access keys "key" and "key2", with the secrets "secret" and
// "secret2". The AWS_ variables of this process name the server and the first key.
#pragma once

#include <memory>
#include <string>

#include "tests/support/cluster.h"

namespace tandem {

class S3ClusterTest : public ClusterTest {
 protected:
  // Skips the test if SeaweedFS is not installed.
  void SetUp() override;
  void TearDown() override;

  // Further flags for the server. It is called once SeaweedFS is known to be installed.
  virtual Words ServerFlags() { return {}; }
  int s3_port() const { return s3_port_; }

  // Below the range that the system hands out, so that nothing takes it meanwhile.
  static std::string FreePort();

 private:
  std::unique_ptr<Child> server_;
  int s3_port_ = 0;
};

}  // namespace tandem
