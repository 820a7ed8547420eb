load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:worker_and_above"])

merged_library(
    name = "hub",
    deps = [
        "//common/base:file_checks",
        "@env//:curl",
        "@env//:json",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":hub",
        "//tests/support:expect",
        "@env//:crypto",
        "@env//:httplib",
    ],
)
