#include "server/streams/exchange_service.h"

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
class ServerTask final : public Task {
 public:
  explicit ServerTask(std::shared_ptr<ServedJob> job)
      : job_(std::move(job)), thread_(&ServedJob::Run, job_.get()) {}
  ServerTask(const ServerTask&) = delete;
  ServerTask& operator=(const ServerTask&) = delete;
  ~ServerTask() override {
    job_->End();
    thread_.join();
  }

  void Update(const Assignment& assignment) override { job_->Update(assignment); }
  TaskReport Report() const override { return job_->Report(); }

 private:
  std::shared_ptr<ServedJob> job_;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Task> ExchangeService::NewTask(const std::string& job_id, bool relay,
                                               std::shared_ptr<ServedJob> job) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(jobs_, [](const auto& entry) { return entry.second.expired(); });
  jobs_[{job_id, relay}] = job;
  return std::make_unique<ServerTask>(std::move(job));
}

grpc::Status ExchangeService::Exchange(grpc::ServerContext* context,
                                       grpc::ServerReaderWriter<OwnerFrame, WorkerFrame>* stream) {
  WorkerFrame first;
  if (!stream->Read(&first) || !first.has_open()) {
    return ToRpc(Invalid("a stream must start with an Open frame"));
  }
  std::shared_ptr<ServedJob> job;
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = jobs_.find({first.open().job_id(), first.open().to_relay()});
        found != jobs_.end()) {
      job = found->second.lock();
    }
  }
  if (job == nullptr) return ToRpc(Invalid("the server at this address does not serve that job"));
  RpcStream adapter(context, stream);
  return ToRpc(job->Serve(first.open(), adapter));
}

}  // namespace tandem
