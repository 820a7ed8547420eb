# The transport where workers own the chunks.
load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:worker_and_above"])

merged_library(
    name = "peers",
    deps = [
        "//common/net",
        "//worker/transport",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":peers",
        "//tests/support:expect",
    ],
)
