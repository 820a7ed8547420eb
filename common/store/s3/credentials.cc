#include "common/store/s3/credentials.h"

#include <aws/core/auth/AWSCredentialsProviderChain.h>
#include <aws/core/config/ConfigAndCredentialsCacheManager.h>

#include <system_error>
#include <thread>

#include "common/base/clock.h"

namespace tandem::s3 {
namespace {

constexpr double kReloadSeconds = 1;

}  // namespace

ReloadingCredentials::FileTimes ReloadingCredentials::ReadFileTimes() {
  using Profiles = Aws::Auth::ProfileConfigFileAWSCredentialsProvider;
  std::error_code ignored;
  return {std::filesystem::last_write_time(Profiles::GetCredentialsProfileFilename(), ignored),
          std::filesystem::last_write_time(Aws::Auth::GetConfigProfileFilename(), ignored)};
}

void ReloadingCredentials::NewChain() {
  loaded_at_ = Now();
  file_times_ = ReadFileTimes();
  Aws::Config::ReloadCachedConfigFile();
  Aws::Config::ReloadCachedCredentialsFile();
  chain_ = std::make_shared<Aws::Auth::DefaultAWSCredentialsProviderChain>();
}

Aws::Auth::AWSCredentials ReloadingCredentials::GetAWSCredentials() {
  std::unique_lock lock(mutex_);
  if (chain_ == nullptr || ReadFileTimes() != file_times_) NewChain();
  const std::shared_ptr<AWSCredentialsProvider> chain = chain_;
  lock.unlock();
  return chain->GetAWSCredentials();
}

void ReloadingCredentials::ReloadIfOlderThan(double time) {
  std::unique_lock lock(mutex_);
  if (loaded_at_ >= time) return;
  const Seconds pause(loaded_at_ + kReloadSeconds - Now());
  lock.unlock();
  std::this_thread::sleep_for(pause);
  lock.lock();
  if (loaded_at_ < time) NewChain();
}

}  // namespace tandem::s3
