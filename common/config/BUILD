load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:above_kernels"])

merged_library(
    name = "config",
    deps = [
        "//common/base",
        "//common/placement",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":config",
        "//tests/support:expect",
    ],
)
