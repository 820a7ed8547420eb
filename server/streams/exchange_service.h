// Leads each stream that comes to a shard or a relay to its job. Thread-safe.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "common/net/task.h"
#include "proto/data.grpc.pb.h"
#include "server/streams/served_job.h"

namespace tandem {

class ExchangeService final : public Shard::Service {
 public:
  // The job is served for as long as the task lives.
  std::unique_ptr<Task> NewTask(const std::string& job_id, bool relay,
                                std::shared_ptr<ServedJob> job);

  grpc::Status Exchange(grpc::ServerContext* context,
                        grpc::ServerReaderWriter<OwnerFrame, WorkerFrame>* stream) override;

 private:
  std::mutex mutex_;
  // By id, and whether it is the relay's.
  std::map<std::pair<std::string, bool>, std::weak_ptr<ServedJob>> jobs_;
};

}  // namespace tandem
