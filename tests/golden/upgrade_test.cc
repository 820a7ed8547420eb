// A cluster from before certificates had names and jobs had owners, through CHANGELOG.md's steps.

#include <openssl/x509v3.h>

#include "tests/support/secure_cluster.h"

namespace tandem {
namespace {

using testing::HasSubstr;

class Upgrade : public SecureClusterTest {
 protected:
  // Gives the folder's certificate the names of a golden one. No golden file holds a key, so it is
  // signed anew.
  static void MakeOld(const Path& folder, const std::string& role) {
    const Path file = TestDir() / folder / kCertificateFile;
    const OpenSsl<X509> certificate = ReadCertificate(file).value();
    const OpenSsl<X509> old =
        ReadCertificate("tests/golden/certificates_v1/" + role + ".pem").value();
    const auto names_in = [](X509* x) { return X509_get_ext_by_NID(x, NID_subject_alt_name, -1); };
    X509_EXTENSION_free(X509_delete_ext(certificate.get(), names_in(certificate.get())));
    X509_add_ext(certificate.get(), X509_get_ext(old.get(), names_in(old.get())), -1);
    const OpenSsl<EVP_PKEY> key =
        ReadKey(TestDir() / "cluster/authority" / kAuthorityKeyFile).value();
    ASSERT_GT(X509_sign(certificate.get(), key.get(), EVP_sha256()), 0);
    ASSERT_OK(WriteFile(file, CertificatePem(certificate.get())));
  }

  static void CopyGolden(const std::string& name, const Path& to) {
    ASSERT_OK(MakeDirectories((TestDir() / to).parent_path()));
    std::filesystem::copy("tests/golden/" + name, TestDir() / to,
                          std::filesystem::copy_options::recursive);
  }
};

TEST_F(Upgrade, OldCredentialsWorkAndTwoStepsBringBackOldJobsAndBringInvitations) {
  for (const char* role : {"admin", "guest", "worker", "server"}) MakeOld(role, role);
  CopyGolden("state_checkpoint_v1", "state");
  CopyGolden("checkpoint_v1_rows.csv", "data/rows.csv");
  const std::string old_job = "1-97ea";
  StartCoordinator("credentials: 'server'");
  Program& worker = StartSecureWorker("a");
  StartSecureWorker("b");
  EXPECT_EQ(AwaitEnd(SubmitAs("admin", "stop { steps: 20 }")).state(), JobStatus::SUCCEEDED);
  EXPECT_THAT(CtlAs("admin", {"resume", old_job}).err, HasSubstr("has no owner; an administrator"));

  ASSERT_EQ(Tandem({"issue", "admin", "--role", "admin", "--name", "admin", "--renews"}).status, 0);
  const std::string guest = HolderOf("guest").name;
  ASSERT_EQ(CtlAs("admin", {"share", old_job, guest}).status, 0);
  ASSERT_EQ(
      CtlAs("guest", {"resume", old_job, "--wait", "--set", "checkpoint.at_end=false"}).status, 0);
  EXPECT_EQ(AwaitEnd(old_job).model_hash(), "3f8c885297b84dc8");

  EXPECT_THAT(CtlAs("admin", {"invite"}).err, HasSubstr("put the authority's ca-key.pem among"));
  std::filesystem::copy(TestDir() / "cluster/authority/ca-key.pem", TestDir() / "server");
  EXPECT_EQ(Tandem({"join", CtlAs("admin", {"invite"}).out, "--dir", "new", "--no-start"}).status,
            0);
  // The old workers share a key, and so go together.
  const std::string shared = HolderOf("worker").name;
  EXPECT_THAT(CtlAs("admin", {"revoke", "b"}).err, HasSubstr("all who have it, revoke " + shared));
  EXPECT_THAT(CtlAs("admin", {"revoke", shared}).out, HasSubstr("Put out: worker a"));
  EXPECT_EQ(worker.Wait(), 2);
}

// In it, `box` has enrolled, and `lost` was revoked and has come back with another key.
TEST_F(Upgrade, ARegisterOfFormat1OpensWhole) {
  CopyGolden("access_register_v1.pb", RegisterFile());
  Issue("viewer", "lost");
  StartCoordinator(kIssuingServer);
  EXPECT_THAT(CtlAs("lost", {"status"}).err, HasSubstr("the certificate of lost has been revoked"));
  EXPECT_THAT(CtlAs("admin", {"invite", "--name", "box"}).err,
              HasSubstr("already a worker named box"));
}

}  // namespace
}  // namespace tandem
