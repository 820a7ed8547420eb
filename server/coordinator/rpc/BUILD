# The coordinator's gRPC services.
load("//tools/bazel:rules.bzl", "merged_library")

package(default_visibility = ["//:server_and_above"])

merged_library(
    name = "rpc",
    deps = ["//server/coordinator"],
)
