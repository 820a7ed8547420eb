# The files that jobs bring with them, in the coordinator's store.
load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:server_and_above"])

merged_library(
    name = "uploads",
    deps = [
        "//common/inputs",
        "//common/store",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":uploads",
        "//tests/support:expect",
    ],
)
