# A shard's part of an embedding table.
load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:server_and_above"])

merged_library(
    name = "table",
    deps = [
        "//common/net",
        "//server/rows",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":table",
        "//tests/support:expect",
    ],
)
