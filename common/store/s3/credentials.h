// The SDK's standard chain of credentials, read anew when its files change or the service refuses
// its keys. By itself the chain renews only keys that say when they expire. Thread-safe.
#pragma once

#include <aws/core/auth/AWSCredentialsProvider.h>

#include <array>
#include <filesystem>
#include <memory>
#include <mutex>

namespace tandem::s3 {

class ReloadingCredentials final : public Aws::Auth::AWSCredentialsProvider {
 public:
  Aws::Auth::AWSCredentials GetAWSCredentials() override;

  // Reads all sources again, unless that has happened since `time`, a reading of Now(). It waits
  // if need be, so that a lasting refusal runs a credential_process only once a second.
  void ReloadIfOlderThan(double time);

 private:
  // Of the credentials file and the config file.
  using FileTimes = std::array<std::filesystem::file_time_type, 2>;

  static FileTimes ReadFileTimes();
  // Call it with the lock held.
  void NewChain();

  std::mutex mutex_;
  std::shared_ptr<Aws::Auth::AWSCredentialsProvider> chain_;
  FileTimes file_times_;
  double loaded_at_ = 0;
};

}  // namespace tandem::s3
