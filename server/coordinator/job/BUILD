# One job's stages, members, faults and checkpoints. Nothing here does I/O.
load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:server_and_above"])

merged_library(
    name = "job",
    deps = [
        "//common/checkpoint",
        "//server/coordinator/cluster",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":job",
        "//tests/support:expect",
    ],
)
