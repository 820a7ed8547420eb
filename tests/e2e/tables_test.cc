// Embedding tables and relays, with real processes.

#include <algorithm>
#include <array>
#include <csignal>

#include "common/checkpoint/safetensors.h"
#include "google/protobuf/text_format.h"
#include "kernels/cpu/cpu_device.h"
#include "tests/support/cluster.h"
#include "tests/support/reference_deepfm.h"
#include "tests/support/toy_data.h"
#include "worker/data/load_data.h"
#include "worker/learner/learner.h"

namespace tandem {
namespace {

using testing::HasSubstr;

constexpr int kWidth = 4;
constexpr char kExactSgd[] =
    "sync { bsp {} } optimizer { sgd {} learning_rate: 0.1 } table { sgd {} learning_rate: 0.5 } ";

struct Exported {
  explicit Exported(const Path& path) {
    const SafetensorsFile file = SafetensorsFile::Open(path).value();
    for (const char* name :
         {"bias", "deep.0.weight", "deep.0.bias", "deep.2.weight", "deep.2.bias"}) {
      const std::vector<float> values = file.Read(name).value();
      weights.insert(weights.end(), values.begin(), values.end());
    }
    EXPECT_OK(file.ReadTable(kWidth, [&](const RowBlock& block) {
      for (size_t i = 0; i < block.keys.size(); ++i)
        EXPECT_TRUE(rows.try_emplace(block.keys[i], &block.values[i * kWidth],
                                     &block.values[i * kWidth] + kWidth)
                        .second);
      return absl::OkStatus();
    }));
  }

  template <typename Other>
  double DistanceTo(const Other& other) const {
    EXPECT_EQ(rows.size(), other.rows.size());
    double largest = 0;
    for (size_t i = 0; i < weights.size(); ++i)
      largest = std::max(largest, std::abs(weights[i] - other.weights.at(i)));
    for (const auto& [key, row] : rows) {
      for (int i = 0; i < kWidth; ++i)
        largest = std::max(largest, std::abs(row[i] - other.rows.at(key)[i]));
    }
    std::cout << "largest difference: " << largest << "\n";
    return largest;
  }

  std::vector<double> weights;
  std::map<uint64_t, std::vector<double>> rows;
};

class Tables : public ClusterTest {
 protected:
  static Job JobWith(const std::string& changes) {
    return Parse<Job>(ToyTableJobText(TestDir()) + changes);
  }

  static Finished TryRun(const std::string& dir, const std::string& changes, int servers = 2) {
    std::string text;
    EXPECT_TRUE(google::protobuf::TextFormat::PrintToString(JobWith(changes), &text));
    WriteTestFile("job.txtpb", text);
    return Tandem({"run", "job.txtpb", "--dir", dir, "--report", "report.json", "--device", "cpu",
                   "--threads", "1", "--servers", absl::StrCat(servers)});
  }
  static nlohmann::json Run(const std::string& dir, const std::string& changes, int servers = 2) {
    const Finished run = TryRun(dir, changes, servers);
    EXPECT_EQ(run.status, 0) << run.err;
    return ReadJson(TestDir() / "report.json");
  }

  // Returns the second shard.
  Program& StartAll() {
    StartCoordinator();
    StartWorker("a");
    worker_ = &StartWorker("b");
    return StartShard();
  }
  // Each has a name of its own.
  Program& AddShard() {
    return Start("tandem-server", "listen: '127.0.0.1:0' coordinator: '" + address_ + "'");
  }
  // Returns once that many shards have equal shares of the ranges and of their backups, and the
  // job has trained on.
  void AwaitEvenLoad(const std::string& id, int shards) {
    Await(id, [&](const JobStatus& job) {
      return job.shards_size() == shards &&
             std::ranges::all_of(job.shards(), [&](const ShardStatus& shard) {
               return shard.table().ranges() == 12 / shards &&
                      shard.table().backup_ranges() == 12 / shards;
             });
    });
    AwaitProgress(id, 2);
  }
  Exported Export(const std::string& id) {
    return Exported(client().Export(id, TestDir() / id).value());
  }

  // The job cannot end before `fault` has struck: it runs until then, and is made finite after.
  JobStatus RunThrough(const std::string& changes,
                       absl::FunctionRef<void(const std::string&)> fault) {
    const std::string id =
        client().Submit(JobWith(changes + " stop { steps: 1000000000 }")).value();
    fault(id);
    AwaitProgress(id, 2);
    const JobStatus stopped = Cancel(id);
    const int64_t steps =
        (stopped.checkpoint_round() + 10) * (JobWith(changes).sync().has_bsp() ? 1 : 3);
    EXPECT_OK(client().Resume(id, JobWith(absl::StrCat(changes, " stop { steps: ", steps, " }"))));
    return AwaitEnd(id);
  }

  JobStatus RunUnbroken(const std::string& changes, const JobStatus& as_long_as) {
    return AwaitEnd(client()
                        .Submit(JobWith(absl::StrCat(
                            changes, " stop { steps: ", std::llround(as_long_as.steps()), " }")))
                        .value());
  }

  Program* worker_ = nullptr;
};

TEST_F(Tables, WithNoStalenessTrainingEqualsOneProcessOnAnyShards) {
  const std::string changes =
      absl::StrCat(kExactSgd, "workers: 3 batch_size: 4 stop { steps: 12 }");
  const nlohmann::json report = Run("three", changes, 3);
  EXPECT_EQ(Run("one", changes, 1)["model_hash"], report["model_hash"]);

  const Job job = JobWith(changes);
  const JobData data = LoadData(job, "").value();
  ReferenceDeepFm reference(
      job, Learner::Create(job, 0, data, NewCpuDevice(1).get()).value()->layout(), data);
  reference.Train();
  EXPECT_LT(Exported(TestDir() / "three/model.safetensors").DistanceTo(reference), 1e-6);
  EXPECT_EQ(report["table_rows"], reference.rows.size());
  double loss = 0;
  Example example;
  for (int64_t i = 0; i < data.test->size(); ++i) {
    ASSERT_OK(data.test->Read(i, std::nullopt, example));
    loss += reference.Loss(example) / static_cast<double>(data.test->size());
  }
  EXPECT_NEAR(report["metrics"]["loss"].get<double>(), loss, 1e-6);
}

TEST_F(Tables, EachModelLearnsAndItsFileGivesTheJobsMetric) {
  const std::string own_test =
      absl::StrCat("data { test: '", (TestDir() / "rows.csv").string(), "' } ");
  const nlohmann::json report =
      Run("out", own_test + "table { pull { raw {} } } plan { libra {} }");
  EXPECT_GT(report["metrics"]["auc"], 0.97);
  const nlohmann::json again =
      nlohmann::json::parse(Tandem({"eval", "out", "rows.csv", "--json"}).out);
  for (const char* metric : {"auc", "loss"})
    EXPECT_NEAR(again[metric].get<double>(), report["metrics"][metric].get<double>(), 1e-6);
  WriteTestFile("new.csv", "tag,item,user,x\nunseen,i3,u1,2\nt1,i3,u2,2\n");
  EXPECT_THAT(Tandem({"predict", "out", "new.csv"}).out,
              testing::MatchesRegex("prediction,probability\n1,0.[0-9]*\n0,0.[0-9]*\n"));

  // Only pairs tell the label.
  const auto model = [](const char* kind) {
    return Words{"run",         "job.txtpb", "--report",
                 "report.json", "--set",     absl::StrCat("model={", kind, "}")};
  };
  ASSERT_EQ(Tandem(model("factorization_machine{factors:3}")).status, 0);
  EXPECT_GT(ReadJson(TestDir() / "report.json")["metrics"]["auc"], 0.95);
  ASSERT_EQ(Tandem(model("sparse_linear{}")).status, 0);
  EXPECT_THAT(ReadJson(TestDir() / "report.json")["metrics"]["auc"].get<double>(),
              testing::DoubleNear(0.72, 0.1));
  Words ratings = model("matrix_factorization{factors:3}");
  ratings.insert(ratings.end(),
                 {"--set", "data.label=label", "--set", "data.ignore=x", "--dir", "ratings"});
  ASSERT_EQ(Tandem(ratings).status, 0);
  EXPECT_LT(ReadJson(TestDir() / "report.json")["metrics"]["rmse"], 0.25);
  WriteTestFile("pairs.csv", "u1,i3\n");
  EXPECT_THAT(Tandem({"predict", "ratings", "pairs.csv"}).out,
              testing::MatchesRegex("prediction\n(0.[89]|1.[01])[0-9]*\n"));
}

TEST_F(Tables, ARunGoesOnOnOtherShardsAsIfUnbroken) {
  const std::string exact = "sync { bsp {} } table { adam {} } ";
  Run("out", exact + "stop { steps: 30 }", 2);
  const nlohmann::json resumed = Run("out", exact + "stop { steps: 60 }", 3);
  EXPECT_EQ(resumed["resumed_from_round"], 30);
  EXPECT_EQ(resumed["model_hash"], Run("unbroken", exact + "stop { steps: 60 }", 1)["model_hash"]);
}

TEST_F(Tables, ShardsThatAreKilledOrAddedChangeNothing) {
  Program* shard = &StartAll();
  Program* other = &AddShard();
  ASSERT_TRUE(AwaitMembers(5));
  const std::string changes = "sync { bsp {} } table { adam {} } checkpoint { every_rounds: 50 }";
  const JobStatus broken = RunThrough(changes, [&](const std::string& id) {
    for (int fault = 0; fault < 3; ++fault) {
      AwaitEvenLoad(id, 3);
      shard->Signal(SIGKILL);
      AwaitEvenLoad(id, 2);
      shard = std::exchange(other, &AddShard());
    }
    AwaitEvenLoad(id, 3);
    EXPECT_THAT(Logs(id), testing::AllOf(HasSubstr("backups take over"),
                                         testing::Not(HasSubstr("starts again"))));
  });
  EXPECT_EQ(broken.model_hash(), RunUnbroken(changes, broken).model_hash());
}

TEST_F(Tables, LosingBothCopiesGoesBackToTheCheckpointAndSaysSo) {
  StartCoordinator("roles: COORDINATOR");
  StartWorker("a");
  StartWorker("b");
  const std::array shards = {&AddShard(), &AddShard()};
  const std::string id = client()
                             .Submit(JobWith("plan { servers { shards: 2 } } checkpoint { "
                                             "every_rounds: 5 } stop { steps: 1000000000 }"))
                             .value();
  AwaitEvenLoad(id, 2);
  Await(id, [](const JobStatus& job) { return job.has_checkpoint_round(); });
  for (Program* shard : shards) shard->Signal(SIGKILL);
  Await(id, [](const JobStatus& job) { return job.state() == JobStatus::QUEUED; });
  EXPECT_THAT(Logs(id), HasSubstr("of which no other copy is left; the job starts again"));
  AddShard();
  AddShard();
  EXPECT_GT(AwaitProgress(id, 2).resumed_from_round(), 0);
}

TEST_F(Tables, ACheckpointOfChangedRowsResumesAndExportsAsAWholeOne) {
  StartAll();
  const std::string changes =
      "sync { bsp {} } batch_size: 2 checkpoint { every_rounds: 2 keep: 1 }";
  const std::string id = client().Submit(JobWith(changes + " stop { steps: 1000000000 }")).value();
  Await(id, [](const JobStatus& job) { return job.checkpoint_round() > 1000; });
  // Now and then a checkpoint is whole, and the first after a start always is.
  const Path folder = TestDir() / "state/jobs" / id / "checkpoints";
  const auto folders = [&] {
    return std::distance(std::filesystem::directory_iterator(folder), {});
  };
  Await(id, [&](const JobStatus& /*job*/) { return folders() > 3; });
  const int64_t rounds = Cancel(id).checkpoint_round();
  const auto until = [&](int64_t steps) {
    return JobWith(absl::StrCat(changes, " stop { steps: ", steps, " }"));
  };
  const std::string whole = AwaitEnd(client().Submit(until(rounds)).value()).id();
  EXPECT_EQ(Export(id).DistanceTo(Export(whole)), 0);
  ASSERT_OK(client().Resume(id, until(rounds + 20)));
  const JobStatus resumed = AwaitEnd(id);
  EXPECT_EQ(resumed.model_hash(), RunUnbroken(changes, resumed).model_hash());
}

TEST_F(Tables, OthersTrainAndEvaluateBesideAFrozenWorker) {
  StartCoordinator("member_timeout_seconds: 600");
  StartShard();
  StartRelay();
  StartWorker("a");
  StartWorker("b");
  Program& frozen = StartWorker("c");
  ASSERT_TRUE(AwaitMembers(6));
  // On a busy machine, any worker may happen to have over 40% of the recent examples.
  const std::string id =
      client()
          .Submit(JobWith("workers: 3 sync { losp { min_steps: 4 quorum: 0.1 } } "
                          "plan { libra {} } stop { steps: 1000000000 }"))
          .value();
  const JobStatus before = Await(id, [](const JobStatus& job) {
    return job.relays_size() == 1 && job.relays(0).updates().taken() > 2000;
  });
  frozen.Signal(SIGSTOP);
  const JobStatus without = Await(id, [&](const JobStatus& job) {
    return job.workers(2).lag_rounds() > 100 &&
           job.workers(0).replica_round() > before.rounds() + 100;
  });
  EXPECT_GT(without.metrics().auc(), 0.9);
  frozen.Signal(SIGCONT);
  Await(id,
        [&](const JobStatus& job) { return job.workers(2).replica_round() > without.rounds(); });
  EXPECT_THAT(Logs(id), testing::Not(HasSubstr("worker c")));
}

TEST_F(Tables, ABatchTooLargeForOneFrameIsSentInSeveral) {
  std::string rows = "user,item,label\n";
  for (int row = 0; row < 8000; ++row)
    absl::StrAppend(&rows, "u", row % 4000, ",i", row % 3999, ",", row % 2, "\n");
  const std::string wide = absl::StrCat(
      kExactSgd, "model { factorization_machine { factors: 1023 } } batch_size: 4000 workers: 1 ",
      "stop { steps: 3 } data { train: '", WriteTestFile("wide.csv", rows).string(), "' }");
  EXPECT_EQ(Run("one", wide, 1)["model_hash"], Run("three", wide, 3)["model_hash"]);
}

TEST_F(Tables, BackupsGiveWayToRows) {
  const nlohmann::json report =
      Run("out", "model { deepfm { machine { factors: 511 } } } table { memory_mb: 1 }");
  EXPECT_THAT(report["warning"].get<std::string>(), HasSubstr("no room for its backups"));
  EXPECT_GT(report["table_rows"], 300);
}

TEST_F(Tables, WithOneCopyLosingAShardGoesBackToTheCheckpointAndLosesNothingElse) {
  Program& shard = StartAll();
  ASSERT_TRUE(AwaitMembers(4));
  const std::string changes =
      "sync { losp { min_steps: 3 merge_after: 1 } } table { staleness: 0 copies: 1 } "
      "checkpoint { every_rounds: 50 }";
  const JobStatus broken = RunThrough(changes, [&](const std::string& id) {
    Await(id, [](const JobStatus& job) { return job.has_checkpoint_round(); });
    shard.Signal(SIGKILL);
    Await(id, [](const JobStatus& job) { return job.state() == JobStatus::QUEUED; });
    StartShard();
    EXPECT_THAT(Logs(id), HasSubstr("had part of the table"));
  });
  EXPECT_EQ(broken.model_hash(), RunUnbroken(changes, broken).model_hash());
}

TEST_F(Tables, ThroughARelayThatIsKilledTheResultIsTheDirectOne) {
  StartAll();
  Program& relay = StartRelay();
  const std::string changes =
      absl::StrCat(kExactSgd,
                   "plan { libra { shards: 2 hot_keys: 100 } } table { learning_rate: 0.05 } "
                   "optimizer { learning_rate: 0.001 }");
  const JobStatus relayed = RunThrough(changes, [&](const std::string& id) {
    const JobStatus job = Await(id, [](const JobStatus& job) {
      return job.relays_size() == 1 && job.relays(0).updates().taken() > 2000;
    });
    EXPECT_LT(job.relays(0).updates().passed(), 0.8 * job.relays(0).updates().taken());
    EXPECT_LT(job.relays(0).pulls().passed(), 0.8 * job.relays(0).pulls().taken());
    EXPECT_EQ(job.relays(0).chunks().taken(), 2 * job.relays(0).chunks().passed());
    relay.Signal(SIGKILL);
    Await(id, [](const JobStatus& job) { return job.relays().empty(); });
    EXPECT_THAT(Logs(id), testing::AllOf(HasSubstr("it is bypassed"),
                                         testing::Not(HasSubstr("starts again"))));
  });
  // One update of a row moves it by about 1e-3.
  EXPECT_LT(Export(relayed.id()).DistanceTo(Export(RunUnbroken(changes, relayed).id())), 2e-5);
}

TEST_F(Tables, WorkersComeAndGoAndTheModelCanBeExportedMeanwhile) {
  StartAll();
  StartRelay();
  const std::string id =
      client()
          .Submit(JobWith("min_workers: 1 plan { libra {} } stop { steps: 1000000000 }"))
          .value();
  const JobStatus job = Await(id, [](const JobStatus& job) { return job.steps() > 500; });
  worker_->Signal(SIGKILL);
  AwaitProgress(id, 1);
  StartWorker("c");
  EXPECT_FALSE(AwaitProgress(id, 2).has_resumed_from_round());
  EXPECT_EQ(Export(id).rows.size(), job.table_rows());
  // Now the newest model is the checkpoint's.
  ASSERT_TRUE(Cancel(id).has_checkpoint_round());
  EXPECT_EQ(Export(id).rows.size(), job.table_rows());
  EXPECT_GT(nlohmann::json::parse(Tandem({"eval", id, "rows.csv", "--json"}).out)["auc"], 0.95);
}

TEST_F(Tables, AFullTableFailsItsJobUnlessKeysMayBeLeftOutAndGoesOnWithMoreRoom) {
  StartAll();
  const std::string id =
      client()
          .Submit(JobWith("model { deepfm { machine { factors: 1023 } } } table { memory_mb: 1 }"))
          .value();
  const JobStatus full = AwaitEnd(id);
  EXPECT_EQ(full.state(), JobStatus::FAILED);
  EXPECT_THAT(full.error(), HasSubstr("table.when_full"));
  for (const ShardStatus& shard : full.shards()) EXPECT_EQ(shard.table().evicted(), 0);
  ASSERT_EQ(Ctl({"resume", id, "--wait", "--set", "table.memory_mb=0"}).status, 0);
  EXPECT_EQ(AwaitEnd(id).resumed_from_round(), full.checkpoint_round());
  EXPECT_GT(AwaitEnd(id).table_rows(), 300);
}

TEST_F(Tables, AFullTableSaysSoAndACheckpointThatDoesNotFitIsNotCut) {
  const std::string wide = "model { deepfm { machine { factors: 1023 } } } stop { steps: 30 } ";
  for (const auto& [choice, what] :
       {std::pair{"EVICT", "rows are evicted"}, {"REFUSE", "new keys are refused"}}) {
    const nlohmann::json report =
        Run(choice, absl::StrCat(wide, "table { memory_mb: 1 when_full: ", choice, " }"), 1);
    EXPECT_THAT(report["warning"].get<std::string>(), HasSubstr(what));
    EXPECT_EQ(report["table_rows"], 127);
  }
  Run("out", wide + "table { memory_mb: 1 }", 3);
  const Finished fewer = TryRun("out", wide + "table { memory_mb: 1 } stop { steps: 40 }", 1);
  EXPECT_EQ(fewer.status, 1);
  EXPECT_THAT(fewer.err, HasSubstr("raise table.memory_mb, or use more shards"));
}

TEST_F(Tables, AModelThatIsWorseThanAConstantGetsAWarning) {
  EXPECT_THAT(
      Run("out", "table { learning_rate: 100 } stop { steps: 5 }")["warning"].get<std::string>(),
      HasSubstr("try a lower table.learning_rate"));
}

TEST_F(Tables, WhatCannotWorkIsRefused) {
  for (const auto& [changes, error] :
       {std::pair{"accumulation: 2", "must be 1 for a model with a table"},
        {"table { pull { top_k {} } }", "must be raw or half"},
        {"data { label: 'user' }", "one of two classes, and the data has 8"}}) {
    const Finished run = TryRun("out", changes);
    EXPECT_EQ(run.status, 2);
    EXPECT_THAT(run.err, HasSubstr(error));
  }
}

}  // namespace
}  // namespace tandem
