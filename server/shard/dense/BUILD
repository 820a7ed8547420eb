# A shard's streams of chunks. The sums themselves are in common/aggregate, since peers make them too.
load("//tools/bazel:rules.bzl", "merged_library")

package(default_visibility = ["//:server_and_above"])

merged_library(
    name = "dense",
    deps = ["//common/aggregate"],
)
