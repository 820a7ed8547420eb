# Who owns which chunk, and by which streams it travels.
load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:above_kernels"])

merged_library(
    name = "placement",
    deps = ["//common/layout"],
)

unit_tests(
    name = "tests",
    deps = [
        ":placement",
        "//tests/support:expect",
    ],
)
