load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:above_kernels"])

merged_library(
    name = "schema",
    implementation_deps = ["@env//:utf8proc"],
    deps = ["//common/base"],
)

unit_tests(
    name = "tests",
    deps = [
        ":schema",
        "//tests/support:expect",
    ],
)
