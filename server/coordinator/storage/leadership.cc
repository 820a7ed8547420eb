#include "server/coordinator/storage/leadership.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <future>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "common/base/clock.h"
#include "common/base/process.h"
#include "common/base/random.h"
#include "spdlog/spdlog.h"

namespace tandem {
namespace {

constexpr double kBeatSeconds = 1;
// While a renewal is due, another starts this often.
constexpr double kRenewAgainSeconds = 0.2;
constexpr size_t kMostRenewals = 32;
constexpr double kLapseSeconds = 5;
constexpr const char* kReserve = "epochs/reserve";

std::string KeyOf(uint64_t epoch) { return absl::StrFormat("epochs/%06d", epoch); }

struct Latest {
  uint64_t epoch = 0;
  std::string bytes;
  bool operator==(const Latest&) const = default;
};

absl::StatusOr<Latest> ReadLatest(Store& store) {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, store.List("epochs/"));
  Latest latest;
  for (const std::string& name : names) {
    if (uint64_t epoch = 0; absl::SimpleAtoi(name, &epoch))
      latest.epoch = std::max(latest.epoch, epoch);
  }
  if (latest.epoch > 0) {
    ASSIGN_OR_RETURN(latest.bytes, store.Get(KeyOf(latest.epoch)));
  }
  return latest;
}

absl::Status Pause(double seconds) {
  return AwaitStop(seconds) ? absl::CancelledError("") : absl::OkStatus();
}

// Returns once `latest` has stayed as it is for a whole lapse. A store that cannot be read starts
// that time anew.
absl::Status AwaitLapse(Store& store, Latest& latest) {
  bool said = false;
  for (double since = Now(); Now() - since < kLapseSeconds;) {
    RETURN_IF_ERROR(Pause(kBeatSeconds / 2));
    const absl::StatusOr<Latest> seen = ReadLatest(store);
    if (seen.ok() && *seen == latest) continue;
    since = Now();
    if (!seen.ok()) continue;
    latest = *seen;
    if (!std::exchange(said, true))
      spdlog::info("standing by while the coordinator of epoch {} leads", latest.epoch);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Leadership>> Leadership::Acquire(Store& store,
                                                                std::unique_ptr<Store> renewals) {
  const bool locked = renewals == nullptr;
  while (true) {
    ASSIGN_OR_RETURN(Latest latest, ReadLatest(store));
    if (!locked && latest.epoch > 0) RETURN_IF_ERROR(AwaitLapse(store, latest));
    Lease lease;
    if (!lease.ParseFromString(latest.bytes) || lease.cluster() == 0) lease.set_cluster(RandomId());
    // This makes room for the claim on a full disk.
    if (locked) store.Remove(kReserve).IgnoreError();
    const absl::Status created = store.Create(KeyOf(latest.epoch + 1), lease.SerializeAsString());
    if (absl::IsAlreadyExists(created)) continue;
    RETURN_IF_ERROR(created);

    std::unique_ptr<Leadership> self(
        new Leadership(std::move(renewals), lease.cluster(), latest.epoch + 1));
    if (locked) {
      store.Put(kReserve, std::string(16384, ' ')).IgnoreError();
      self->good_until_ = INFINITY;
      return self;
    }
    if (store.Create(KeyOf(self->epoch_), lease.SerializeAsString()).ok()) {
      return Invalid(store.Describe(""),
                     " ignores If-None-Match, so it cannot keep a second coordinator out");
    }
    self->renewal_.Start(std::bind_front(&Leadership::KeepRenewing, self.get()));
    for (const double end = Now() + kGoodSeconds;
         !self->Check().ok() && !self->replaced() && Now() < end;)
      std::this_thread::sleep_for(Seconds(0.01));
    // The last leader may have renewed its right between the last look and the claim.
    if (latest.epoch > 0 && store.Get(KeyOf(latest.epoch)).value_or("") != latest.bytes) {
      RETURN_IF_ERROR(Pause(kLapseSeconds));
    }
    return self;
  }
}

void Leadership::KeepRenewing(const Cancelled& cancelled) {
  std::vector<std::future<void>> running;
  for (; !cancelled() && !replaced_; std::this_thread::sleep_for(Seconds(kRenewAgainSeconds))) {
    std::erase_if(running, [](const std::future<void>& renewal) {
      return renewal.wait_for(Seconds(0)) == std::future_status::ready;
    });
    const double renewed_at = good_until_ - kGoodSeconds;
    if (Now() + kRenewAgainSeconds >= renewed_at + kBeatSeconds && running.size() < kMostRenewals)
      running.push_back(std::async(std::launch::async, &Leadership::Renew, this));
  }
}

void Leadership::Renew() {
  const double start = Now();
  Lease lease;
  lease.set_cluster(cluster_);
  lease.set_beat(++beat_);
  if (!renewals_->Put(KeyOf(epoch_), lease.SerializeAsString()).ok()) return;
  const absl::Status next = renewals_->Get(KeyOf(epoch_ + 1)).status();
  if (next.ok()) StepDown();
  if (!absl::IsNotFound(next)) return;
  // A renewal that started later may have ended sooner.
  const double until = start + kGoodSeconds;
  for (double seen = good_until_;
       seen < until && !good_until_.compare_exchange_weak(seen, until);) {
  }
}

void Leadership::StepDown() {
  if (!replaced_.exchange(true)) RequestStop();
}

absl::Status Leadership::Check() const {
  if (replaced_) return absl::UnavailableError("another coordinator has taken over");
  return Now() < good_until_ ? absl::OkStatus()
                             : absl::UnavailableError("the coordinator cannot reach its store");
}

}  // namespace tandem
