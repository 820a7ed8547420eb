#include "tools/ctl/local_job.h"

#include "common/config/load.h"
#include "common/sync/plan.h"
#include "worker/data/load_data.h"
#include "worker/models/zoo.h"

namespace tandem {

absl::StatusOr<LocalJob> LocalJob::Load(const Flags& flags) {
  LocalJob local;
  ASSIGN_OR_RETURN(local.job, LoadConfig<Job>(flags.file, flags.overrides));
  PlanConfig::Servers& servers = *local.job.mutable_plan()->mutable_servers();
  if (servers.shards() > flags.servers) {
    return Invalid("the job asks for ", servers.shards(), " shards; add --servers ",
                   servers.shards());
  }
  if (servers.shards() == 0) servers.set_shards(flags.servers);
  ASSIGN_OR_RETURN(local.data, LoadData(local.job, std::filesystem::current_path()));
  RETURN_IF_ERROR(CheckFit(local.job.model(), local.data.shape, RowsAtOnce(local.job)));
  local.cluster = {.servers = flags.servers,
                   .workers = local.job.workers(),
                   .device = DeviceOf(flags),
                   .threads = flags.threads > 0 ? flags.threads : ThreadsEach(local.job.workers())};
  return local;
}

WorkerConfig::DeviceChoice DeviceOf(const Flags& flags) {
  WorkerConfig::DeviceChoice device = WorkerConfig::AUTO;
  WorkerConfig::DeviceChoice_Parse(flags.device, &device);
  return device;
}

}  // namespace tandem
