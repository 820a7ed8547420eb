load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:worker_and_above"])

merged_library(
    name = "cells",
    copts = ["-O3"],
)

unit_tests(
    name = "tests",
    deps = [
        ":cells",
        "//tests/support:expect",
    ],
)
