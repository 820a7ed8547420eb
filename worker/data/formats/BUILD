load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:worker_and_above"])

merged_library(
    name = "formats",
    copts = ["-O3"],
    deps = [
        "//common/placement",
        "//common/schema",
        "//worker/data:scan",
        "//worker/data/cells",
        "//worker/data/images",
        "//worker/data/parquet",
        "//worker/pretrained",
        "@env//:iconv",
        "@env//:json",
        "@env//:zlib",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":formats",
        "//tests/support:expect",
        "//tests/support:read_data",
        "//tests/support:toy_data",
    ],
)
