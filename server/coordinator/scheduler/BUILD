# The queue of jobs, and who serves which. Nothing here does I/O.
load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:server_and_above"])

merged_library(
    name = "scheduler",
    deps = [
        "//server/coordinator/guests",
        "//server/coordinator/table",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":scheduler",
        "//tests/support:expect",
    ],
)
