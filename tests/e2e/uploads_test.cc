// Jobs that bring their files, on workers that have none. The oracle is the same job on local
// files, which under BSP gives the same model.

#include <png.h>

#include <csignal>
#include <cstdlib>
#include <random>

#include "common/inputs/job_inputs.h"
#include "common/net/rpc.h"
#include "proto/uploads.grpc.pb.h"
#include "tests/support/secure_cluster.h"
#include "tests/support/toy_data.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::Not;

// In the folder mine/, with the data beside it.
constexpr char kJob[] = R"(
  model { mlp { hidden: 8 } }
  data { train: "train-images-idx3" test: "test-images-idx3" }
  sync { bsp {} } batch_size: 16 workers: 2 stop { steps: 20 })";

std::string NoisePng(int seed) {
  std::mt19937 random(seed);
  std::string pixels(4 * 4 * 3, '\0');
  for (char& value : pixels) value = static_cast<char>(random());
  png_image png{.version = PNG_IMAGE_VERSION, .width = 4, .height = 4, .format = PNG_FORMAT_RGB};
  std::string bytes(1 << 10, '\0');
  size_t size = bytes.size();
  EXPECT_NE(png_image_write_to_memory(&png, bytes.data(), &size, 0, pixels.data(), 0, nullptr), 0);
  return bytes.substr(0, size);
}

// The files under `folder` that have that name.
std::vector<Path> FindAll(const std::string& folder, const std::string& name) {
  std::vector<Path> found;
  for (const Path& path : fs::recursive_directory_iterator(TestDir() / folder)) {
    if (path.filename() == name) found.push_back(path);
  }
  return found;
}

class UploadsTest : public SecureClusterTest {
 protected:
  void SetUp() override {
    setenv("TANDEM_CACHE", (TestDir() / "cache").c_str(), 1);
    ToyJobText(TestDir() / "mine");
    WriteTestFile("mine/job.txtpb", kJob);
  }

  void MakeCredentials() { SecureClusterTest::SetUp(); }

  // Both use one cache, unless `own_caches`.
  void StartWorkers(const std::string& config = "", bool own_caches = false) {
    for (const std::string name : {"a", "b"}) {
      Start("tandem-worker",
            absl::StrCat("name: '", name, "' coordinator: '", address_,
                         "' device: CPU threads: 1 data_root: 'empty' ", config),
            own_caches ? Words{"env", "TANDEM_CACHE=cache-" + name} : Words());
    }
  }

  Finished Train(const Words& flags, const Words& settings = {}) const {
    Words words = {"submit", "mine/job.txtpb", "--report", "report.json"};
    words.insert(words.end(), flags.begin(), flags.end());
    for (const std::string& setting : settings) words.insert(words.end(), {"--set", setting});
    return Ctl(words);
  }

  static std::string Report(const Finished& run, const char* field = "model_hash") {
    EXPECT_EQ(run.status, 0) << run.err;
    return ReadJson(TestDir() / "report.json").value(field, "");
  }

  static std::string Mine(const std::string& name) { return TestDir() / "mine" / name; }

  // The settings have absolute paths, so that the workers can also read the files where they are.
  Finished ExpectSameModel(const Words& settings) const {
    const std::string local = Report(Train({}, settings));
    Finished uploaded = Train({"--upload"}, settings);
    EXPECT_EQ(Report(uploaded), local);
    for (const JobInput& input : InputsOf(client().Logs(Report(uploaded, "id")).value().job()))
      EXPECT_THAT(input.path, testing::StartsWith("upload://"));
    return uploaded;
  }
};

TEST_F(UploadsTest, AJobBringsItsFilesOnceAndTrainsAsOnLocalOnes) {
  Program& coordinator = StartCoordinator();
  StartWorkers();
  const Finished without = Train({});
  EXPECT_EQ(without.status, 2);
  EXPECT_THAT(without.err,
              HasSubstr("has train-images-idx3, and `submit --upload` would bring it"));
  const std::string oracle = Report(Train(
      {}, {"data.train=" + Mine("train-images-idx3"), "data.test=" + Mine("test-images-idx3")}));

  const Finished first = Train({"--upload"});
  EXPECT_EQ(Report(first), oracle);
  EXPECT_THAT(first.err, HasSubstr("train-images-idx3: 2 file(s), 31.8 KiB; sent 31.8 KiB"));

  coordinator.Signal(SIGTERM);
  coordinator.Wait();
  StartCoordinator();
  const std::vector<Path> cached = FindAll("cache", "train-labels-idx1");
  ASSERT_EQ(cached.size(), 1);
  ASSERT_OK(WriteFile(cached[0], IdxBytes(8, {500}, std::string(250, 0) + std::string(250, 1))));
  const Finished second = Train({"--upload"});
  EXPECT_EQ(Report(second), oracle);
  EXPECT_THAT(second.err, Not(HasSubstr("; sent")));

  const std::string id = Report(second, "id");
  EXPECT_EQ(Ctl({"resume", id, "--wait", "--set", "stop.steps=30"}).status, 0);
  fs::rename(TestDir() / "mine", TestDir() / "moved");
  fs::rename(TestDir() / "moved/train-labels-idx1", TestDir() / "moved/answers");
  const Finished resumed =
      Ctl({"resume", id, "--wait", "--upload", "--set", "stop.steps=40", "--set",
           "data.train=moved/train-images-idx3", "--set", "data.train_labels=moved/answers",
           "--set", "data.test_labels=moved/test-labels-idx1"});
  EXPECT_EQ(resumed.status, 0) << resumed.err;
  EXPECT_EQ(AwaitEnd(id).steps(), 40);
}

TEST_F(UploadsTest, FoldersGlobsPartsAndInitGiveTheSameModels) {
  StartCoordinator();
  StartWorkers("", /*own_caches=*/true);
  for (int i = 0; i < 40; ++i) {
    WriteTestFile(absl::StrCat(i % 2 == 0 ? "mine/pets/cat $(x)/" : "dogs/", i, ".png"),
                  NoisePng(i));
  }
  fs::create_directory_symlink("../../dogs", Mine("pets/größe"));
  WriteTestFile("mine/pets/key.pem", "secret");
  const Finished pictures = ExpectSameModel({"data={train:'" + Mine("pets") + "'}"});
  EXPECT_THAT(pictures.err, HasSubstr("pets: 40 file(s)"));
  EXPECT_THAT(FindAll("cache-a", "key.pem"), testing::IsEmpty());

  ASSERT_EQ(Ctl({"export", Report(pictures, "id"), "--out", "mine/model"}).status, 0);
  ExpectSameModel(
      {"data={train:'" + Mine("pets/*/*.png") + "'}", "init=" + Mine("model/model.safetensors")});

  for (const int rank : {0, 1}) WriteToyData(Mine(absl::StrCat("part", rank)), "own", 100, rank);
  ExpectSameModel({"data={partitioned:true train:'" + Mine("part{rank}/own-images-idx3") + "'}"});
  EXPECT_EQ(FindAll("cache-b", "part1").size(), 1);
  EXPECT_THAT(FindAll("cache-b", "part0"), testing::IsEmpty());
}

TEST_F(UploadsTest, ALanguageModelIsExportedWithItsUploadedBaseAndTokenizer) {
  StartCoordinator();
  StartWorkers();
  std::string text;
  for (int i = 0; i < 2000; ++i) text += "abc"[i * i % 7 % 3];
  WriteTestFile("mine/text.txt", text);
  WriteTestFile("mine/words/tokenizer.json", R"({"model": {"type": "BPE", "merges": [],
      "vocab": {"a": 0, "b": 1, "c": 2, "</s>": 3}},
      "added_tokens": [{"id": 3, "content": "</s>", "special": true}]})");
  WriteTestFile("mine/words/tokenizer_config.json", R"({"eos_token": "</s>"})");
  const std::string data =
      "data={train:'" + Mine("text.txt") + "' tokenizer:'" + Mine("words") + "'}";
  const std::string base =
      Report(Train({}, {data, "model={llama{layers:1 width:16 heads:2 context:8}}"}), "id");
  ASSERT_EQ(Ctl({"export", base, "--out", "mine/base"}).status, 0);

  const Words tune = {data, "model={llama{context:8 lora{rank:2}}}", "init=" + Mine("base")};
  ASSERT_EQ(Ctl({"export", Report(Train({}, tune), "id"), "--out", "local"}).status, 0);
  const std::string id = Report(Train({"--upload"}, tune), "id");
  fs::remove_all(TestDir() / "mine");
  fs::remove_all(TestDir() / "cache");
  const Finished exported = Ctl({"export", id, "--out", "uploaded"});
  ASSERT_EQ(exported.status, 0) << exported.err;
  EXPECT_EQ(ReadSafetensors(TestDir() / "uploaded/model.safetensors").values,
            ReadSafetensors(TestDir() / "local/model.safetensors").values);
  for (const char* file : {"config.json", "tokenizer.json"}) {
    EXPECT_EQ(ReadFile(TestDir() / "uploaded" / file).value(),
              ReadFile(TestDir() / "local" / file).value());
  }
}

TEST_F(UploadsTest, BadInputIsRefusedWithTheUsersOwnNames) {
  StartCoordinator("upload_gb: 0.001");
  StartWorkers("data_cache_gb: 0");
  const auto refusal = [&](const std::string& data) {
    const Finished run = Train({"--upload"}, {"data={" + data + "}"});
    EXPECT_EQ(run.status, 2) << run.err;
    return run.err;
  };
  fs::resize_file(WriteTestFile("huge.csv", ""), int64_t{1} << 36);
  EXPECT_THAT(refusal("train:'huge.csv'"),
              testing::ContainsRegex("the upload has 64.0 GiB .* takes at most 1.0 MiB"));
  fs::remove(TestDir() / "huge.csv");
  EXPECT_THAT(refusal("train:'none.csv'"), HasSubstr("data.train: no file matches"));
  WriteTestFile("key.pem", "secret");
  EXPECT_THAT(refusal("train:'*.pem'"), HasSubstr("key.pem is a private key"));
  EXPECT_THAT(refusal("train:'mine/train-images-idx3' partitioned:true"),
              HasSubstr("needs {rank}"));
  const std::string unknown = "upload://" + std::string(64, 'a');
  EXPECT_THAT(refusal("train:'" + unknown + "/x.csv'"), HasSubstr("has no upload"));
  EXPECT_THAT(refusal("train:'" + unknown + "/../x.csv'"), HasSubstr("is not upload://HASH/NAME"));
  EXPECT_THAT(client().Status().value().jobs(), testing::IsEmpty());

  WriteTestFile("rows.csv", "x,label\n1,a\n2,b\n3\n");
  const std::string malformed = refusal("train:'rows.csv'");
  EXPECT_THAT(malformed, HasSubstr(": rows.csv:4"));
  EXPECT_THAT(malformed, Not(HasSubstr("cache")));
  EXPECT_TRUE(Eventually([] { return fs::is_empty(TestDir() / "cache/remote-files"); }));
}

TEST_F(UploadsTest, ATransferGoesOnAfterTheCoordinatorIsKilled) {
  // The coordinator dies of SIGXFSZ once a file of its own has 2 MiB.
  Program& first = StartCoordinator("", {"prlimit", "--fsize=2097152", "--core=0"});
  WriteToyData(TestDir() / "mine", "train", 100'000);
  Program submit({"tandem", "submit", "mine/job.txtpb", "--upload", "--coordinator", address_});
  ASSERT_GE(first.Wait(), 0);
  ASSERT_EQ(fs::file_size(FindAll("state/incoming", "0").at(0)), 2 << 20);
  StartCoordinator();
  ASSERT_EQ(submit.Wait(), 0) << submit.err();
  EXPECT_THAT(submit.err(), HasSubstr("trying again"));
  StartWorkers();
  EXPECT_EQ(AwaitEnd(client().Status().value().jobs(0).id()).state(), JobStatus::SUCCEEDED);
}

TEST_F(UploadsTest, UnderTlsNobodyReachesAnothersUpload) {
  MakeCredentials();
  Issue("user", "ann");
  Issue("admin", "bob");
  StartCoordinator("credentials: 'server'");
  StartWorkers("credentials: 'worker' roots: 'cache'");
  const std::string anns = Report(Train({"--upload", "--credentials", "ann"}), "id");
  const Client bob = ClientAs("bob");
  const std::string url = bob.Logs(anns).value().job().data().train();

  const auto bobs_error = [&](const std::string& path) {
    return Train({"--credentials", "bob"}, {"data={train:'" + path + "'}"}).err;
  };
  EXPECT_THAT(bobs_error(url), HasSubstr("the job's owner has no upload"));
  EXPECT_THAT(bobs_error(FindAll("cache", "train-images-idx3").at(0)), HasSubstr("lies outside"));
  EXPECT_THAT(bobs_error("s3://bucket/train.csv"), HasSubstr("lies outside"));
  WriteToyData(TestDir(), "bobs", 50);
  const Finished own =
      Train({"--upload", "--credentials", "bob"}, {"data.train=bobs-images-idx3", "stop.steps=1"});
  EXPECT_THAT(own.err, HasSubstr("test-images-idx3: 2 file(s), 6.4 KiB; sent 6.4 KiB"));
  Job bobs_job = bob.Logs(Report(own, "id")).value().job();
  const std::string bobs_url = bobs_job.data().train();
  EXPECT_THAT(bobs_error(bobs_url.substr(0, bobs_url.rfind('/')) + "/.*/.*/*/files/train-images*"),
              HasSubstr("lies outside"));
  EXPECT_THAT(Ctl({"resume", anns, "--credentials", "bob", "--set", "data.test=" + bobs_url}).err,
              HasSubstr("only the job's owner may give it other uploads"));
  EXPECT_THAT(Ctl({"resume", anns, "--credentials", "bob", "--set", "init=" + url}).err,
              HasSubstr("only the job's owner may give it other uploads"));
  EXPECT_THAT(Train({"--credentials", "ann"}, {"data={partitioned:true train:'" + url + "'}"}).err,
              HasSubstr("every worker would get the same part"));

  // A worker gets only what its present job names, and an export only a model's files.
  bobs_job.mutable_stop()->set_steps(1'000'000'000);
  const std::string running = bob.Submit(bobs_job).value();
  ASSERT_TRUE(Eventually([&] { return bob.Status(running).value().jobs(0).rounds() > 0; }));
  const auto fetch = [&](const std::string& as, const std::string& job, const std::string& path) {
    const auto stub = Uploads::NewStub(Dial(address_, As(as)));
    FetchRequest request;
    request.set_job_id(job);
    request.set_upload(UploadUrl::Parse(path).value().hash);
    grpc::ClientContext context;
    const auto reader =
        as == "worker" ? stub->Fetch(&context, request) : stub->FetchModel(&context, request);
    for (FileSlice slice; reader->Read(&slice);) EXPECT_EQ(path, bobs_url);
    return FromRpc(reader->Finish());
  };
  EXPECT_OK(fetch("worker", running, bobs_url));
  EXPECT_ERROR(fetch("worker", running, url), "does not name that upload");
  EXPECT_ERROR(fetch("worker", anns, url), "no longer serves job");
  EXPECT_ERROR(fetch("bob", anns, url), "as its init or tokenizer");
  ASSERT_OK(bob.CancelUnsaved(running));
}

}  // namespace
}  // namespace tandem
