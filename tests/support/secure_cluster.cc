#include "tests/support/secure_cluster.h"

#include "common/net/rpc.h"
#include "grpcpp/generic/generic_stub.h"
#include "tests/support/toy_data.h"

namespace tandem {

grpc::Status CallWithBytes(const std::shared_ptr<grpc::Channel>& channel, const std::string& path,
                           const std::string& request, std::string* reply) {
  grpc::ClientContext context;
  SetTimeout(context, 60);
  grpc::CompletionQueue queue;
  const auto call = grpc::GenericStub(channel).PrepareCall(&context, path, &queue);
  const auto await = [&] {
    void* tag = nullptr;
    bool ok = false;
    return queue.Next(&tag, &ok) && ok;
  };
  call->StartCall(nullptr);
  await();
  const grpc::Slice bytes(request);
  call->WriteLast(grpc::ByteBuffer(&bytes, 1), {}, nullptr);
  await();
  grpc::ByteBuffer answer;
  call->Read(&answer, nullptr);
  if (await()) context.TryCancel();
  if (grpc::Slice whole; reply != nullptr && answer.DumpToSingleSlice(&whole).ok())
    reply->assign(whole.begin(), whole.end());
  grpc::Status status;
  call->Finish(&status, nullptr);
  await();
  return status;
}

void SecureClusterTest::SetUp() {
  ASSERT_EQ(Tandem({"init", "--hosts", "127.0.0.1"}).status, 0);
  for (const std::string& role : Authority::Roles()) Issue(role, role);
  credentials_ = TestDir() / "admin";
}

void SecureClusterTest::Issue(const std::string& role, const std::string& folder, double days,
                              const std::string& cluster) {
  ASSERT_OK(Authority::Open(TestDir() / cluster / "authority")
                ->Issue({role, folder, {}, days, /*renews=*/days > 0}, TestDir() / folder));
}

Path SecureClusterTest::RegisterFile() {
  const OpenSsl<X509> authority = ReadCertificate(TestDir() / "admin" / kAuthorityFile).value();
  return TestDir() / "state/access" / (Caller::Of(authority.get()).key.substr(0, 16) + ".pb");
}

Caller SecureClusterTest::HolderOf(const Path& folder) {
  return Caller::Of(ReadCertificate(TestDir() / folder / kCertificateFile).value().get());
}

Client SecureClusterTest::ClientAs(const std::string& folder) const {
  return Client::Connect(address_, As(folder)).value();
}

Finished SecureClusterTest::CtlAs(const std::string& folder, Words words) const {
  words.insert(words.end(), {"--credentials", folder});
  return Ctl(words);
}

Program& SecureClusterTest::StartSecureWorker(const std::string& name, const std::string& config) {
  return Start("tandem-worker",
               absl::StrCat("name: '", name, "' coordinator: '", address_,
                            "' device: CPU threads: 1 data_root: 'data' ", config));
}

std::string SecureClusterTest::SubmitAs(const std::string& folder,
                                        const std::string& changes) const {
  EXPECT_OK(MakeDirectories(TestDir() / "data"));
  return ClientAs(folder)
      .Submit(Parse<Job>(ToyJobText(TestDir() / "data") + "stop { steps: 1000000000 } " + changes))
      .value();
}

}  // namespace tandem
