#include "common/config/load.h"

#include "absl/strings/str_replace.h"
#include "tests/support/expect.h"

namespace tandem {
namespace {

constexpr char kJob[] = R"(model { mlp { hidden: [4, 5] } }
data { train: "in/a" }
sync { losp { min_steps: 2 } }
)";

absl::StatusOr<Job> LoadJob(const std::string& text, const std::vector<std::string>& sets = {},
                            Paths paths = Paths::kResolve) {
  return LoadConfig<Job>(WriteTestFile("job.txtpb", text), sets, paths);
}

absl::StatusOr<ServerConfig> LoadServer(const std::string& text,
                                        const std::vector<std::string>& sets = {}) {
  return LoadConfig<ServerConfig>(WriteTestFile("server.txtpb", text), sets);
}

TEST(LoadConfig, AnErrorHasItsFileLineAndCause) {
  const std::pair<std::string, std::string> cases[] = {
      {"wrokers: 2",
       "job.txtpb:4: Message type \"tandem.Job\" has no field named \"wrokers\". Its"},
      {"workers: two", "job.txtpb:4: Expected integer"},
      {"precision: bf16", "Its values: BF16, FP32, TF32"},
      {"workers: 0", "job.txtpb:4: workers must be at least 1, not 0"},
      {"optimizer {\n\n learning_rate: nan }",
       "job.txtpb:6: optimizer.learning_rate must be a fin"},
      {"push { qsgd { bits: 9 } }", "job.txtpb:4: push.qsgd.bits must be at most 8, not 9"},
      {"pull { top_k { bits: 16 } }", "job.txtpb:4: pull.top_k.bits must be 1 to 8, or 32"},
      {"pull { signs { stride: 3 } }", "pull.signs.stride must be a power of two, not 3"},
      {"push { top_k { density: 0 } }", "density must be above 0"},
      {"accumulation: 3", "job.txtpb:4: accumulation is 3, which does not divide batch_size"},
      {"accumulation: 0", "accumulation must be at least 1"},
      {"stop { seconds: 5 }\noptimizer { cosine {} }", "job.txtpb:5: optimizer.cosine needs stop"},
      {"name: '\\033[2J'", "name must be UTF-8 text with no control characters"},
      {"name: '\xff'", "name must be UTF-8"},
  };
  for (const auto& [addition, error] : cases) EXPECT_ERROR(LoadJob(kJob + addition), error);
  EXPECT_ERROR(LoadJob(""), "job.txtpb: model is required");
  EXPECT_ERROR(LoadJob(std::string(2 << 20, ' ')), "longer than the limit");
  EXPECT_ERROR(LoadJob(std::string("\xff\xfem\0o\0", 6)), "UTF-16");
}

TEST(LoadConfig, APlanThatCannotWorkIsRefusedWithOneThatWould) {
  const std::string sharded = "plan={ring{} sharded:true}";
  const std::pair<std::vector<std::string>, std::string> cases[] = {
      {{"plan={bcube{}}", "workers=8"},
       "fits no BCube of 2 level(s); use 4 or 9 workers, or levels: 3, or plan { ring {} }"},
      {{"plan={bcube{}}", "workers=4", "max_workers=5"}, "use plan { direct {} }"},
      {{"plan={sharded:true}"}, "needs ring, direct or bcube"},
      {{sharded}, "needs sync { bsp {} }"},
      {{"sync={bsp{}}", "push={signs{}}"}, "push.signs is not for bsp"},
      {{sharded, "sync={bsp{}}", "pull={top_k{}}"}, "must be raw, half, int8, int4 or zfp"},
      {{sharded, "sync={bsp{}}", "push={top_k{}}"}, "or set plan.error_feedback: true"},
      {{sharded, "sync={bsp{}}", "eval.keep_best=true"}, "use stop.target"},
      {{"plan={ring{} error_feedback:false}"}, "or set plan.error_feedback: true"},
      {{"plan={ring{}}", "model={deepfm{}}"}, "must be servers or libra"},
      {{"push={zfp{bits:2}}"}, "must be at least 4"},
  };
  for (const auto& [sets, error] : cases) EXPECT_ERROR(LoadJob(kJob, sets), error);
}

TEST(LoadConfig, AWorkerThatListensMustBeReachable) {
  const std::pair<const char*, const char*> cases[] = {
      {"listen: '0.0.0.0:1'", "`advertise` must say where"},
      {"links: 'a:1'", "links needs `listen`"},
      {"listen: 'a:1' links: '0.0.0.0:2'", "and no wildcard"},
      {"listen: 'a:1' links: ['a:2', 'a:3'] switches: 'x'", "one name for each"}};
  for (const auto& [text, error] : cases)
    EXPECT_ERROR(LoadConfig<WorkerConfig>(WriteTestFile("worker.txtpb", text), {}), error);
}

TEST(LoadConfig, AFileSavedOnWindowsReadsTheSame) {
  const std::string saved = "\xEF\xBB\xBF" + absl::StrReplaceAll(kJob, {{"\n", "\r\n"}});
  EXPECT_EQ(LoadJob(saved).value().SerializeAsString(), LoadJob(kJob).value().SerializeAsString());
}

TEST(LoadConfig, ACommentEndsAtABareCr) {
  EXPECT_EQ(LoadServer("# mine\rname: 'x'\r").value().name(), "x");
}

TEST(LoadConfig, AnOverrideReplacesAValueAListOrAMessage) {
  const Job job = LoadJob(kJob, {"sync={bsp{}}", "model.mlp.hidden=[7]", "stop.steps=50",
                                 "name=a \"b\"=c", "push.qsgd.bits=3"})
                      .value();
  EXPECT_TRUE(job.sync().has_bsp());
  EXPECT_THAT(job.model().mlp().hidden(), testing::ElementsAre(7));
  EXPECT_EQ(job.stop().steps(), 50);
  EXPECT_EQ(job.name(), "a \"b\"=c");
  EXPECT_EQ(job.push().qsgd().bits(), 3);
  EXPECT_THAT(LoadServer("", {"advertise=[::1]:7"}).value().advertise(),
              testing::ElementsAre("[::1]:7"));
}

TEST(LoadConfig, ABadOverrideIsBlamedAndTheFileIsNot) {
  EXPECT_ERROR(LoadJob(kJob, {"stop.step=5"}), "--set stop.step=5: StopConfig has no field");
  EXPECT_ERROR(LoadJob(kJob, {"workers"}), "expected PATH=VALUE");
  EXPECT_ERROR(LoadJob(kJob, {"model={resnet18{stem:big}}"}), "Its values: AUTO, LARGE, SMALL");
  EXPECT_ERROR(LoadJob(kJob, {"workers.x=1"}), "workers has no fields");
  EXPECT_ERROR(LoadJob(kJob, {"workers=2 seed: 3"}), "one field to each");
  EXPECT_ERROR(LoadJob(kJob, {"stop={steps:-1}"}), "--set stop={steps:-1}: stop.steps must be");
  EXPECT_ERROR(LoadJob(kJob, {"sync.losp.max_steps=1"}), "min_steps is 2, above max_steps");
}

TEST(LoadConfig, PathsStartAtTheFileOrTheCurrentFolderOrStayForTheWorkers) {
  const Job job = LoadJob(kJob, {"data.test=b"}).value();
  EXPECT_EQ(job.data().train(), TestDir() / "in/a");
  EXPECT_EQ(job.data().test(), std::filesystem::current_path() / "b");
  EXPECT_EQ(LoadJob(kJob, {"data.test=b"}, Paths::kKeep).value().data().test(), "b");
  EXPECT_EQ(LoadServer("", {"name=x"}).value().state_dir(), TestDir() / "state");
}

TEST(LoadConfig, AServerMustBeReachable) {
  EXPECT_EQ(LoadServer("").value().listen(), "127.0.0.1:7000");
  EXPECT_ERROR(LoadServer("listen: '10.0.0.1:1'"), "there is no TLS");
  EXPECT_ERROR(LoadServer("http: '0.0.0.0:1'"), "http is beyond loopback");
  EXPECT_OK(LoadServer("listen: '[::1]:1' http: '127.1.2.3:2'"));
  EXPECT_OK(
      LoadServer("insecure: true listen: '[::]:1' advertise: ['box.lan:1', '[fe80::1%eth0]:1']"));
  EXPECT_ERROR(LoadServer("listen: '0.0.0.0:1'"), "`advertise` must say");
  EXPECT_ERROR(LoadServer("advertise: ['a:1', '[::]:1']"), "is a wildcard");
  EXPECT_ERROR(LoadServer("listen: '7000'"), "is not HOST:PORT");
  EXPECT_ERROR(LoadServer("listen: '::1:7000'"), "is not HOST:PORT");
  EXPECT_ERROR(LoadServer("coordinator: 'a:70000'"), "needs a port");
  EXPECT_ERROR(LoadServer("roles: [SHARD]"), "`coordinator` must give");
}

}  // namespace
}  // namespace tandem
