# The training loop.
load("//tools/bazel:rules.bzl", "merged_library")

package(default_visibility = ["//:worker_and_above"])

merged_library(
    name = "train",
    deps = [
        "//worker/sync",
        "//worker/transport",
    ],
)
