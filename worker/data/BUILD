load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:worker_and_above"])

merged_library(
    name = "scan",
    only = [
        "byte_store",
        "dataset",
        "scan",
        "utf8",
    ],
    deps = ["//common/base"],
)

merged_library(
    name = "data",
    exclude = [
        "byte_store",
        "dataset",
        "scan",
        "utf8",
    ],
    deps = [
        "//common/base:file_checks",
        "//common/checkpoint",
        "//worker/data/formats",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":data",
        "//tests/support:expect",
        "//tests/support:read_data",
        "//tests/support:toy_data",
        "//worker/models",
    ],
)
