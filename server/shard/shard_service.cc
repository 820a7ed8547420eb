#include "server/shard/shard_service.h"

#include <thread>
#include <utility>

#include "common/net/rpc.h"

namespace tandem {
namespace {

class RpcStream final : public WorkerStream {
 public:
  RpcStream(grpc::ServerContext* context, grpc::ServerReaderWriter<OwnerFrame, WorkerFrame>* stream)
      : context_(context), stream_(stream) {}

  bool Read(WorkerFrame* frame) override { return stream_->Read(frame); }
  bool Write(const OwnerFrame& frame) override { return stream_->Write(frame); }
  void Cancel() override { context_->TryCancel(); }

 private:
  grpc::ServerContext* context_;
  grpc::ServerReaderWriter<OwnerFrame, WorkerFrame>* stream_;
};

// Streams that are still closing share the job, and may outlive the task.
class ShardTask final : public Task {
 public:
  explicit ShardTask(std::shared_ptr<ShardJob> job)
      : job_(std::move(job)), thread_(&ShardJob::Run, job_.get()) {}
  ShardTask(const ShardTask&) = delete;
  ShardTask& operator=(const ShardTask&) = delete;
  ~ShardTask() override {
    job_->End();
    thread_.join();
  }

  void Update(const Assignment& assignment) override { job_->Update(assignment); }
  TaskReport Report() const override { return job_->Report(); }

 private:
  std::shared_ptr<ShardJob> job_;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Task> ShardService::NewTask(const Assignment& assignment, TaskHost* host) {
  auto job = std::make_shared<ShardJob>(assignment, host);
  const std::scoped_lock lock(mutex_);
  std::erase_if(jobs_, [](const auto& entry) { return entry.second.expired(); });
  jobs_[assignment.job_id()] = job;
  return std::make_unique<ShardTask>(std::move(job));
}

grpc::Status ShardService::Exchange(grpc::ServerContext* context,
                                    grpc::ServerReaderWriter<OwnerFrame, WorkerFrame>* stream) {
  WorkerFrame first;
  if (!stream->Read(&first) || !first.has_open()) {
    return ToRpc(Invalid("a stream must start with an Open frame"));
  }
  std::shared_ptr<ShardJob> job;
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = jobs_.find(first.open().job_id()); found != jobs_.end()) {
      job = found->second.lock();
    }
  }
  if (job == nullptr) return ToRpc(Invalid("the shard at this address does not serve that job"));
  RpcStream adapter(context, stream);
  return ToRpc(job->Serve(first.open(), adapter));
}

}  // namespace tandem
