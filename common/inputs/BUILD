# The files that a job reads: the fields that name them, and the form in which they are uploaded.
load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:above_kernels"])

merged_library(
    name = "inputs",
    deps = [
        "//common/base:file_checks",
        "//proto:uploads",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":inputs",
        "//tests/support:expect",
    ],
)
