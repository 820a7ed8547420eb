// The shard role: leads each worker's stream to its job. Thread-safe.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "common/net/task.h"
#include "proto/data.grpc.pb.h"
#include "server/shard/shard_job.h"

namespace tandem {

class ShardService final : public Shard::Service {
 public:
  // The job is served for as long as the task lives.
  std::unique_ptr<Task> NewTask(const Assignment& assignment, TaskHost* host);

  grpc::Status Exchange(grpc::ServerContext* context,
                        grpc::ServerReaderWriter<OwnerFrame, WorkerFrame>* stream) override;

 private:
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<ShardJob>> jobs_;
};

}  // namespace tandem
