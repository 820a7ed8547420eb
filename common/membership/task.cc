#include "common/membership/task.h"

#include "common/base/clock.h"

namespace tandem {

void JobSession::Update(const Assignment& orders) {
  const std::scoped_lock lock(mutex_);
  orders_ = orders;
  has_new_orders_ = true;
  changed_.notify_all();
}

void JobSession::Wake() {
  const std::scoped_lock lock(mutex_);
  has_new_orders_ = true;
  changed_.notify_all();
}

void JobSession::End() {
  const std::scoped_lock lock(mutex_);
  ended_ = true;
  changed_.notify_all();
}

TaskReport JobSession::Report() const {
  const std::scoped_lock lock(mutex_);
  return report_;
}

Assignment JobSession::AwaitOrders(absl::FunctionRef<bool(const Assignment&)> ready,
                                   double seconds) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, Seconds(seconds), [&] { return ended_ || ready(orders_); });
  return orders_;
}

void JobSession::AwaitEnd() {
  AwaitOrders([](const Assignment&) { return false; });
}

std::optional<Assignment> JobSession::TakeNewOrders() {
  return has_new_orders_ ? AwaitNewOrders() : std::nullopt;
}

std::optional<Assignment> JobSession::AwaitNewOrders() {
  Assignment orders =
      AwaitOrders([this](const Assignment&) { return has_new_orders_.exchange(false); });
  return ended_ ? std::nullopt : std::optional(std::move(orders));
}

void JobSession::ChangeReport(absl::FunctionRef<void(TaskReport&)> change, bool urgent) {
  {
    const std::scoped_lock lock(mutex_);
    change(report_);
  }
  if (urgent) host_->ReportSoon();
}

Task::Task(std::shared_ptr<JobSession> session, std::function<void()> run)
    : session_(std::move(session)) {
  if (run != nullptr) thread_ = std::jthread(std::move(run));
}

}  // namespace tandem
