# A worker's stay in a job, from its orders to the files that it hands in.
load("//tools/bazel:rules.bzl", "merged_library")

package(default_visibility = ["//:worker_and_above"])

merged_library(
    name = "session",
    deps = [
        "//common/membership:task",
        "//worker/train",
    ],
)
