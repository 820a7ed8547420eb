load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:server_and_above"])

merged_library(
    name = "coordinator",
    deps = [
        "//common/net",
        "//server/coordinator/access",
        "//server/coordinator/scheduler",
        "//server/coordinator/storage",
        "//server/coordinator/uploads",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":coordinator",
        "//tests/support:expect",
    ],
)
