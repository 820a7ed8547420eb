load("//tools/bazel:rules.bzl", "merged_library")

package(default_visibility = ["//:worker_and_above"])

merged_library(
    name = "models",
    deps = [
        "//common/checkpoint",
        "//worker/data:scan",
        "//worker/nn",
    ],
)
