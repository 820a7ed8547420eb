load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:server_and_above"])

unit(
    name = "shard_job",
    deps = [
        "//common/base:clock",
        "//common/base:queue",
        "//common/net:task",
        "//common/sync:owner",
        "@env//:spdlog",
    ],
)

unit(
    name = "shard_service",
    deps = [
        ":shard_job",
        "//common/net:rpc",
        "//proto:data_grpc",
    ],
)
