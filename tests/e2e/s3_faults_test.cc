// The S3 store and the coordinator behind a proxy that refuses, drops and cuts requests.

#include <atomic>
#include <climits>
#include <cstdlib>
#include <iostream>
#include <random>
#include <set>

#include "absl/strings/str_split.h"
#include "common/store/s3_store.h"
#include "tests/support/faulty_proxy.h"
#include "tests/support/s3_cluster.h"
#include "tests/support/toy_data.h"

namespace tandem {
namespace {

using testing::HasSubstr;
using testing::Not;
using Action = FaultyProxy::Action;
using Request = FaultyProxy::Request;

Action Refuse(int status, const std::string& error) { return {Action::kRefuse, status, error}; }

// Spoils the first `count` requests that have `text` in their head.
FaultyProxy::Rule First(int count, const std::string& text, const Action& action) {
  return [=](const Request& request) mutable {
    return request.Has(text) && count-- > 0 ? action : Action();
  };
}

FaultyProxy::Rule SpoilAFifth() {
  return [random = std::mt19937(1)](const Request& /*request*/) mutable {
    constexpr Action::Kind kFaults[] = {Action::kRefuse, Action::kRefuse, Action::kDropRequest,
                                        Action::kDropAnswer, Action::kCutAnswerInHalf};
    return Action{random() % 5 == 0 ? kFaults[random() % std::size(kFaults)] : Action::kForward};
  };
}

// Every 4 KiB has its own number, so a repeated or missing range shows.
std::string NumberedBytes(size_t size) {
  std::string bytes;
  while (bytes.size() < size) absl::StrAppend(&bytes, bytes.size(), std::string(4096, '.'));
  bytes.resize(size);
  return bytes;
}

class S3Faults : public S3ClusterTest {
 protected:
  void SetUp() override {
    S3ClusterTest::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    direct_ = OpenS3Store("s3://bucket").value();
    ASSERT_OK(direct_->Stat("ready"));
    proxy_ = std::make_unique<FaultyProxy>(s3_port());
    setenv("AWS_ENDPOINT_URL", proxy_->url().c_str(), 1);
    store_ = OpenS3Store("s3://bucket").value();
  }
  void TearDown() override {
    // The proxy waits for the server's answers, so the server goes first.
    S3ClusterTest::TearDown();
    proxy_.reset();
  }

  void StartCluster(const std::string& config = "store: 's3://bucket/cluster'") {
    StartCoordinator(config);
    StartWorker("a");
    ASSERT_TRUE(AwaitMembers(2));
  }
  // Returns once the job has stored that many further checkpoints.
  void AwaitCheckpoints(const std::string& id, int count) {
    int64_t round = Await(id, [](const JobStatus&) { return true; }).checkpoint_round();
    for (int i = 0; i < count && !HasFailure(); ++i) {
      round = Await(id, [&](const JobStatus& job) {
                return job.checkpoint_round() > round;
              }).checkpoint_round();
    }
  }

  std::unique_ptr<FaultyProxy> proxy_;
  // Past the proxy, and through it.
  std::unique_ptr<Store> direct_;
  std::unique_ptr<Store> store_;
};

TEST_F(S3Faults, PassingErrorsAreRetriedAFewTimesAndRefusalsAreNot) {
  for (const Action& fault : {Refuse(503, "SlowDown"), Refuse(500, "InternalError"),
                              Refuse(400, "RequestTimeout"), Action{Action::kDropRequest}}) {
    proxy_->SetRule(First(3, "PUT ", fault));
    const std::string bytes = absl::StrCat(fault.kind, fault.error);
    EXPECT_OK(store_->Put("k", bytes));
    EXPECT_EQ(direct_->Get("k").value(), bytes);
  }
  proxy_->SetRule(First(1, "GET ", {Action::kHang}));
  EXPECT_OK(OpenS3Store("s3://bucket", {.silence_seconds = 1}).value()->Get("k"));

  int before = proxy_->requests();
  proxy_->SetRule(First(100, "PUT ", Refuse(400, "RequestTimeout")));
  EXPECT_EQ(OpenS3Store("s3://bucket", {.tries = 4}).value()->Put("k", ""),
            absl::UnavailableError("cannot write s3://bucket/k: RequestTimeout, HTTP status 400"));
  EXPECT_EQ(proxy_->requests() - before, 4);
  before = proxy_->requests();
  proxy_->SetRule(First(100, "GET ", Refuse(403, "AccessDenied")));
  EXPECT_EQ(
      store_->Get("k").status(),
      absl::PermissionDeniedError("cannot read s3://bucket/k: AccessDenied, HTTP status 403"));
  EXPECT_EQ(proxy_->requests() - before, 1);

  // A coordinator that loses its lease during a write does not send that write again.
  before = proxy_->requests();
  proxy_->SetRule(First(1, "PUT ", Refuse(503, "SlowDown")));
  const auto leads = [&] {
    return proxy_->requests() == before ? absl::OkStatus() : absl::AbortedError("replaced");
  };
  EXPECT_ERROR(OpenS3Store("s3://bucket", {.may_send = leads}).value()->Put("stale", ""),
               "replaced");
  EXPECT_TRUE(absl::IsNotFound(direct_->Stat("stale").status()));
}

TEST_F(S3Faults, ACreateWhoseAnswerIsLostKnowsWhetherItWon) {
  proxy_->SetRule(First(1, "PUT ", {Action::kDropAnswer}));
  EXPECT_OK(store_->Create("k", "same"));
  proxy_->SetRule(First(1, "PUT ", {Action::kDropAnswer}));
  EXPECT_TRUE(absl::IsAlreadyExists(store_->Create("k", "same")));
  EXPECT_EQ(proxy_->spoiled(), 2);
}

TEST_F(S3Faults, ABrokenDownloadGoesOnWhereItBrokeUnlessTheObjectHasChanged) {
  const std::string bytes = NumberedBytes(8 << 20);
  ASSERT_OK(direct_->Put("k", bytes));
  // There are more breaks than tries.
  proxy_->SetRule(First(6, "GET ", {Action::kCutAnswerInHalf}));
  EXPECT_TRUE(OpenS3Store("s3://bucket", {.tries = 2}).value()->Get("k").value() == bytes);
  EXPECT_EQ(proxy_->spoiled(), 6);

  for (const std::string& other : {std::string(bytes.size(), 'x'), std::string("short")}) {
    ASSERT_OK(direct_->Put("k", bytes));
    proxy_->SetRule([&](const Request& request) {
      if (!request.Has("bytes=")) return Action{Action::kCutAnswerInHalf};
      EXPECT_OK(direct_->Put("k", other));
      return Action();
    });
    std::string taken;
    EXPECT_ERROR(store_->Read("k",
                              [&](std::string_view piece) {
                                taken += piece;
                                return absl::OkStatus();
                              }),
                 "was replaced during its download");
    EXPECT_TRUE(bytes.starts_with(taken));
  }
}

TEST_F(S3Faults, AnUploadInPartsSurvivesLostAnswersAndIsAbortedAtARefusal) {
  const std::string bytes = NumberedBytes((40 << 20) + 1);
  const Path file = WriteTestFile("large", bytes);
  // Each request lands, loses its answer, and is sent again. AWS then knows no such upload.
  proxy_->SetRule([seen = std::set<std::string>()](const Request& request) mutable {
    if (seen.insert(request.head.substr(0, request.head.find('\r'))).second)
      return Action{Action::kDropAnswer};
    return request.Has("POST /bucket/k?uploadId") ? Refuse(404, "NoSuchUpload") : Action();
  });
  ASSERT_OK(store_->PutFile("k", file));
  EXPECT_TRUE(direct_->Get("k").value() == bytes);

  std::atomic<int> aborts = 0;
  proxy_->SetRule([&](const Request& request) {
    if (request.Has("DELETE /bucket/other?uploadId=")) ++aborts;
    return request.Has("partNumber=2") ? Refuse(403, "AccessDenied") : Action();
  });
  EXPECT_ERROR(store_->PutFile("other", file), "AccessDenied");
  EXPECT_EQ(aborts, 1);
  EXPECT_TRUE(absl::IsNotFound(direct_->Stat("other").status()));
}

TEST_F(S3Faults, NoCheckpointIsLostWhenAFifthOfAllRequestsFail) {
  proxy_->SetRule(SpoilAFifth());
  StartCluster();
  const std::string id = SubmitEndless("workers: 1 checkpoint { every_seconds: 0.1 keep: 100 }");
  AwaitCheckpoints(id, 30);
  const JobStatus cancelled = Cancel(id);
  EXPECT_EQ(cancelled.checkpoint_round(), cancelled.rounds());
  const std::string log = Logs(id);
  EXPECT_THAT(log, Not(HasSubstr("cannot store a checkpoint:")));
  const std::vector<std::string> notes = absl::StrSplit(log, "stored checkpoint ");
  EXPECT_GT(notes.size(), 30);
  for (size_t i = 1; i < notes.size(); ++i) {
    EXPECT_OK(direct_->Stat(absl::StrCat("cluster/jobs/", id, "/checkpoints/",
                                         notes[i].substr(0, notes[i].find(',')), "/manifest.pb")));
  }
  // To resume, the coordinator verifies each file of the last checkpoint.
  EXPECT_EQ(Ctl({"resume", id, "--wait", "--set", "stop.steps=1"}).status, 0);
  EXPECT_EQ(AwaitEnd(id).resumed_from_round(), cancelled.rounds());
  EXPECT_FALSE(ReadSafetensors(client().Export(id, TestDir()).value()).values.empty());
  EXPECT_GT(proxy_->spoiled(), proxy_->requests() / 7);
  std::cout << notes.size() - 1 << " checkpoints, with " << proxy_->spoiled() << " of "
            << proxy_->requests() << " requests spoiled\n";
}

TEST_F(S3Faults, TheLeaseHoldsWhileRenewalsHang) {
  StartCluster();
  const Client coordinator = client();
  std::atomic<int> renewals = 0;
  proxy_->SetRule([&](const Request& request) {
    const bool hangs = request.Has("PUT /bucket/cluster/epochs/") && ++renewals % 2 == 1;
    return Action{hangs ? Action::kHang : Action::kForward};
  });
  EXPECT_TRUE(Eventually([&] {
    EXPECT_OK(coordinator.Status());
    return renewals > 14 || HasFailure();
  }));
  proxy_->SetRule(nullptr);
}

TEST_F(S3Faults, ACheckpointOutlastsAnOutageOfTheJobsStore) {
  StartCluster("");
  const std::string id =
      SubmitEndless("workers: 1 checkpoint { every_seconds: 0.1 store: 's3://bucket/own' }");
  for (const char* file : {".f32 ", "/manifest.pb "}) {
    std::string refused;
    std::atomic<bool> away = true;
    std::atomic<bool> sent_again = false;
    proxy_->SetRule([&](const Request& request) {
      if (!request.Has("PUT ") || !request.Has(file)) return Action();
      const std::string line = request.head.substr(0, request.head.find('\r'));
      if (refused.empty()) refused = line;
      if (!away && line == refused) sent_again = true;
      return Action{away ? Action::kRefuse : Action::kForward};
    });
    EXPECT_THAT(Await(id, [](const JobStatus& job) { return !job.warning().empty(); }).warning(),
                HasSubstr("cannot store a checkpoint yet"));
    away = false;
    Await(id, [](const JobStatus& job) { return job.warning().empty(); });
    proxy_->SetRule(nullptr);
    EXPECT_TRUE(sent_again) << refused;
  }
  EXPECT_THAT(Logs(id), Not(HasSubstr("cannot store a checkpoint:")));
}

TEST_F(S3Faults, AModelAboveTheLimitOfOneRequestIsStored) {
  // This stands for AWS's limit of 5 GB.
  proxy_->SetRule([](const Request& request) {
    return request.body.size() > (17 << 20) ? Refuse(400, "EntityTooLarge") : Action();
  });
  StartCluster();
  const std::string id = Submit(
      "workers: 1 model { mlp { hidden: [2200, 2200] } } stop { steps: 1 } "
      "checkpoint { at_end: false }");
  EXPECT_EQ(AwaitEnd(id).state(), JobStatus::SUCCEEDED);
  EXPECT_GT(ReadSafetensors(client().Export(id, TestDir()).value()).values.size(), 2200 * 2200);
  EXPECT_EQ(proxy_->spoiled(), 0);
}

TEST_F(S3Faults, AModelThatIsRefusedThreeTimesFailsItsJobWhichResumesFromItsCheckpoint) {
  proxy_->SetRule(First(100, "model.safetensors", Refuse(400, "EntityTooLarge")));
  StartCluster();
  const std::string id = Submit("workers: 1");
  const JobStatus failed = AwaitEnd(id);
  EXPECT_THAT(failed.error(),
              testing::AllOf(HasSubstr("cannot store the model"), HasSubstr("EntityTooLarge")));
  EXPECT_EQ(proxy_->spoiled(), 3);
  const std::vector<float> values = ReadSafetensors(client().Export(id, TestDir()).value()).values;
  proxy_->SetRule(nullptr);
  EXPECT_EQ(Ctl({"resume", id, "--wait"}).status, 0);
  EXPECT_EQ(AwaitEnd(id).resumed_from_round(), failed.rounds());
  EXPECT_EQ(ReadSafetensors(client().Export(id, TestDir()).value()).values, values);
}

TEST_F(S3Faults, CredentialsThatChangeInMidJobArePickedUp) {
  const auto save = [](const char* name, const std::string& text) {
    ASSERT_OK(WriteFile(TestDir() / name, text));
  };
  const auto issue = [&](const std::string& suffix) {
    save("issued", absl::StrCat(R"({"Version": 1, "AccessKeyId": "key)", suffix,
                                R"(", "SecretAccessKey": "secret)", suffix, "\"}"));
  };
  const auto keep_in_file = [&](const std::string& suffix) {
    save("aws-credentials", absl::StrCat("[default]\naws_access_key_id = key", suffix,
                                         "\naws_secret_access_key = secret", suffix, "\n"));
  };
  const auto refuse = [&](const std::string& key, const Action& action) {
    proxy_->SetRule(First(INT_MAX, "Credential=" + key + "/", action));
  };
  unsetenv("AWS_ACCESS_KEY_ID");
  unsetenv("AWS_SECRET_ACCESS_KEY");
  keep_in_file("");
  StartCluster();
  const std::string id = SubmitEndless("workers: 1 checkpoint { every_seconds: 0.1 }");
  AwaitCheckpoints(id, 2);

  // The key expires before the file is renewed.
  refuse("key", Refuse(400, "ExpiredToken"));
  ASSERT_TRUE(Eventually([&] { return proxy_->spoiled() > 0; }));
  keep_in_file("2");
  AwaitCheckpoints(id, 3);

  proxy_->SetRule(nullptr);
  issue("");
  save("aws-config",
       absl::StrCat("[default]\ncredential_process = cat ", (TestDir() / "issued").string(), "\n"));
  save("aws-credentials", "");
  refuse("key2", Refuse(403, "InvalidAccessKeyId"));
  AwaitCheckpoints(id, 3);

  // Only the refusal tells that the process now has another key.
  issue("2");
  refuse("key", Refuse(403, "InvalidAccessKeyId"));
  AwaitCheckpoints(id, 3);
  EXPECT_THAT(Logs(id), Not(HasSubstr("cannot store a checkpoint:")));
  EXPECT_EQ(client().Status().value().epoch(), 1);
}

}  // namespace
}  // namespace tandem
