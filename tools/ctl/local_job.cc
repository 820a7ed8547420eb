#include "tools/ctl/local_job.h"

#include "common/config/load.h"
#include "common/placement/plan.h"
#include "tools/ctl/stored_run.h"
#include "worker/data/load_data.h"
#include "worker/models/zoo.h"
#include "worker/remote/remote_inputs.h"

namespace tandem {
namespace {

// A job that goes on reads by its own rules. Only the coordinator will know whether it does, so
// the data is refused here only if neither those rules nor the newest can read it.
absl::StatusOr<JobData> LoadDataFor(const Job& job, const std::string& dir) {
  const Path root = std::filesystem::current_path();
  const std::optional<StoredRun> stored = dir.empty() ? std::nullopt : StoredRun::Find(dir);
  if (!stored.has_value()) return LoadData(job, root);
  const Schema* likely = stored->succeeded ? nullptr : &stored->reading_rules;
  if (absl::StatusOr<JobData> data = LoadData(job, root, likely); data.ok()) return data;
  return LoadData(job, root, stored->succeeded ? &stored->reading_rules : nullptr);
}

}  // namespace

absl::StatusOr<LocalJob> LocalJob::Load(const Flags& flags) {
  LocalJob local;
  ASSIGN_OR_RETURN(local.job, LoadConfig<Job>(flags.file, flags.overrides));
  const int wanted = ShardsWanted(local.job);
  if (wanted > flags.servers)
    return Invalid("the job asks for ", wanted, " shards; add --servers ", wanted);
  PlanConfig& plan = *local.job.mutable_plan();
  if (flags.sites > 1 && !plan.has_libra()) return Invalid("--sites needs --set 'plan={libra{}}'");
  const int shards = wanted > 0 ? wanted : flags.servers;
  const bool peers = WorkersOwn(local.job);
  if (plan.has_libra()) {
    plan.mutable_libra()->set_shards(shards);
  } else if (!peers) {
    plan.mutable_servers()->set_shards(shards);
  }
  local.remote = std::make_shared<RemoteInputs>();
  ASSIGN_OR_RETURN(const Job fetched, local.remote->Fetch(local.job));
  ASSIGN_OR_RETURN(local.data, local.remote->WithOwnNames(LoadDataFor(fetched, flags.dir)));
  RETURN_IF_ERROR(CheckFit(local.data.model.value_or(local.job.model()), local.data.shape,
                           RowsAtOnce(local.job)));
  local.cluster = {.servers = peers ? 1 : flags.servers,
                   .relays = plan.has_libra() ? std::min(flags.sites, local.job.workers()) : 0,
                   .device = DeviceOf(flags),
                   .threads = flags.threads > 0 ? flags.threads : ThreadsEach(local.job.workers())};
  local.FitWorkers();
  return local;
}

void LocalJob::FitWorkers() {
  cluster.workers = job.workers();
  cluster.workers_listen = WorkersOwn(job);
  cluster.levels = job.plan().has_bcube() ? job.plan().bcube().levels() : 0;
}

WorkerConfig::DeviceChoice DeviceOf(const Flags& flags) {
  WorkerConfig::DeviceChoice device = WorkerConfig::AUTO;
  WorkerConfig::DeviceChoice_Parse(flags.device, &device);
  return device;
}

}  // namespace tandem
