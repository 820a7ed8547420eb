// Jobs whose files are in a bucket, and uploads that are kept in one. The oracle is the same job on
// local files, which under BSP gives the same model.

#include <csignal>
#include <cstdlib>

#include "common/store/s3_store.h"
#include "tests/support/s3_cluster.h"
#include "tests/support/toy_data.h"

namespace tandem {
namespace {

using testing::HasSubstr;
using testing::Not;

class S3Inputs : public S3ClusterTest {
 protected:
  S3Inputs() {
    setenv("TANDEM_CACHE", (TestDir() / "cache").c_str(), 1);
    WriteTestFile("job.txtpb", R"(
        model { mlp { hidden: 8 } } data { train: "mine/part *-images-idx3" }
        sync { bsp {} } batch_size: 16 workers: 2 stop { steps: 20 })");
    for (const int part : {1, 2})
      WriteToyData(TestDir() / "mine", absl::StrCat("part ", part), 100, part);
  }

  // To s3://bucket/mine/.
  static void CopyToBucket() {
    const std::unique_ptr<Store> store = OpenS3Store("s3://bucket").value();
    for (const Path& file : std::filesystem::recursive_directory_iterator(TestDir() / "mine")) {
      if (!std::filesystem::is_regular_file(file)) continue;
      ASSERT_OK(store->PutFile(file.lexically_relative(TestDir()), file));
    }
  }

  static std::string ModelHash(const Finished& run) {
    EXPECT_EQ(run.status, 0) << run.err;
    return ReadJson(TestDir() / "report.json").value("model_hash", "");
  }

  static Finished RunHere(const Words& settings) {
    Words words = {"run", "job.txtpb", "--servers=1", "--device=CPU", "--report=report.json"};
    words.insert(words.end(), settings.begin(), settings.end());
    return Tandem(words);
  }
};

TEST_F(S3Inputs, RunAndTheOtherCommandsReadABucketAsTheyReadAFolder) {
  const std::string glob = "s3://bucket/mine/part *-images-idx3";
  const std::string first = ModelHash(RunHere({"--dir=first"}));
  std::filesystem::copy(TestDir() / "first/model.safetensors", TestDir() / "mine");
  const std::string oracle =
      ModelHash(RunHere({"--dir=second", "--set=init=mine/model.safetensors"}));
  ASSERT_NE(oracle, first);
  CopyToBucket();
  EXPECT_EQ(ModelHash(RunHere({"--dir=third", "--set=init=s3://bucket/mine/model.safetensors",
                               "--set=data.train=" + glob})),
            oracle);
  // The command has fetched the files, and the workers find them in the cache.
  EXPECT_THAT(ReadFile(TestDir() / "third/logs/worker-1.log").value(), Not(HasSubstr("fetching")));

  const Finished local = Tandem({"eval", "mine", "mine/part *-images-idx3", "--device=CPU"});
  ASSERT_EQ(local.status, 0) << local.err;
  EXPECT_EQ(Tandem({"eval", "s3://bucket/mine", glob, "--device=CPU"}).out, local.out);
  EXPECT_EQ(Tandem({"check", "job.txtpb", "--set=data.train=" + glob}).err, "");
  EXPECT_THAT(Tandem({"check", "job.txtpb", "--set=data.train=s3://bucket/*.csv"}).err,
              HasSubstr("warning: data.train: no file matches s3://bucket/*.csv"));

  // An object that changes is read anew, and errors have its own name.
  const std::string before = Tandem({"data", "inspect", glob}).out;
  WriteToyData(TestDir() / "mine", "part 2", 100, 3);
  WriteTestFile("mine/bad.csv", "x,label\n1,a\n2,b\n3\n");
  CopyToBucket();
  const std::string after = Tandem({"data", "inspect", glob}).out;
  EXPECT_NE(after, before);
  EXPECT_EQ(after, Tandem({"data", "inspect", "mine/part *-images-idx3"}).out);
  EXPECT_THAT(Tandem({"data", "inspect", "s3://bucket/mine/bad.csv"}).err,
              HasSubstr("error: s3://bucket/mine/bad.csv:4"));
}

TEST_F(S3Inputs, WorkersKeepToTheirRootsAndUploadsOutliveTheCoordinatorsHost) {
  CopyToBucket();
  Program& first = StartCoordinator("store: 's3://bucket/cluster' state_dir: 'disk1'");
  for (const char* name : {"a", "b"}) {
    Start("tandem-worker", absl::StrCat("name: '", name, "' coordinator: '", address_,
                                        "' device: CPU threads: 1 roots: 's3://bucket/mine'"));
  }
  const auto submit = [&](const std::string& flag) {
    return Ctl({"submit", "job.txtpb", "--report=report.json", flag});
  };
  const std::string oracle = ModelHash(submit("--wait"));
  EXPECT_EQ(ModelHash(submit("--set=data.train=s3://bucket/mine/*-images-idx3")), oracle);
  for (const char* outside : {"cluster/jobs/*/record.pb", "mine/../cluster/x", "mine2/x", "*/*"}) {
    EXPECT_THAT(submit(absl::StrCat("--set=data.train=s3://bucket/", outside)).err,
                HasSubstr("lies outside what this daemon allows"));
  }

  EXPECT_EQ(ModelHash(submit("--upload")), oracle);
  first.Signal(SIGTERM);
  first.Wait();
  for (const char* folder : {"disk1", "cache"}) std::filesystem::remove_all(TestDir() / folder);
  StartCoordinator("store: 's3://bucket/cluster' state_dir: 'disk2'");
  const Finished again = submit("--upload");
  EXPECT_EQ(ModelHash(again), oracle);
  EXPECT_THAT(again.err, HasSubstr("already uploaded"));
}

}  // namespace
}  // namespace tandem
