// What released versions stored must open in this one. Never regenerate these files: add new ones.

#include "common/sync/layout.h"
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
