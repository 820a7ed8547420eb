// Allows each source so many attempts in a minute. It is told the time. Thread-safe.
#pragma once

#include <map>
#include <mutex>
#include <string>

namespace tandem {

class AttemptLimit {
 public:
  static constexpr double kWindowSeconds = 60;

  explicit AttemptLimit(int most) : most_(most) {}

  // Counts an attempt, and returns false if it is over the limit.
  bool Take(const std::string& source, double now) {
    const std::scoped_lock lock(mutex_);
    int& count = counts_[CountedAs(source, now)];
    if (count >= most_) return false;
    ++count;
    return true;
  }

  bool IsReached(const std::string& source, double now) {
    const std::scoped_lock lock(mutex_);
    const auto found = counts_.find(CountedAs(source, now));
    return found != counts_.end() && found->second >= most_;
  }

 private:
  static constexpr size_t kMostSources = 10'000;

  // Starts a new minute if one is due. Once kMostSources have made attempts in a minute, all
  // further ones count as one source.
  std::string CountedAs(const std::string& source, double now) {
    if (now >= window_end_) {
      counts_.clear();
      window_end_ = now + kWindowSeconds;
    }
    return counts_.size() < kMostSources || counts_.contains(source) ? source : "";
  }

  const int most_;
  std::mutex mutex_;
  double window_end_ = 0;
  std::map<std::string, int> counts_;
};

}  // namespace tandem
