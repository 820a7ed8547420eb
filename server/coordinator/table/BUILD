# Jobs whose model has an embedding table. Nothing here does I/O.
load("//tools/bazel:rules.bzl", "merged_library")

package(default_visibility = ["//:server_and_above"])

merged_library(
    name = "table",
    deps = ["//server/coordinator/job"],
)
