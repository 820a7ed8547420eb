#include "tests/support/s3_cluster.h"

#include <netinet/in.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "common/base/random.h"
#include "common/store/s3_store.h"

namespace tandem {
namespace {

// Nothing of an earlier test's settings, or of the developer's, may lead a request elsewhere.
void PointAwsAt(const std::string& endpoint) {
  for (const char* name : {"AWS_ENDPOINT_URL_S3", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
                           "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE", "AWS_DEFAULT_PROFILE",
                           "AWS_SESSION_TOKEN", "AWS_CA_BUNDLE"})
    unsetenv(name);
  setenv("AWS_EC2_METADATA_DISABLED", "true", 1);
  setenv("AWS_ENDPOINT_URL", endpoint.c_str(), 1);
  setenv("AWS_CONFIG_FILE", (TestDir() / "aws-config").c_str(), 1);
  setenv("AWS_SHARED_CREDENTIALS_FILE", (TestDir() / "aws-credentials").c_str(), 1);
  setenv("AWS_ACCESS_KEY_ID", "key", 1);
  setenv("AWS_SECRET_ACCESS_KEY", "secret", 1);
}

}  // namespace

std::string S3ClusterTest::FreePort() {
  static uint16_t next = 10000 + RandomId() % 20000;
  while (true) {
    const int probe = socket(AF_INET, SOCK_STREAM, 0);
    sockaddr_in address{AF_INET, htons(++next), {htonl(INADDR_LOOPBACK)}};
    const bool free = bind(probe, reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0;
    close(probe);
    if (free) return absl::StrCat(next);
  }
}

void S3ClusterTest::SetUp() {
  const char* weed = std::getenv("TANDEM_WEED");
  if (weed == nullptr) GTEST_SKIP() << "tools/test installs SeaweedFS and names it in TANDEM_WEED";
  WriteTestFile("s3.json", R"({"identities": [{"name": "test", "actions": ["Admin"],
      "credentials": [{"accessKey": "key", "secretKey": "secret"},
                      {"accessKey": "key2", "secretKey": "secret2"}]}]})");
  Words command = {weed,
                   "server",
                   "-dir=.",
                   "-ip=127.0.0.1",
                   "-s3",
                   "-s3.config=s3.json",
                   "-s3.port.iceberg=0",
                   "-master.telemetry=false",
                   "-master.peers=none",
                   "-master.volumeSizeLimitMB=64",
                   "-volume.max=32",
                   "-volume.minFreeSpace=0.01",
                   "-filer.localSocket=filer.sock",
                   "-s3.localSocket=s3.sock"};
  std::string port;
  for (const char* part : {"master", "volume", "filer", "s3"}) {
    command.push_back(absl::StrCat("-", part, ".port.grpc=", FreePort()));
    command.push_back(absl::StrCat("-", part, ".port=", port = FreePort()));
  }
  for (const std::string& flag : ServerFlags()) command.push_back(flag);
  s3_port_ = std::stoi(port);
  PointAwsAt("http://127.0.0.1:" + port);
  // The server takes an identity from these variables too, so it starts after they are set.
  server_ = Child::Start(command, TestDir() / "weed.log", TestDir()).value();
  // SeaweedFS makes a bucket when an administrator first writes to it.
  const std::unique_ptr<Store> store = OpenS3Store("s3://bucket", {.tries = 1}).value();
  ASSERT_TRUE(Eventually([&] { return store->Put("ready", "yes").ok(); }))
      << store->Put("ready", "yes") << LastLine(TestDir() / "weed.log");
  // Once the server has made the bucket's first volume, it holds writes up for 15 s. It then makes
  // the others.
  ASSERT_TRUE(Eventually([] { return Exists(TestDir() / "bucket_2.dat"); }));
  ASSERT_OK(OpenS3Store("s3://bucket").value()->Put("ready", "yes"));
}

void S3ClusterTest::TearDown() {
  if (server_ != nullptr) server_->Signal(SIGKILL);
}

}  // namespace tandem
