# The transport to shards and relays.
load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:worker_and_above"])

unit(
    name = "shard_streams",
    deps = [
        "//common/net:dialed_stream",
        "//common/placement:routes",
        "//worker/transport",
    ],
)
