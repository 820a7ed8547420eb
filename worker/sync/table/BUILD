# A worker's side of an embedding table.
load("//tools/bazel:rules.bzl", "merged_library")

package(default_visibility = ["//:worker_and_above"])

merged_library(
    name = "table",
    deps = ["//worker/sync"],
)
