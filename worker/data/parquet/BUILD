load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:worker_and_above"])

merged_library(
    name = "parquet_file",
    only = ["parquet_file"],
    deps = ["//common/base:plugin"],
)

merged_library(
    name = "parquet",
    exclude = ["parquet_file"],
    deps = [
        ":parquet_file",
        "@env//:json",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":parquet",
        "//tests/support:expect",
    ],
)
