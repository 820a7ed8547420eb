# Decodes image files and scales them. The reader of their folders is in worker/data/formats.
load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:worker_and_above"])

merged_library(
    name = "images",
    copts = ["-O3"],
    deps = [
        "//common/base",
        "@env//:boost",
        "@env//:exif",
        "@env//:jpeg",
        "@env//:png",
        "@env//:tiff",
        "@env//:webp",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":images",
        "//tests/support:expect",
    ],
)
