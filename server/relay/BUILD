load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:server_and_above"])

merged_library(
    name = "relay",
    copts = ["-O3"],
    deps = [
        "//common/net",
        "//server/rows",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":relay",
        "//tests/support:expect",
    ],
)
