# A worker's side of a model that is spread over all workers.
load("//tools/bazel:rules.bzl", "merged_library")

package(default_visibility = ["//:worker_and_above"])

merged_library(
    name = "sharded",
    deps = [
        "//kernels:dry_device",
        "//worker/sync",
    ],
)
