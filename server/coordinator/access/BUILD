# Who has been invited and revoked, who runs each member, and who may act on a job.
load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:server_and_above"])

merged_library(
    name = "access",
    deps = [
        "//common/net",
        "//common/store",
        "//server/coordinator/cluster",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":access",
        "//tests/support:expect",
    ],
)
