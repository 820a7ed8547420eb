load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:above_kernels"])

merged_library(
    name = "store",
    implementation_deps = ["//common/base:plugin"],
    deps = ["//common/base"],
)

unit_tests(
    name = "tests",
    deps = [
        ":store",
        "//tests/support:expect",
    ],
)
