# What tandem-worker does with a job, and with several GPUs.
load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:worker_and_above"])

merged_library(
    name = "daemon",
    deps = [
        "//common/net:daemon",
        "//worker/learner",
        "//worker/remote",
        "//worker/session",
        "//worker/transport/peers",
        "//worker/transport/shards",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":daemon",
        "//tests/support:expect",
    ],
)
