// What released versions stored must open in this one. Never regenerate these files: add new ones.

#include <set>

#include "common/layout/layout.h"
#include "proto/record.pb.h"
#include "tests/support/cluster.h"

namespace tandem {
namespace {

class Golden : public ClusterTest {
 protected:
  // Returns the folder of the one job in a copy of the state directory.
  static Path CopyState(const std::string& name) {
    std::filesystem::copy("tests/golden/" + name, TestDir() / "state",
                          std::filesystem::copy_options::recursive);
    return *std::filesystem::directory_iterator(TestDir() / "state/jobs");
  }
};

TEST_F(Golden, AStateDirectoryOfFormat1OpensWhole) {
  const std::string id = CopyState("state_v1").filename();
  StartCoordinator();
  const JobStatus job = AwaitEnd(id);
  EXPECT_EQ(job.name(), "golden");
  EXPECT_EQ(job.state(), JobStatus::SUCCEEDED);
  EXPECT_EQ(job.examples(), 20 * 2 * 16);
  EXPECT_EQ(job.workers_size(), 2);
  const Safetensors model = ReadSafetensors(client().Export(id, TestDir()).value());
  EXPECT_EQ(model.header["0.weight"]["shape"], nlohmann::json({3, 4}));
  EXPECT_EQ(HashText(HashParameters(0, model.values)), job.model_hash());
  EXPECT_TRUE(Submit().starts_with("2-"));
}

// It has every kind of array: LOSP on two workers, with outer momentum and keep_best.
TEST_F(Golden, ACheckpointOfFormat1Resumes) {
  const std::string id = CopyState("state_checkpoint_v1").filename();
  StartCoordinator();
  for (const char* worker : {"a", "b"}) {
    ASSERT_OK(MakeDirectories(TestDir() / worker));
    std::filesystem::copy("tests/golden/checkpoint_v1_rows.csv", TestDir() / worker / "rows.csv");
    StartWorker(worker);
  }
  ASSERT_EQ(Ctl({"resume", id, "--wait", "--set", "checkpoint.at_end=false"}).status, 0);
  const JobStatus same = AwaitEnd(id);
  EXPECT_EQ(same.resumed_from_round(), 10);
  EXPECT_EQ(same.model_hash(), "3f8c885297b84dc8");
  ASSERT_EQ(Ctl({"resume", id, "--wait", "--set", "stop.steps=42"}).status, 0);
  const JobStatus longer = AwaitEnd(id);
  EXPECT_EQ(longer.workers(1).steps(), 42);
  EXPECT_EQ(longer.model_hash(), same.model_hash())
      << "the best model is right on every row already";
  EXPECT_EQ(client().Status().value().epoch(), 2);
}

// It is of LOSP on a ring of three. With no step to take, the next checkpoint holds what was
// loaded.
TEST_F(Golden, ACheckpointOfARingResumesWithWhatItsHopsHeld) {
  const Path job = CopyState("state_ring_v1");
  StartCoordinator();
  std::filesystem::copy("tests/golden/checkpoint_v1_rows.csv", TestDir() / "rows.csv");
  for (int worker = 0; worker < 3; ++worker)
    Start("tandem-worker",
          "device: CPU threads: 1 listen: '127.0.0.1:0' coordinator: '" + address_ + "'");
  ASSERT_EQ(Ctl({"resume", job.filename(), "--wait"}).status, 0);
  EXPECT_EQ(AwaitEnd(job.filename()).model_hash(), "a425676a98485eb1");
  const std::set<Path> saved(std::filesystem::directory_iterator(job / "checkpoints"), {});
  ASSERT_EQ(saved.size(), 2);
  for (const char* file : {"unforwarded-of-2-at-0.f32", "unpublished-at-0.f32"})
    EXPECT_EQ(ReadFile(*saved.rbegin() / file).value(), ReadFile(*saved.begin() / file).value());
}

// It was written by two shards.
TEST_F(Golden, ATableOfFormat1PredictsAndResumes) {
  const Path job = CopyState("state_table_v1");
  WriteTestFile("rows.csv", "x,user,item\n1,u1,i3\n1,u1,i2\n");
  EXPECT_THAT(Tandem({"predict", job, "rows.csv"}).out,
              testing::MatchesRegex("prediction,probability\n1,0.9979[0-9]*\n0,0.9919[0-9]*\n"));
  StartCoordinator();
  ASSERT_OK(MakeDirectories(TestDir() / "a"));
  std::filesystem::copy("tests/golden/table_v1_rows.csv", TestDir() / "a/rows.csv");
  StartWorker("a");
  ASSERT_EQ(Ctl({"resume", job.filename(), "--wait"}).status, 0);
  const JobStatus resumed = AwaitEnd(job.filename());
  EXPECT_EQ(resumed.resumed_from_round(), 40);
  EXPECT_EQ(resumed.model_hash(), "3b69195233652466");
}

// Its pictures have transparency, a gamma and an EXIF rotation, the first is the smallest, and one
// is WebP. A resumed job checks that its data has the digest that it had.
TEST_F(Golden, AJobWithNoImageRulesReadsItsPicturesAsItDid) {
  const Path job = CopyState("state_pictures_v1");
  ASSERT_OK(MakeDirectories(TestDir() / "a"));
  std::filesystem::copy("tests/golden/pictures_v1", TestDir() / "a/pictures",
                        std::filesystem::copy_options::recursive);
  EXPECT_THAT(Tandem({"predict", job / "model.safetensors", "a/pictures"}).out,
              testing::ContainsRegex("alpha.png,a,0.5769.*gamma.png,a,0.5982.*turned.jpg,a,0.6092"
                                     ".*grey.png,a,0.6066[0-9]*\n$"));
  StartCoordinator();
  StartWorker("a");
  ASSERT_EQ(Ctl({"resume", job.filename(), "--wait"}).status, 0);
  EXPECT_EQ(AwaitEnd(job.filename()).model_hash(), "da12eaa3b44f2926");
}

// Its checkpoint has the changed rows, and names the rest in an earlier one's folder.
TEST_F(Golden, ATableOfFormat2Resumes) {
  const std::string id = CopyState("state_table_v2").filename();
  StartCoordinator();
  ASSERT_OK(MakeDirectories(TestDir() / "a"));
  std::filesystem::copy("tests/golden/table_v2_rows.csv", TestDir() / "a/rows.csv");
  StartWorker("a");
  ASSERT_EQ(Ctl({"resume", id, "--wait"}).status, 0);
  const JobStatus resumed = AwaitEnd(id);
  EXPECT_EQ(resumed.resumed_from_round(), 850);
  EXPECT_EQ(resumed.model_hash(), "7d21e16378f96450");
}

TEST_F(Golden, AModelOfFormat1Predicts) {
  WriteTestFile("rows.csv", "town,area\nRye,9\nEly,\n");
  const Path model = std::filesystem::absolute("tests/golden/model_v1.safetensors");
  EXPECT_THAT(Tandem({"predict", model, "rows.csv"}).out,
              testing::MatchesRegex("prediction,probability\nyes,0.9[0-9]*\nno,0.9[0-9]*\n"));
}

TEST_F(Golden, ANewerOrDamagedRecordIsRefusedByName) {
  const Path record = CopyState("state_v1") / "record.pb";
  for (const auto& [bytes, cause] :
       {std::pair{Parse<JobRecord>("format_version: 99").SerializeAsString(),
                  " has format version 99"},
        {"\xff", " is damaged"}}) {
    ASSERT_OK(WriteFile(record, bytes));
    Program& server = Start("tandem-server", "listen: '127.0.0.1:0'");
    EXPECT_EQ(server.Wait(), 2);
    EXPECT_THAT(server.err(), testing::HasSubstr(record.string() + cause));
  }
}

}  // namespace
}  // namespace tandem
