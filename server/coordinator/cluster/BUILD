# The members, their wiring and their memory. Nothing here does I/O.
load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:server_and_above"])

merged_library(
    name = "cluster",
    deps = [
        "//common/base",
        "//common/placement",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":cluster",
        "//tests/support:expect",
    ],
)
