#include "common/net/guard.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/base/clock.h"
#include "common/base/status.h"
#include "grpcpp/server_context.h"
#include "spdlog/spdlog.h"

namespace tandem {

std::optional<AccessRule> RuleOf(std::string_view path) {
  if (path.starts_with("/grpc.health.") || path.starts_with("/grpc.reflection.")) {
    AccessRule rule;
    rule.set_right(AccessRule::READ);
    return rule;
  }
  const google::protobuf::MethodDescriptor* method =
      google::protobuf::DescriptorPool::generated_pool()->FindMethodByName(
          absl::StrReplaceAll(absl::StripPrefix(path, "/"), {{"/", "."}}));
  if (method == nullptr || !method->options().GetExtension(allow).has_right()) return std::nullopt;
  return method->options().GetExtension(allow);
}

absl::Status CheckAgainst(const Revocations& revocations, const Caller& caller) {
  const auto found = revocations.names().find(caller.name);
  if (found == revocations.names().end() ||
      std::ranges::count(found->second.later_keys(), caller.fingerprint) > 0)
    return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat(
      "the certificate of ", caller.name, " has been revoked; ask an administrator for a token"));
}

void LogSecurityEvent(std::string_view text) {
  spdlog::warn("security: {}",
               absl::StrReplaceAll(absl::Utf8SafeCEscape(text), {{"\\'", "'"}, {"\\\"", "\""}}));
}

Guard::Call::Call(Guard* guard, grpc::ServerContext* context) : guard_(guard), context_(context) {
  if (guard_ == nullptr) return;
  Caller caller = Caller::Of(*context);
  const std::scoped_lock lock(guard_->mutex_);
  if (!CheckAgainst(guard_->revocations_, caller).ok()) context->TryCancel();
  guard_->calls_.emplace(context, std::move(caller));
}

Guard::Call::~Call() {
  if (guard_ == nullptr) return;
  const std::scoped_lock lock(guard_->mutex_);
  guard_->calls_.erase(context_);
}

absl::Status Guard::Admit(const Caller& caller, std::string_view path) {
  // Protocol Buffers builds a descriptor at its first use, under a lock that ThreadSanitizer cannot
  // see.
  std::unique_lock lock(mutex_);
  const std::optional<AccessRule> rule = RuleOf(path);
  lock.unlock();
  absl::Status status = CheckNotRevoked(caller);
  if (rule.has_value() && caller.Has(rule->right()) && status.ok()) return status;
  if (caller.certificate.empty())
    status.Update(absl::UnauthenticatedError("the caller has shown no certificate"));
  status.Update(absl::PermissionDeniedError(
      rule.has_value() ? absl::StrCat("the certificate of ", caller.name, " lacks the right `",
                                      RightName(rule->right()), "`; see `tandem invite --role`")
                       : "there is no such call"));
  Refuse(caller, WithContext(path.substr(0, 100), status)).IgnoreError();
  return status;
}

absl::Status Guard::CheckNotRevoked(const Caller& caller) const {
  const std::scoped_lock lock(mutex_);
  return CheckAgainst(revocations_, caller);
}

absl::Status Guard::Refuse(const Caller& caller, absl::Status refusal) {
  if (logged_refusals_.Take(caller.Describe(), Now()))
    LogSecurityEvent(absl::StrCat("refused ", caller.Describe(), ": ", refusal.message()));
  return refusal;
}

Revocations Guard::revocations() const {
  const std::scoped_lock lock(mutex_);
  return revocations_;
}

uint64_t Guard::revocations_version() const {
  const std::scoped_lock lock(mutex_);
  return revocations_.version();
}

void Guard::SetRevocations(Revocations revocations) {
  const std::scoped_lock lock(mutex_);
  revocations_ = std::move(revocations);
  for (const auto& [context, caller] : calls_) {
    if (CheckAgainst(revocations_, caller).ok()) continue;
    LogSecurityEvent("ended a stream of the revoked " + caller.Describe());
    context->TryCancel();
  }
}

}  // namespace tandem
