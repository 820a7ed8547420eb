# Jobs whose workers are users' programs. Nothing here does I/O.
load("//tools/bazel:rules.bzl", "merged_library")

package(default_visibility = ["//:server_and_above"])

merged_library(
    name = "guests",
    deps = ["//server/coordinator/job"],
)
