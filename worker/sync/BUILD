# A worker's end of the rounds, its state, and the interface of what moves its parameters. Nothing
# here has a thread, a clock, a file or a socket.
load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:worker_and_above"])

merged_library(
    name = "sync",
    deps = [
        "//common/aggregate",
        "//worker/nn",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":sync",
        "//tests/support:expect",
    ],
)
