# The interface by which a worker sends and receives frames.
load("//tools/bazel:rules.bzl", "merged_library")

package(default_visibility = ["//:worker_and_above"])

merged_library(
    name = "transport",
    deps = ["//common/checkpoint"],
)
