load("//tools/bazel:rules.bzl", "merged_library")

package(default_visibility = ["//:above_kernels"])

merged_library(
    name = "store",
    deps = ["//common/base"],
)
