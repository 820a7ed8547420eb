#include "proto/access.grpc.pb.h"
#include "server/coordinator/rpc/answer.h"
#include "server/coordinator/rpc/services.h"

namespace tandem {
namespace {

class EnrolmentService final : public Enrolment::Service {
 public:
  explicit EnrolmentService(RegistrationAuthority* authority) : authority_(authority) {}

  grpc::Status Invite(grpc::ServerContext* context, const InviteRequest* request,
                      InviteResponse* response) override {
    return Answer(authority_->Invite(Caller::Of(*context), *request), response);
  }

  grpc::Status GetAuthority(grpc::ServerContext* /*context*/,
                            const GetAuthorityRequest* /*request*/,
                            GetAuthorityResponse* response) override {
    return Answer(authority_->AuthorityCertificate(), response->mutable_certificate());
  }

  grpc::Status Enrol(grpc::ServerContext* context, const EnrolRequest* request,
                     EnrolResponse* response) override {
    return Answer(authority_->Enrol(Caller::Of(*context), *request),
                  response->mutable_certificate());
  }

  grpc::Status Renew(grpc::ServerContext* context, const RenewRequest* /*request*/,
                     RenewResponse* response) override {
    return Answer(authority_->Renew(Caller::Of(*context)), response->mutable_certificate());
  }

  grpc::Status Revoke(grpc::ServerContext* context, const RevokeRequest* request,
                      RevokeResponse* response) override {
    return Answer(authority_->Revoke(Caller::Of(*context), *request), response);
  }

 private:
  RegistrationAuthority* authority_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewEnrolmentService(JobCoordinator* coordinator) {
  return std::make_unique<EnrolmentService>(&coordinator->registration());
}

}  // namespace tandem
