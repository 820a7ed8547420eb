# What shards and relays both do with a table's rows.
load("//tools/bazel:rules.bzl", "merged_library")

package(default_visibility = ["//:server_and_above"])

merged_library(
    name = "rows",
    deps = ["//common/base"],
)
