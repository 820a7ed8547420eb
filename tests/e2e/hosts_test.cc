// A cluster on separate hosts: network namespaces in which each daemon sees only its own folder.

#include <map>
#include <ranges>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/layout/layout.h"
#include "tests/support/cluster.h"
#include "tests/support/toy_data.h"
#include "tools/bench/cluster/network.h"

namespace tandem {
namespace {

class Hosts : public ClusterTest {
 protected:
  void SetUp() override {
    auto network = Network::Create(std::vector<Network::Link>(5, {"100mbit"}));
    if (!network.ok()) GTEST_SKIP() << network.status().message();
    network_ = *std::move(network);
  }

  // Extends a host's launcher, so that `own` is a mount of the folder `name`, and the other hosts'
  // folders are hidden.
  static Words Isolated(Words launcher, const std::string& name) {
    EXPECT_OK(MakeDirectories(TestDir() / "hosts" / name));
    EXPECT_OK(MakeDirectories(TestDir() / "own"));
    launcher.insert(
        launcher.end(),
        {"sh", "-c", R"(mount --bind "hosts/$0" own && mount -t tmpfs none hosts && exec "$@")",
         name, "env", "TANDEM_HOME=own/home", "TANDEM_CACHE=own/cache"});
    return launcher;
  }

  void StartOn(const Words& launcher, const std::string& name, const std::string& executable,
               const std::string& config) {
    Start(executable, absl::StrCat("name: '", name, "' ", config), Isolated(launcher, name));
  }

  static absl::Status AddRules(const Host& host, const std::string& rules) {
    Words command = host.launcher;
    command.insert(command.end(),
                   {"sh", "-c", R"(echo 1 >/proc/sys/net/ipv4/ip_forward && nft -f "$0")",
                    WriteTestFile("rules.nft", rules)});
    return RunCommand(command, 30).status();
  }

  // Makes that host a router, with a private network behind it that no other host has a route to.
  // Returns the launcher of the one machine there.
  Words BehindNat(int host) {
    const std::string router = network_->hosts()[host].launcher.back();
    const std::string inside = network_->AddNamespace().value();
    EXPECT_OK(RunLines({
        absl::StrFormat("ip -n %s link add lan type veth peer name eth0 netns %s", router, inside),
        absl::StrFormat("ip -n %s address add 10.78.0.1/24 dev lan", router),
        absl::StrFormat("ip -n %s link set lan up", router),
        absl::StrFormat("ip -n %s address add 10.78.0.2/24 dev eth0", inside),
        absl::StrFormat("ip -n %s link set eth0 up", inside),
        absl::StrFormat("ip -n %s route add default via 10.78.0.1", inside),
    }));
    EXPECT_OK(AddRules(network_->hosts()[host], R"(table ip nat { chain out {
        type nat hook postrouting priority 100; oifname "eth0" masquerade; }; })"));
    return {"ip", "netns", "exec", inside};
  }

  std::unique_ptr<Network> network_;
};

TEST_F(Hosts, OneCommandOnEachMachineTrainsOnAThirdsFilesThroughOnePort) {
  if (!RunCommand({"nft", "--version"}, 30).ok()) GTEST_SKIP() << "nftables is not installed";
  const std::vector<Host>& hosts = network_->hosts();
  ASSERT_OK(AddRules(hosts[0], R"(table ip filter { chain in {
      type filter hook input priority 0; iifname "eth0" tcp dport != 7000 drop; }; })"));
  const Words first = Isolated(hosts[0].launcher, "first");
  const Words laptop = Isolated(BehindNat(1), "laptop");
  WriteToyData(TestDir() / "hosts/laptop", "x", 500);
  WriteTestFile("job.txtpb", ToyJobText(TestDir()));

  const Program serve({"tandem", "serve", "--host", "10.77.0.1", "--workers", "2"}, first);
  Words tokens;
  ASSERT_TRUE(Eventually([&] {
    tokens = absl::StrSplit(serve.out(), absl::ByAnyChar(" \n"));
    std::erase_if(tokens, [](const std::string& word) { return !word.starts_with("tandem-"); });
    return tokens.size() == 3;
  })) << serve.err();
  const auto join = [](const std::string& token) {
    return Words{"tandem", "join", token, "--set", "device=CPU", "--set", "threads=1"};
  };
  const Program one(join(tokens[0]), Isolated(BehindNat(2), "one"));
  const Program two(join(tokens[1]), Isolated(BehindNat(3), "two"));
  const Words submit = {"submit",   "job.txtpb",     "--upload",
                        "--report", "report.json",   "--join",
                        tokens[2],  "--set",         "data={train:'own/x-images-idx3'}",
                        "--set",    "stop.steps=400"};
  const Finished trained = Tandem(submit, laptop);
  ASSERT_EQ(trained.status, 0) << trained.err << one.err();
  const nlohmann::json report = ReadJson(TestDir() / "report.json");
  EXPECT_GT(report["metrics"]["accuracy"], 0.9);
  EXPECT_EQ(report["workers"].size(), 2);
  EXPECT_EQ(Tandem({"export", report["id"], "--out", "m"}, laptop).status, 0);

  // Each key is in one file, on the machine that made it.
  std::map<Path, std::string> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(TestDir() / "hosts"))
    files[entry] = ReadFile(entry).value_or("");
  int keys = 0;
  for (const auto& [path, key] : files) {
    if (!absl::StrContains(key, "PRIVATE KEY")) continue;
    ++keys;
    EXPECT_EQ(std::ranges::count(files | std::views::values, key), 1) << path;
  }
  EXPECT_EQ(keys, 6)
      << "an authority's, a server's and an administrator's, and one for each other machine";

  // A second shard on the coordinator's machine listens on loopback alone.
  const Program shard({"tandem", "join", Tandem({"invite", "--role", "server"}, first).out,
                       "--host", "127.0.0.1", "--port", "7001", "--dir", "own/second"},
                      first);
  Words again = submit;
  again.insert(again.end(), {"--set", "plan={servers{shards:2}}"});
  const Finished forwarded = Tandem(again, laptop);
  ASSERT_EQ(forwarded.status, 0) << forwarded.err << shard.err();
  EXPECT_EQ(ReadJson(TestDir() / "report.json")["shards"].size(), 2);
  EXPECT_GT(ReadJson(TestDir() / "report.json")["metrics"]["accuracy"], 0.9);
  const Finished doctor = Tandem({"doctor"}, laptop);
  EXPECT_EQ(doctor.status, 0) << doctor.out;
}

TEST_F(Hosts, TrainWithNoSharedFolderAndAWorkerBehindNat) {
  if (!RunCommand({"nft", "--version"}, 30).ok()) GTEST_SKIP() << "nftables is not installed";
  const std::vector<Host>& hosts = network_->hosts();
  const std::string worker =
      "coordinator: '10.77.0.1:7000' device: CPU threads: 1 data_root: 'own'";
  for (const char* name : {"near", "hidden"}) WriteToyData(TestDir() / "hosts" / name, "x", 500);
  StartOn(BehindNat(3), "hidden", "tandem-worker", worker);
  StartOn(hosts[2].launcher, "near", "tandem-worker", worker);
  StartOn(hosts[1].launcher, "second", "tandem-server",
          "insecure: true listen: '10.77.0.2:7000' coordinator: '10.77.0.1:7000'");
  StartOn(hosts[0].launcher, "first", "tandem-server",
          "insecure: true listen: '0.0.0.0:7000' advertise: '10.77.0.1:7000' state_dir: 'own'");

  Words user = hosts[4].launcher;
  user.insert(user.end(), {"env", "TANDEM_COORDINATOR=10.77.0.1:7000"});
  ASSERT_TRUE(Eventually([&] { return Tandem({"status"}, user).status == 0; }));
  WriteTestFile("job.txtpb", ToyJobText(TestDir()) + "plan { servers { shards: 2 } }");
  const Finished submit = Tandem({"submit", "job.txtpb", "--report", "report.json", "--set",
                                  "data={train:'x-images-idx3'}", "--set", "stop.steps=400"},
                                 user);
  ASSERT_EQ(submit.status, 0) << submit.err;
  const nlohmann::json report = ReadJson(TestDir() / "report.json");
  EXPECT_GT(report["metrics"]["accuracy"], 0.9);
  ASSERT_EQ(Tandem({"export", report["id"], "--out", "m"}, user).status, 0);
  EXPECT_EQ(report["model_hash"],
            HashText(HashParameters(0, ReadSafetensors(TestDir() / "m/model.safetensors").values)));
}

TEST_F(Hosts, TheAutomaticModeFollowsTheLinkAndSaysWhy) {
  const std::vector<Host>& hosts = network_->hosts();
  Start("tandem-server", "insecure: true listen: '10.77.0.1:7000'", hosts[0].launcher);
  Start("tandem-worker", "coordinator: '10.77.0.1:7000' device: CPU threads: 1", hosts[1].launcher);
  Words user = hosts[2].launcher;
  user.insert(user.end(), {"env", "TANDEM_COORDINATOR=10.77.0.1:7000"});
  WriteTestFile("job.txtpb", ToyJobText(TestDir()));
  const Words submit = {"submit",
                        "job.txtpb",
                        "--set=workers=1",
                        "--set=model.mlp.hidden=[1024,1024]",
                        "--set=stop.steps=1000000000",
                        "--set=data={train:'train-images-idx3'}",
                        "--set=eval.every_steps=0"};
  std::string id;
  ASSERT_TRUE(Eventually([&] { return !(id = Tandem(submit, user).out).empty(); }));
  id.pop_back();
  const auto says = [&](const char* reason) {
    return Eventually(
        [&] { return Tandem({"status", id}, user).out.find(reason) != std::string::npos; });
  };
  ASSERT_OK(network_->SetRate(1, "200kbit"));
  EXPECT_TRUE(says("the link is slow"));
  ASSERT_OK(network_->SetRate(1, "10gbit"));
  EXPECT_TRUE(Eventually([&] {
    return Tandem({"status", id}, user).out.find("the link is slow") == std::string::npos;
  }));
}

TEST_F(Hosts, BenchQualityComparesSettingsBehindADelayAndDrawsThem) {
  if (!Exists("/dev/net/tun")) GTEST_SKIP() << "there is no /dev/net/tun";
  WriteTestFile("job.txtpb", ToyJobText(TestDir()));
  const Finished bench =
      Tandem({"bench", "quality", "job.txtpb", "--delay", "10", "--device", "cpu", "--set",
              "stop.steps=20", "--try", "<half>: push={half{}}; pull={half{}}; sync={bsp{}}",
              "--plot", "plot.svg", "--workers", "2,3", "--workers-plot", "workers.svg"});
  ASSERT_EQ(bench.status, 0) << bench.err;
  // Half of each of 20 rounds, and a quarter of one to close.
  EXPECT_THAT(bench.out, testing::ContainsRegex("lone worker +1 .*BSP +2 +1.0x .*<half> +2 +1.9x"));
  EXPECT_THAT(ReadFile(TestDir() / "plot.svg").value(),
              testing::HasSubstr(">&lt;half&gt;, 3</text>"));
  EXPECT_THAT(ReadFile(TestDir() / "workers.svg").value(),
              testing::HasSubstr(">lone worker</text>"));
}

TEST_F(Hosts, EachLinkOfACubeCarriesItsShareOfAnAllReduce) {
  const Finished bench =
      Tandem({"bench", "collective", "--levels", "2", "--plan", "bcube", "--rate", "1gbit",
              "--values", "524288", "--repeats", "1", "--json"});
  ASSERT_EQ(bench.status, 0) << bench.err;
  const nlohmann::json row = nlohmann::json::parse(bench.out)["rows"][2];
  EXPECT_EQ(row["payload"], nlohmann::json({0.75, 0.75}));
  EXPECT_GT(row["wire"][0], 0.75);
  EXPECT_LT(row["error"], 1e-6);
}

// The workers name no switches, so the coordinator has only their links' subnets to go by.
TEST_F(Hosts, ACubeIsFoundFromItsSubnetsAndGoesOnWhenALinkIsDown) {
  ASSERT_OK(network_->AddCube(4, 2, ""));
  const std::vector<Host>& hosts = network_->hosts();
  address_ = hosts[0].ip + ":7000";
  StartCoordinator("insecure: true roles: COORDINATOR member_timeout_seconds: 3",
                   hosts[0].launcher);
  for (const Host& host : hosts | std::views::drop(1)) {
    Start(
        "tandem-worker",
        absl::StrFormat(
            "name: '%s' coordinator: '%s' device: CPU threads: 1 insecure: true listen: '%s:7100' "
            "links: ['%s:7100', '%s:7100']",
            host.ip, address_, host.ip, host.links[0], host.links[1]),
        host.launcher);
  }
  WriteTestFile("job.txtpb", ToyJobText(TestDir()));
  const auto ctl = [&](Words words) {
    words.insert(words.end(), {"--coordinator", address_});
    return Tandem(words, hosts[0].launcher).out;
  };
  ctl({"submit", "job.txtpb", "--set", "workers=4", "--set", "plan={bcube{}}", "--set",
       "stop.steps=1000000000"});
  nlohmann::json job;
  const auto reaches = [&](const char* plan, int64_t rounds) {
    return Eventually([&] {
      job = nlohmann::json::parse(ctl({"status", "--json"}))["jobs"][0];
      return job["plan"] == plan && job["rounds"] > rounds;
    });
  };
  ASSERT_TRUE(reaches("BCube(2,2)", 0)) << job;
  ASSERT_OK(RunLines({absl::StrFormat("ip -n %s link set eth2 down", hosts[4].launcher.back())}));
  ASSERT_TRUE(reaches("direct", 0)) << job;
  EXPECT_THAT(job["warning"].get<std::string>(), testing::HasSubstr("the level-1 link of worker"));
  EXPECT_TRUE(reaches("direct", job["rounds"].get<int64_t>() + 5)) << job;
  EXPECT_EQ(job["workers"].size(), 4);
}

TEST_F(Hosts, ReportedBytesAgreeWithInterfaceCounters) {
  WriteTestFile("job.txtpb", ToyJobText(TestDir()));
  const Finished bench =
      Tandem({"bench", "train", "job.txtpb", "--json", "--rate", "1gbit", "--device", "cpu",
              "--set", "model.mlp.hidden=[1024,512]", "--set", "push.top_k.density=0.2", "--set",
              "sync={losp{max_steps:2}}", "--set", "stop.steps=30"});
  ASSERT_EQ(bench.status, 0) << bench.err;
  const nlohmann::json trial = nlohmann::json::parse(bench.out)["trials"][0];
  const double reported =
      trial["link"]["bytes_pushed"].get<double>() + trial["link"]["bytes_pulled"].get<double>();
  EXPECT_GT(trial["interface_bytes"], reported);
  EXPECT_LT(trial["interface_bytes"], 1.15 * reported);
}

}  // namespace
}  // namespace tandem
