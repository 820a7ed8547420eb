# The coordinator's gRPC services.
load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:server_and_above"])

unit(
    name = "services",
    deps = [
        "//common/net:rpc",
        "//proto:control_grpc",
        "//server/coordinator",
    ],
)
