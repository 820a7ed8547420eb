load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:above_kernels"])

merged_library(
    name = "checkpoint",
    deps = [
        "//common/config",
        "//common/schema",
        "//common/table",
        "@env//:json",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":checkpoint",
        "//tests/support:expect",
    ],
)
