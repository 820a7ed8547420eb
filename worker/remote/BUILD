# A job's files that are uploaded or on S3: which they are, and their copies in this machine's cache.
load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:worker_and_above"])

merged_library(
    name = "remote",
    deps = [
        "//common/inputs",
        "//common/net",
        "//common/store",
        "//worker/data/formats",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":remote",
        "//tests/support:expect",
    ],
)
