load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:worker_and_above"])

unit(
    name = "transport",
    deps = [
        "//common/checkpoint",
        "//proto:control",
        "//proto:data",
    ],
)

unit(
    name = "shard_streams",
    deps = [
        ":transport",
        "//common/net:dialed_stream",
        "//common/sync:routes",
    ],
)

unit(
    name = "peer_streams",
    deps = [
        ":transport",
        "//common/net:dialed_stream",
        "//common/net:exchange_service",
        "//common/sync:peer",
    ],
)
