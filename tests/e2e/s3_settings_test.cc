// Where the S3 store finds its library, endpoint, region, credentials and authorities.

#include <csignal>
#include <cstdlib>

#include "common/store/s3_store.h"
#include "tests/support/faulty_proxy.h"
#include "tests/support/s3_cluster.h"

namespace tandem {
namespace {

using testing::HasSubstr;
using testing::Not;

// Nothing listens here.
constexpr const char* kDeadEnd = "http://127.0.0.1:1";

absl::Status TryStore() { return OpenS3Store("s3://bucket", {.tries = 1}).value()->Put("k", "v"); }

using S3Settings = S3ClusterTest;

TEST_F(S3Settings, TheEndpointAndTheRegionComeFromTheMostSpecificSetting) {
  std::string head;
  FaultyProxy proxy(s3_port());
  proxy.SetRule([&](const FaultyProxy::Request& request) {
    head = request.head;
    return FaultyProxy::Action();
  });
  const auto expect_request = [&](const std::string& region) {
    const int before = proxy.requests();
    EXPECT_OK(TryStore());
    EXPECT_EQ(proxy.requests(), before + 1);
    EXPECT_THAT(head, HasSubstr("/" + region + "/s3/aws4_request"));
  };
  setenv("AWS_ENDPOINT_URL", proxy.url().c_str(), 1);
  expect_request("us-east-1");

  // A proxy that is a dead end keeps the request on this machine if the profile is overlooked.
  setenv("https_proxy", kDeadEnd, 1);
  unsetenv("AWS_ENDPOINT_URL");
  setenv("AWS_PROFILE", "lab", 1);
  WriteTestFile("aws-config", "[profile lab]\nregion = eu-west-1\nendpoint_url = " + proxy.url());
  expect_request("eu-west-1");
  unsetenv("https_proxy");

  setenv("AWS_ENDPOINT_URL", kDeadEnd, 1);
  EXPECT_TRUE(absl::IsUnavailable(TryStore()));
  setenv("AWS_ENDPOINT_URL_S3", proxy.url().c_str(), 1);
  setenv("AWS_DEFAULT_REGION", "eu-west-2", 1);
  expect_request("eu-west-2");
  setenv("AWS_REGION", "eu-west-3", 1);
  expect_request("eu-west-3");

  unsetenv("AWS_ACCESS_KEY_ID");
  unsetenv("AWS_SECRET_ACCESS_KEY");
  EXPECT_ERROR(TryStore(), "found no AWS credentials");
  WriteTestFile("aws-credentials",
                "[lab]\naws_access_key_id = key2\naws_secret_access_key = secret2\n");
  expect_request("eu-west-3");
  EXPECT_THAT(head, HasSubstr("Credential=key2/"));
}

TEST_F(S3Settings, TheSdkIsLoadedOnlyForAnS3AddressAndItsAbsenceIsNamed) {
  const Program& server = StartCoordinator();
  const auto maps = [&] { return ReadFile(absl::StrCat("/proc/", server.pid(), "/maps")).value(); };
  Submit();
  EXPECT_THAT(maps(), Not(HasSubstr("libaws")));
  Submit("checkpoint { store: 's3://bucket/own' }");
  EXPECT_THAT(maps(), HasSubstr("libaws"));

  ASSERT_OK(MakeDirectories(TestDir() / "bin"));
  std::filesystem::copy_file(BinDir() / "tandem-server", TestDir() / "bin/tandem-server");
  const Path config = WriteTestFile("alone.txtpb", "listen: '127.0.0.1:0' store: 's3://bucket/x'");
  EXPECT_ERROR(RunCommand({TestDir() / "bin/tandem-server", "--config", config}, 60, TestDir()),
               "lib/libtandem_s3.so, which cannot be loaded");
}

// The server also speaks HTTPS, with a certificate that it has signed itself.
class S3OverTls : public S3ClusterTest {
 protected:
  Words ServerFlags() override {
    const Path openssl = Path(std::getenv("TANDEM_WEED")).replace_filename("openssl");
    EXPECT_OK(RunCommand(
        {openssl, "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test", "-addext",
         "subjectAltName=IP:127.0.0.1", "-keyout", "key.pem", "-out", "cert.pem"},
        60, TestDir()));
    return {"-s3.port.https=" + port_, "-s3.cert.file=cert.pem", "-s3.key.file=key.pem"};
  }
  void UseTls() { setenv("AWS_ENDPOINT_URL", ("https://127.0.0.1:" + port_).c_str(), 1); }

  const std::string port_ = FreePort();
};

TEST_F(S3OverTls, AnUnknownAuthorityIsRefusedUntilASettingNamesIt) {
  UseTls();
  const Path certificate = TestDir() / "cert.pem";
  EXPECT_ERROR(TryStore(), "name the service's authority in AWS_CA_BUNDLE");
  for (const char* variable : {"AWS_CA_BUNDLE", "SSL_CERT_FILE"}) {
    setenv(variable, certificate.c_str(), 1);
    EXPECT_OK(TryStore()) << variable;
    unsetenv(variable);
  }
  WriteTestFile("aws-config", "[default]\nca_bundle = " + certificate.string());
  EXPECT_OK(TryStore());
}

TEST_F(S3OverTls, TheBundlesOfDebianAndRedHatAreTrusted) {
  UseTls();
  for (const char* bundle :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"}) {
    // The coordinator gets an /etc of its own, with that file alone.
    const Words own_etc = {"unshare",
                           "--mount",
                           "sh",
                           "-c",
                           R"(mount -t tmpfs none /etc && install -D cert.pem "$0" && exec "$@")",
                           bundle};
    Words probe = own_etc;
    probe.emplace_back("true");
    if (!RunCommand(probe, 30, TestDir()).ok()) GTEST_SKIP() << "it needs root";
    Program& server = StartCoordinator("", own_etc);
    const std::string id = Submit("checkpoint { store: 's3://bucket/own' }");
    EXPECT_EQ(client().Status(id).value().jobs(0).state(), JobStatus::QUEUED) << bundle;
    server.Signal(SIGTERM);
    EXPECT_EQ(server.Wait(), 0);
  }
}

}  // namespace
}  // namespace tandem
