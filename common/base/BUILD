load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:above_kernels"])

merged_library(
    name = "base",
    deps = ["@env//:curl"],
)

unit_tests(
    name = "tests",
    deps = [
        ":base",
        "//tests/support:expect",
    ],
)
