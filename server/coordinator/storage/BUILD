# Records, models, checkpoints and the lease, in a store.
load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:server_and_above"])

merged_library(
    name = "storage",
    deps = [
        "//common/store",
        "//server/coordinator/guests",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":storage",
        "//tests/support:expect",
    ],
)
