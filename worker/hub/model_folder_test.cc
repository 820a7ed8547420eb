#include "worker/hub/model_folder.h"

#include <openssl/sha.h>

#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>
#include <regex>
#include <thread>
#include <utility>

#include "absl/strings/escaping.h"
#include "common/base/hub_name.h"
#include "httplib.h"
#include "tests/support/expect.h"
#include "worker/hub/settings.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using Request = httplib::Request;
using Response = httplib::Response;

constexpr char kModel[] = "acme/tiny";
constexpr char kCommit[] = "0123456789abcdef0123456789abcdef01234567";
constexpr char kNextCommit[] = "fedcba9876543210fedcba9876543210fedcba98";
constexpr char kWeights[] = "model.safetensors";
constexpr char kIndex[] = "model.safetensors.index.json";

std::string Sha256(const std::string& data) {
  std::string digest(32, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(data.data()), data.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return absl::BytesToHexString(digest);
}

std::string Contents(const absl::StatusOr<Path>& path) {
  return path.ok() ? ReadFile(*path).value_or("unreadable") : path.status().ToString();
}

// An HTTP server on loopback that records its requests.
class TestServer {
 public:
  explicit TestServer(const httplib::Server::Handler& handler) {
    server_.Get(".*", [this, handler](const Request& request, Response& response) {
      const std::lock_guard lock(mutex_);
      if (request.method == "GET") ranges_.push_back(request.get_header_value("Range"));
      tokens_.push_back(request.get_header_value("Authorization"));
      handler(request, response);
    });
    url_ = absl::StrCat("http://127.0.0.1:", server_.bind_to_any_port("127.0.0.1"));
    thread_ = std::thread([this] { server_.listen_after_bind(); });
    server_.wait_until_ready();
  }
  ~TestServer() { Stop(); }

  void Stop() {
    if (!thread_.joinable()) return;
    server_.stop();
    thread_.join();
  }

  // Runs `change` while no handler runs.
  void Update(absl::FunctionRef<void()> change) {
    const std::lock_guard lock(mutex_);
    change();
  }

  const std::string& url() const { return url_; }
  // The Range header of each GET request.
  std::vector<std::string> ranges() {
    const std::lock_guard lock(mutex_);
    return ranges_;
  }
  // The Authorization header of each request.
  std::vector<std::string> tokens() {
    const std::lock_guard lock(mutex_);
    return tokens_;
  }

 private:
  httplib::Server server_;
  std::string url_;
  std::thread thread_;
  std::mutex mutex_;
  std::vector<std::string> ranges_;
  std::vector<std::string> tokens_;
};

class ModelFolderTest : public ::testing::Test {
 protected:
  // Runs after the usual handler, and may change its response.
  using Override = std::function<void(const Request&, Response&)>;

  ModelFolderTest() {
    for (const char* name :
         {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN",
          "HF_TOKEN_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_OFFLINE",
          "TRANSFORMERS_OFFLINE", "HF_HUB_ETAG_TIMEOUT", "http_proxy", "HTTP_PROXY", "all_proxy",
          "ALL_PROXY", "no_proxy", "NO_PROXY"}) {
      unsetenv(name);
    }
    setenv("HF_HOME", home_.c_str(), 1);
    setenv("HF_ENDPOINT", (hub_.url() + "/").c_str(), 1);
    for (int i = 0; weights_.size() < 3000; ++i) absl::StrAppend(&weights_, i, " ");
    Publish("config.json", "{}");
    Publish(kWeights, weights_);
  }

  void Serve(const Request& request, Response& response) {
    std::smatch match;
    const std::regex pattern("/acme/tiny/resolve/(refs/pr/1|[^/]+)/(.+)$");
    if (!std::regex_search(request.path, match, pattern)) {
      Fail(response, 401, "RepoNotFound");
    } else if (match[1] != "main" && match[1] != "refs/pr/1" && match[1].length() != 40) {
      Fail(response, 404, "RevisionNotFound");
    } else {
      response.set_header("X-Repo-Commit", match[1].length() == 40 ? match[1].str() : main_);
      if (const auto file = files_.find(match[2]); file == files_.end()) {
        Fail(response, 404, "EntryNotFound");
      } else {
        response.set_header("ETag", "\"" + Sha256(file->second) + "\"");
        response.set_content(file->second, "application/octet-stream");
      }
    }
    if (override_ != nullptr) override_(request, response);
  }

  static void Fail(Response& response, int status, const std::string& reason) {
    response.status = status;
    SetHeader(response, "X-Error-Code", reason);
  }

  static void SetHeader(Response& response, const std::string& name, const std::string& value) {
    response.headers.erase(name);
    if (!value.empty()) response.set_header(name, value);
  }

  // Makes the server close the connection after `bytes` bytes of the body.
  static void CutAfter(size_t bytes, Response& response) {
    const std::string body = std::exchange(response.body, "");
    response.set_content_provider(body.size(), "application/octet-stream",
                                  [=](size_t offset, size_t length, httplib::DataSink& sink) {
                                    sink.write(body.data() + offset, std::min(length, bytes));
                                    return length <= bytes;
                                  });
  }

  void Publish(const std::string& file, const std::string& contents) {
    hub_.Update([&] { files_[file] = contents; });
  }
  void Unpublish(const std::string& file) {
    hub_.Update([&] { files_.erase(file); });
  }
  void SetOverride(const Override& change) {
    hub_.Update([&] { override_ = change; });
  }

  absl::StatusOr<ModelFolder> Open(const std::string& name = kModel) {
    return ModelFolder::Open(name, options_);
  }
  absl::StatusOr<Path> Get(const std::string& file, const std::string& name = kModel) {
    ASSIGN_OR_RETURN(const ModelFolder model, Open(name));
    return model.Get(file);
  }
  absl::StatusOr<std::vector<Path>> WeightFiles(const std::string& name = kModel) {
    ASSIGN_OR_RETURN(const ModelFolder model, Open(name));
    return model.WeightFiles();
  }

  static void Put(const Path& path, const std::string& contents) {
    ASSERT_OK(MakeDirectories(path.parent_path()));
    ASSERT_OK(WriteFile(path, contents));
  }

  Path Blob() const { return cache_ / "blobs" / Sha256(weights_); }
  Path Partial() const { return Blob().string() + ".incomplete"; }

  const Path root_ = TestDir();
  const Path home_ = root_ / "home";
  const Path cache_ = home_ / "hub/models--acme--tiny";
  ModelFolder::Options options_ = {.root = root_};
  std::string weights_;
  std::string main_ = kCommit;
  std::map<std::string, std::string> files_;
  Override override_;
  TestServer hub_{[this](const Request& request, Response& response) { Serve(request, response); }};
};

TEST(HubNameTest, FollowsTheHubsRules) {
  for (const char* name : {"a/b", "Qwen/Qwen2.5-0.5B", "a_/_b@v1.0", "a/b@refs/pr/1"}) {
    EXPECT_TRUE(IsHubName(name)) << name;
  }
  for (const char* name :
       {"", "gpt2", "/a", "a/", "a/b/c", "./a", "../a", "a/b--c", "a/b..c", "a/-b", "a/b.", "a/b c",
        "a/b.git", "a/b.safetensors", "a/b@", "a/b@../c", "a/b@/c", "a/b@c@d", "a@b/c"}) {
    EXPECT_FALSE(IsHubName(name)) << name;
  }
  EXPECT_FALSE(IsHubName("a/" + std::string(97, 'b')));
}

TEST_F(ModelFolderTest, LocatesTheCacheFromTheEnvironment) {
  const auto cache = [] { return hf::Settings::FromEnvironment()->cache; };
  EXPECT_EQ(cache(), home_ / "hub");
  unsetenv("HF_HOME");
  unsetenv("XDG_CACHE_HOME");
  setenv("HOME", root_.c_str(), 1);
  EXPECT_EQ(cache(), root_ / ".cache/huggingface/hub");
  setenv("XDG_CACHE_HOME", "~/xdg", 1);
  EXPECT_EQ(cache(), root_ / "xdg/huggingface/hub");
  setenv("HF_HUB_CACHE", "${HOME}/$NOT_SET/$", 1);
  EXPECT_EQ(cache(), root_ / "$NOT_SET/$");
  setenv("HF_ENDPOINT", "localhost", 1);
  EXPECT_ERROR(Open(), "HF_ENDPOINT must start with");
}

TEST_F(ModelFolderTest, DownloadsIntoTheSharedLayout) {
  ASSERT_OK(Open());
  EXPECT_THAT(hub_.ranges(), IsEmpty());
  const Path link = cache_ / "snapshots" / kCommit / kWeights;
  EXPECT_THAT(WeightFiles().value(), ElementsAre(link));
  EXPECT_EQ(Contents(link), weights_);
  EXPECT_EQ(fs::read_symlink(link), "../../blobs/" + Sha256(weights_));
  EXPECT_EQ(Contents(cache_ / "refs/main"), kCommit);
  EXPECT_FALSE(Exists(Partial()));

  Publish("sub/a #1?.txt", "nested");
  Publish("empty", "");
  EXPECT_EQ(Contents(Get("sub/a #1?.txt", "acme/tiny@refs/pr/1")), "nested");
  EXPECT_EQ(Contents(cache_ / "refs/refs/pr/1"), kCommit);
  EXPECT_EQ(Contents(Get("empty")), "");
}

TEST_F(ModelFolderTest, UsesCachedFilesAndBlobs) {
  ASSERT_OK(Get(kWeights));
  const size_t requests = hub_.tokens().size();
  EXPECT_EQ(Contents(Get(kWeights, absl::StrCat(kModel, "@", kCommit))), weights_);
  EXPECT_EQ(hub_.tokens().size(), requests);
  hub_.Update([&] { main_ = kNextCommit; });
  EXPECT_EQ(Get(kWeights).value(), cache_ / "snapshots" / kNextCommit / kWeights);
  EXPECT_EQ(Contents(cache_ / "refs/main"), kNextCommit);
  EXPECT_EQ(hub_.ranges().size(), 1);
  fs::remove(Blob());
  EXPECT_EQ(Contents(Get(kWeights)), weights_);
}

TEST_F(ModelFolderTest, StaysAtTheCommitItOpened) {
  const ModelFolder model = Open().value();
  hub_.Update([&] { main_ = kNextCommit; });
  EXPECT_EQ(model.Get(kWeights).value(), cache_ / "snapshots" / kCommit / kWeights);
  SetOverride([](auto&, Response& response) { SetHeader(response, "X-Repo-Commit", kNextCommit); });
  EXPECT_ERROR(model.Get("config.json"), "another commit");
}

TEST_F(ModelFolderTest, RecordsMissingFiles) {
  const ModelFolder model = Open().value();
  EXPECT_EQ(model.Find("vocab.json").value(), std::nullopt);
  EXPECT_TRUE(Exists(cache_ / ".no_exist" / kCommit / "vocab.json"));
  hub_.Stop();
  EXPECT_ERROR(model.Get("vocab.json"),
               "NOT_FOUND: acme/tiny: revision main has no file vocab.json");
}

TEST_F(ModelFolderTest, AcceptsAMirrorsUnexplainedRefusals) {
  const ModelFolder model = Open().value();
  for (const int status : {403, 404}) {
    SetOverride([status](auto&, Response& response) { Fail(response, status, ""); });
    EXPECT_EQ(model.Find("vocab.json").value(), std::nullopt);
    EXPECT_ERROR(model.Get("vocab.json"), "vocab.json");
    EXPECT_ERROR(Open(), "no such model or revision");
  }
  EXPECT_FALSE(Exists(cache_ / ".no_exist"));
}

TEST_F(ModelFolderTest, SendsNothingOffline) {
  ASSERT_OK(Get(kWeights));
  const size_t requests = hub_.tokens().size();
  setenv("HF_HUB_OFFLINE", "yes", 1);
  EXPECT_OK(WeightFiles());
  EXPECT_EQ(Open()->Find("vocab.json").value(), std::nullopt);
  EXPECT_ERROR(Get("config.json"), "config.json is not in the cache: HF_HUB_OFFLINE");
  EXPECT_ERROR(Open("acme/other"), "the model is not in the cache: HF_HUB_OFFLINE");
  EXPECT_EQ(hub_.tokens().size(), requests);
}

TEST_F(ModelFolderTest, FallsBackOnTheCacheWithoutTheHub) {
  ASSERT_OK(Get("config.json"));
  SetOverride([](auto&, Response& response) { response.status = 503; });
  EXPECT_EQ(Contents(Get("config.json")), "{}");
  hub_.Stop();
  setenv("HF_HUB_ETAG_TIMEOUT", "0.2", 1);
  EXPECT_EQ(Contents(Get("config.json")), "{}");
  EXPECT_TRUE(absl::IsUnavailable(WeightFiles().status()));
  EXPECT_TRUE(absl::IsUnavailable(Open("acme/other").status()));
}

TEST_F(ModelFolderTest, RetriesABusyHub) {
  SetOverride([first = true](auto&, Response& response) mutable {
    if (std::exchange(first, false)) response.status = 429;
  });
  EXPECT_OK(Open());
}

TEST_F(ModelFolderTest, ResumesAfterACutConnection) {
  SetOverride([](auto&, Response& response) { CutAfter(1200, response); });
  EXPECT_EQ(Contents(Get(kWeights)), weights_);
  EXPECT_THAT(hub_.ranges(), ElementsAre("", "bytes=1200-", "bytes=2400-"));
}

TEST_F(ModelFolderTest, ResumesACancelledDownloadInALaterCall) {
  SetOverride([](auto&, Response& response) { CutAfter(1200, response); });
  options_.cancelled = [&] { return Exists(Partial()) && fs::file_size(Partial()) == 1200; };
  EXPECT_TRUE(absl::IsCancelled(Get(kWeights).status()));
  EXPECT_FALSE(Exists(Blob()));
  options_.cancelled = nullptr;
  SetOverride(nullptr);
  EXPECT_EQ(Contents(Get(kWeights)), weights_);
  EXPECT_THAT(hub_.ranges(), ElementsAre("", "bytes=1200-"));
}

TEST_F(ModelFolderTest, StartsOverIfThePartialFileIsDamaged) {
  for (const size_t size : {size_t{10}, weights_.size(), weights_.size() + 1}) {
    fs::remove(Blob());
    Put(Partial(), std::string(size, 'x'));
    EXPECT_EQ(Contents(Get(kWeights)), weights_);
  }
}

TEST_F(ModelFolderTest, StartsOverIfTheServerIgnoresTheRange) {
  Put(Partial(), weights_.substr(0, 10));
  SetOverride([](const Request& request, Response& response) {
    const_cast<Request&>(request).ranges.clear();
    response.status = 200;
  });
  EXPECT_EQ(Contents(Get(kWeights)), weights_);
  EXPECT_THAT(hub_.ranges(), ElementsAre("bytes=10-"));
}

TEST_F(ModelFolderTest, DiscardsACorruptDownload) {
  SetOverride([](auto&, Response& response) { response.body[0] = 'x'; });
  EXPECT_ERROR(Get(kWeights), "model.safetensors: the download does not match its SHA-256");
  SetOverride([](auto&, Response& response) { response.set_header("X-Linked-Size", "100"); });
  EXPECT_ERROR(Get(kWeights), "is too long");
  EXPECT_TRUE(fs::is_empty(cache_ / "blobs"));
}

TEST_F(ModelFolderTest, ExplainsAFullOrUnusableDisk) {
  SetOverride([](auto&, Response& response) {
    response.set_header("X-Linked-Size", "9000000000000000000");
  });
  EXPECT_ERROR(Get(kWeights), "free some space");
  setenv("HF_HUB_CACHE", WriteTestFile("plain", "").c_str(), 1);
  EXPECT_ERROR(Get(kWeights), "a folder that this user may write");
}

TEST_F(ModelFolderTest, ReportsProgressOfLargeDownloads) {
  std::vector<std::string> lines;
  options_.progress = [&](const std::string& line) { lines.push_back(line); };
  Publish("large", std::string(10 << 20, 'x'));
  ASSERT_OK(Get("large"));
  ASSERT_THAT(lines, Not(IsEmpty()));
  EXPECT_EQ(lines[0], "Downloading large: 0 of 10 MB");
  lines.clear();
  ASSERT_OK(Get("large"));
  EXPECT_THAT(lines, IsEmpty());
}

TEST_F(ModelFolderTest, SendsTheTokenOnlyToTheHub) {
  TestServer storage([&](const Request&, Response& response) {
    response.set_header("ETag", "\"storage\"");
    response.set_content(weights_, "application/octet-stream");
  });
  SetOverride([&](const Request& request, Response& response) {
    if (!request.path.starts_with("/renamed")) {
      response.headers.clear();
      response.set_redirect("/renamed" + request.path, 307);
    } else if (request.path.ends_with(kWeights)) {
      response.set_header("X-Linked-Etag", response.get_header_value("ETag"));
      response.set_header("X-Linked-Size", absl::StrCat(weights_.size()));
      response.set_redirect(storage.url() + "/signed");
      response.body = "Found";
    }
  });
  setenv("HF_TOKEN", "hf_secret", 1);
  Put(Partial(), weights_.substr(0, 10));
  EXPECT_EQ(Contents(Get(kWeights)), weights_);
  EXPECT_TRUE(Exists(Blob()));
  EXPECT_THAT(hub_.tokens(), Each("Bearer hf_secret"));
  EXPECT_THAT(storage.tokens(), ElementsAre(""));
  EXPECT_THAT(storage.ranges(), ElementsAre("bytes=10-"));
}

TEST_F(ModelFolderTest, RefusesBadRedirects) {
  const std::string local = "file://" + WriteTestFile("private", "x").string();
  SetOverride([&](auto&, Response& response) { response.set_redirect(local); });
  EXPECT_ERROR(Open(), "not HTTPS");
  SetOverride([](auto&, Response& response) { response.set_redirect("/again"); });
  EXPECT_ERROR(Open(), "too many redirects");
}

TEST_F(ModelFolderTest, ReadsTheTokenFileAndKeepsTheTokenOutOfErrors) {
  Put(home_ / "token", "hf_secret\n");
  SetOverride([](auto&, Response& response) {
    Fail(response, 401, "hf_secret");
    response.set_header("X-Error-Message", "bad token hf_secret");
  });
  const auto explains_without_the_token = AllOf(HasSubstr("HF_TOKEN"), Not(HasSubstr("secret")));
  EXPECT_THAT(Open().status().ToString(), explains_without_the_token);
  EXPECT_THAT(hub_.tokens(), ElementsAre("Bearer hf_secret"));
  setenv("HF_TOKEN", "hf_secret\r\nX-Other: 1", 1);
  EXPECT_THAT(Open().status().ToString(), explains_without_the_token);
  EXPECT_EQ(hub_.tokens().size(), 1);
}

TEST_F(ModelFolderTest, UsesAProxy) {
  TestServer proxy([](const Request&, Response& response) { Fail(response, 403, "GatedRepo"); });
  setenv("HTTP_PROXY", proxy.url().c_str(), 1);
  EXPECT_FALSE(Open().ok());
  EXPECT_THAT(hub_.tokens(), IsEmpty());
  setenv("NO_PROXY", "127.0.0.1", 1);
  EXPECT_OK(Open());
}

TEST_F(ModelFolderTest, ExplainsWhyAModelCannotBeOpened) {
  EXPECT_THAT(Open("acme/other").status().ToString(),
              AllOf(HasSubstr("NOT_FOUND"), HasSubstr("no folder"), HasSubstr("no such model"),
                    HasSubstr("set HF_TOKEN")));
  EXPECT_ERROR(Open("acme/tiny@v9"), "has no revision v9");
  EXPECT_THAT(Open("tiny").status().ToString(),
              AllOf(HasSubstr("no folder"), HasSubstr("OWNER/NAME")));
  SetOverride([](auto&, Response& response) { Fail(response, 403, "GatedRepo"); });
  EXPECT_ERROR(Open(), "INVALID_ARGUMENT: acme/tiny: the model is gated");
}

TEST_F(ModelFolderTest, FindsSplitWeightsAlsoOffline) {
  Unpublish(kWeights);
  Publish(kIndex, R"({"weight_map": {"x": "2.safetensors", "y": "1.safetensors",
                                     "z": "2.safetensors"}})");
  Publish("1.safetensors", "one");
  EXPECT_ERROR(WeightFiles(), "has no file 2.safetensors");
  fs::remove_all(cache_ / ".no_exist");
  Publish("2.safetensors", "two");
  const Path snapshot = cache_ / "snapshots" / kCommit;
  const auto both = ElementsAre(snapshot / "1.safetensors", snapshot / "2.safetensors");
  EXPECT_THAT(WeightFiles().value(), both);
  fs::remove_all(cache_ / ".no_exist");
  setenv("HF_HUB_OFFLINE", "1", 1);
  EXPECT_THAT(WeightFiles().value(), both);
}

TEST_F(ModelFolderTest, ExplainsPickledWeightsWithoutDownloadingThem) {
  Unpublish(kWeights);
  Publish("pytorch_model.bin", "pickle");
  EXPECT_ERROR(WeightFiles(), "only as pytorch_model.bin");
  EXPECT_THAT(hub_.ranges(), IsEmpty());
}

TEST_F(ModelFolderTest, RefusesHostileIndexes) {
  for (const char* index :
       {R"({"weight_map": {"x": "../x"}})", R"({"weight_map": {"x": "/x"}})",
        R"({"weight_map": {"x": "a/../../x"}})", R"({"weight_map": {"x": "a\u0000b"}})",
        R"({"weight_map": {"x": ""}})", R"({"weight_map": {"x": 1}})", R"({"weight_map": {}})",
        R"({"weight_map": ["x"]})", "[]", "{"}) {
    Put(root_ / "local" / kIndex, index);
    EXPECT_TRUE(absl::IsInvalidArgument(WeightFiles("local").status())) << index;
  }
  EXPECT_ERROR(Open()->Find("../x"), "not the name of a file");
  EXPECT_ERROR(Get("../x"), "not the name of a file");
}

TEST_F(ModelFolderTest, RefusesHostileHeadersAndRefs) {
  for (const char* value : {"../../x", "..", "a/b", ""}) {
    SetOverride([value](auto&, Response& response) { SetHeader(response, "ETag", value); });
    EXPECT_ERROR(Get(kWeights), "no valid ETag");
    SetOverride(
        [value](auto&, Response& response) { SetHeader(response, "X-Repo-Commit", value); });
    EXPECT_ERROR(Get(kWeights), "no valid commit hash");
  }
  EXPECT_FALSE(Exists(home_));
  Put(cache_ / "refs/main", "..");
  ASSERT_OK(MakeDirectories(cache_ / "snapshots"));
  EXPECT_FALSE(Open().ok());
}

TEST_F(ModelFolderTest, WaitsForTheLockAndDownloadsOnce) {
  const Path locks = home_ / "hub/.locks/models--acme--tiny";
  ASSERT_OK(MakeDirectories(locks));
  auto lock = FileLock::Acquire(locks / (Sha256(weights_) + ".lock"), /*wait=*/false).value();
  std::atomic<bool> cancelled = false;
  options_.cancelled = [&] { return cancelled && Exists(cache_ / "blobs"); };
  const ModelFolder model = Open().value();
  cancelled = true;
  EXPECT_TRUE(absl::IsCancelled(model.Get(kWeights).status()));
  cancelled = false;

  const size_t requests = hub_.tokens().size();
  std::vector<std::jthread> threads;
  for (int i = 0; i < 3; ++i) {
    threads.emplace_back([&] { EXPECT_EQ(Contents(model.Get(kWeights)), weights_); });
  }
  EXPECT_TRUE(Eventually([&] { return hub_.tokens().size() >= requests + 3; }));
  EXPECT_THAT(hub_.ranges(), IsEmpty());
  lock.reset();
  threads.clear();
  EXPECT_EQ(hub_.ranges().size(), 1);
}

TEST_F(ModelFolderTest, PrefersALocalFolder) {
  Put(root_ / kModel / kWeights, "local");
  EXPECT_THAT(WeightFiles().value(), ElementsAre(root_ / kModel / kWeights));
  EXPECT_EQ(Open()->Find("config.json").value(), std::nullopt);
  EXPECT_ERROR(Get("config.json"), "has no file config.json");
  EXPECT_THAT(hub_.tokens(), IsEmpty());
}

TEST_F(ModelFolderTest, KeepsLocalFilesWithinTheRoots) {
  options_.roots = Roots({root_ / "allowed"});
  Put(root_ / "other/secret", "x");
  Put(root_ / "allowed/config.json", "{}");
  fs::create_symlink("../other/secret", root_ / "allowed/link");
  EXPECT_OK(Get("config.json", "allowed"));
  EXPECT_TRUE(absl::IsPermissionDenied(Get("link", "allowed").status()));
  EXPECT_TRUE(absl::IsPermissionDenied(Open("other").status()));
  EXPECT_TRUE(absl::IsPermissionDenied(Open("absent").status()));
  EXPECT_OK(Get(kWeights));

  // A folder that only looks like a snapshot gains nothing.
  const Path fake = root_ / "allowed/models--a--b";
  ASSERT_OK(MakeDirectories(fake / "snapshots/c"));
  fs::create_symlink(root_ / "other", fake / "blobs");
  fs::create_symlink("../../blobs/secret", fake / "snapshots/c/link");
  EXPECT_TRUE(absl::IsPermissionDenied(Get("link", fake / "snapshots/c").status()));
}

TEST_F(ModelFolderTest, OpensASnapshotAsALocalFolder) {
  const Path snapshot = Get(kWeights).value().parent_path();
  options_.roots = Roots({snapshot});
  EXPECT_EQ(Contents(Get(kWeights, snapshot)), weights_);
  Put(home_ / "hub/blobs/ab/abcd", "shared");
  fs::remove(Blob());
  fs::create_symlink("../../blobs/ab/abcd", Blob());
  EXPECT_EQ(Contents(Get(kWeights, snapshot)), "shared");
}

}  // namespace
}  // namespace tandem
