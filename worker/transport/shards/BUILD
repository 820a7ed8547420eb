# The transport to shards and relays.
load("//tools/bazel:rules.bzl", "merged_library")

package(default_visibility = ["//:worker_and_above"])

merged_library(
    name = "shards",
    deps = [
        "//common/net",
        "//worker/transport",
    ],
)
