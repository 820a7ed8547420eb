#include "server/monitor/monitor.h"

#include <algorithm>
#include <utility>

#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/status.h"
#include "common/net/credentials.h"
#include "nlohmann/json.hpp"
#include "server/monitor/event_file.h"
#include "server/monitor/metrics.h"
#include "spdlog/spdlog.h"

namespace tandem {
namespace {

constexpr double kSampleSeconds = 0.25;
// The page draws the curves and lists the faults of the latest jobs, and of all that run.
constexpr int kJobsInFull = 10;

constexpr char kHtml[] =
#include "server/monitor/page.html.inc"
    ;
constexpr char kStyle[] =
#include "server/monitor/page.css.inc"
    ;
constexpr char kScript[] =
#include "server/monitor/page.js.inc"
    ;

WebServer::Resource Fixed(const char* type, const char* text) {
  return {type, [text] { return std::string(text); }};
}

}  // namespace

Monitor::Monitor(const ServerConfig& config, JobCoordinator* coordinator)
    : coordinator_(coordinator),
      credentials_(config.credentials()),
      events_(config.has_tensorboard_dir() ? Path(config.tensorboard_dir())
                                           : Path(config.state_dir()) / "tensorboard"),
      event_file_(
          absl::StrCat("events.out.tfevents.", static_cast<int64_t>(UnixNow()), ".tandem")) {}

absl::StatusOr<std::unique_ptr<Monitor>> Monitor::Start(const ServerConfig& config,
                                                        JobCoordinator* coordinator) {
  std::unique_ptr<Monitor> monitor(new Monitor(config, coordinator));
  const ClusterStatus first = coordinator->Status("").value_or(ClusterStatus());
  for (const JobStatus& job : first.jobs()) {
    if (HasEnded(job)) monitor->ended_before_.insert(job.id());
  }
  if (!config.has_tensorboard_dir()) RETURN_IF_ERROR(MakePrivateDirectory(monitor->events_));
  if (!config.http().empty()) RETURN_IF_ERROR(monitor->Serve(config));
  monitor->sampler_ = std::thread([self = monitor.get()] {
    std::unique_lock lock(self->mutex_);
    for (bool last = false; !last; self->Sample())
      last =
          self->stopped_.wait_for(lock, Seconds(kSampleSeconds), [=] { return self->stopping_; });
  });
  return monitor;
}

Monitor::~Monitor() {
  web_.reset();
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
    stopped_.notify_all();
  }
  if (sampler_.joinable()) sampler_.join();
}

absl::Status Monitor::Serve(const ServerConfig& config) {
  const std::map<std::string, WebServer::Resource> resources = {
      {"/", Fixed("text/html", kHtml)},
      {"/page.css", Fixed("text/css", kStyle)},
      {"/page.js", Fixed("text/javascript", kScript)},
      {"/state.json", {"application/json", [this] { return State(); }}},
      {"/metrics", {"text/plain; version=0.0.4", [this] { return Metrics(); }}}};
  ASSIGN_OR_RETURN(Address address, Address::Parse(config.http(), /*for_listening=*/true));
  ASSIGN_OR_RETURN(const LocalUsers users,
                   LocalUsers::With({config.page_users().begin(), config.page_users().end()}));
  Guard* guard = address.IsLoopback() ? nullptr : &coordinator_->guard();
  absl::StatusOr<std::unique_ptr<WebServer>> web =
      WebServer::Start(address, guard, users, resources);
  if (!web.ok() && !config.has_http()) {
    address.port = 0;
    web = WebServer::Start(address, guard, users, resources);
  }
  // Nobody has asked for the page, and a host with no loopback can still train.
  if (!web.ok() && !config.has_http()) return absl::OkStatus();
  ASSIGN_OR_RETURN(web_, std::move(web));
  coordinator_->SetPage(web_->url());
  spdlog::info("the page is at {}", web_->url());
  return absl::OkStatus();
}

void Monitor::Sample() {
  const absl::StatusOr<ClusterStatus> cluster = coordinator_->Status("");
  if (!cluster.ok()) return;
  std::map<std::string, Watched> before = std::exchange(jobs_, {});
  for (const JobStatus& job : cluster->jobs()) {
    if (!HasEnded(job)) ended_before_.erase(job.id());
    if (ended_before_.contains(job.id())) continue;
    Watched& watched = jobs_[job.id()] = std::move(before[job.id()]);
    const bool running = job.state() == JobStatus::RUNNING;
    if (!running || watched.running_since == 0) watched.running_since = running ? UnixNow() : 0;
    const std::optional<History::Point> point = watched.history.Add(job, UnixNow());
    if (!point.has_value() || events_.empty()) continue;
    const absl::Status written = AppendEvent(events_ / job.id() / event_file_, *point);
    if (!std::exchange(watched.write_failed, !written.ok()) && !written.ok())
      spdlog::warn("job {}: {}", job.id(), written.message());
  }
}

absl::StatusOr<std::string> Monitor::Metrics() {
  ASSIGN_OR_RETURN(const ClusterStatus cluster, coordinator_->Status(""));
  std::map<std::string, CheckpointAge> ages;
  const std::scoped_lock lock(mutex_);
  for (const JobStatus& job : cluster.jobs()) {
    const auto watched = jobs_.find(job.id());
    if (watched == jobs_.end() || watched->second.running_since == 0) continue;
    ASSIGN_OR_RETURN(const JobLog log, coordinator_->Logs(job.id()));
    ages[job.id()] = {UnixNow() - std::max(job.checkpoint_time(), watched->second.running_since),
                      log.job().checkpoint().every_seconds()};
  }
  return MetricsPage(cluster, ages, ExpiryOf(credentials_));
}

absl::StatusOr<std::string> Monitor::State() {
  ASSIGN_OR_RETURN(const ClusterStatus cluster, coordinator_->Status(""));
  nlohmann::json state = nlohmann::json::parse(Json(cluster, /*one_line=*/true));
  const std::scoped_lock lock(mutex_);
  for (int i = 0; i < cluster.jobs_size(); ++i) {
    const JobStatus& job = cluster.jobs(i);
    if (i < cluster.jobs_size() - kJobsInFull && job.state() != JobStatus::RUNNING) continue;
    nlohmann::json& entry = state["jobs"][i];
    if (const auto watched = jobs_.find(job.id()); watched != jobs_.end())
      entry["curves"] = watched->second.history.curves();
    ASSIGN_OR_RETURN(const JobLog log, coordinator_->Logs(job.id()));
    for (const JobEvent& event : log.events()) {
      if (event.fault())
        entry["faults"].push_back({{"time", event.time()}, {"text", event.text()}});
    }
  }
  return state.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace tandem
