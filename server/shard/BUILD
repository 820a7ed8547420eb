load("//tools/bazel:rules.bzl", "merged_library")

package(default_visibility = ["//:server_and_above"])

merged_library(
    name = "shard",
    deps = [
        "//server/shard/dense",
        "//server/shard/table",
    ],
)
