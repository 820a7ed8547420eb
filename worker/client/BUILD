load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:worker_and_above"])

unit(
    name = "transport",
    deps = [
        "//proto:control",
        "//proto:data",
    ],
)

unit(
    name = "shard_streams",
    deps = [
        ":transport",
        "//common/base:queue",
        "//common/base:status",
        "//common/net:rpc",
        "//proto:control",
        "//proto:data_grpc",
    ],
)
