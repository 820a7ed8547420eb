#include "server/streams/served_job.h"

#include <thread>
#include <utility>

namespace tandem {
namespace {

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

std::unique_ptr<Task> NewServerTask(std::shared_ptr<ServedJob> job) {
  return std::make_unique<ServerTask>(std::move(job));
}

}  // namespace tandem
