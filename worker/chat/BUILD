load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:worker_and_above"])

merged_library(
    name = "chat",
    deps = [
        "//common/base",
        "//worker/data:scan",
        "@env//:json",
        "@env//:utf8proc",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":chat",
        "//tests/support:expect",
    ],
)
