load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:worker_and_above"])

merged_library(
    name = "tokenizer",
    deps = [
        "//common/base",
        "@env//:json",
        "@env//:pcre2",
        "@env//:utf8proc",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":tokenizer",
        "//tests/support:expect",
    ],
)
