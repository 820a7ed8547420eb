#include "common/membership/transfers.h"

#include <future>

#include "absl/functional/function_ref.h"
#include "common/base/clock.h"
#include "common/net/rpc.h"
#include "proto/control.grpc.pb.h"

namespace tandem {
namespace {

absl::Status CallUnless(const Cancelled& cancelled,
                        absl::FunctionRef<grpc::Status(grpc::ClientContext*)> call) {
  grpc::ClientContext context;
  std::future<grpc::Status> result = std::async(std::launch::async, call, &context);
  while (result.wait_for(Seconds(0.02)) != std::future_status::ready) {
    if (cancelled()) context.TryCancel();
  }
  return FromRpc(result.get());
}

}  // namespace

absl::Status UploadModel(const std::shared_ptr<grpc::Channel>& channel,
                         const Assignment& assignment, const ChunkSource& source,
                         const Cancelled& cancelled) {
  return CallUnless(cancelled, [&](grpc::ClientContext* context) {
    StoreModelResponse response;
    const auto writer = Membership::NewStub(channel)->StoreModel(context, &response);
    ModelPiece piece;
    piece.set_job_id(assignment.job_id());
    piece.set_model_request(assignment.model_request());
    for (int chunk = 0; chunk < assignment.plan().chunks_size(); ++chunk) {
      const absl::Span<const float> values = source(chunk);
      if (values.empty()) continue;
      piece.set_chunk(chunk);
      piece.mutable_values()->assign(reinterpret_cast<const char*>(values.data()),
                                     values.size() * sizeof(float));
      if (!writer->Write(piece)) break;
    }
    writer->WritesDone();
    return writer->Finish();
  });
}

absl::Status UploadRows(const std::shared_ptr<grpc::Channel>& channel, const ModelPiece& piece,
                        const Cancelled& cancelled) {
  return CallUnless(cancelled, [&](grpc::ClientContext* context) {
    StoreModelResponse response;
    const auto writer = Membership::NewStub(channel)->StoreModel(context, &response);
    writer->WriteLast(piece, {});
    return writer->Finish();
  });
}

absl::Status UploadPiece(const std::shared_ptr<grpc::Channel>& channel,
                         const CheckpointPiece& piece, const Cancelled& cancelled) {
  return CallUnless(cancelled, [&](grpc::ClientContext* context) {
    StoreCheckpointResponse response;
    return Membership::NewStub(channel)->StoreCheckpoint(context, piece, &response);
  });
}

absl::StatusOr<std::string> DownloadFile(const std::shared_ptr<grpc::Channel>& channel,
                                         ReadCheckpointRequest request,
                                         const Cancelled& cancelled) {
  std::string file;
  FilePiece piece;
  do {
    request.set_offset(std::ssize(file));
    RETURN_IF_ERROR(CallUnless(cancelled, [&](grpc::ClientContext* context) {
      return Membership::NewStub(channel)->ReadCheckpoint(context, request, &piece);
    }));
    file += piece.data();
  } while (piece.data().size() == kLargestPiece);
  return file;
}

}  // namespace tandem
