# One job's stages, members, faults and checkpoints. Nothing here does I/O.
load("//tools/bazel:rules.bzl", "library", "unit")

package(default_visibility = ["//:server_and_above"])

unit(
    name = "job_members",
    deps = [
        "//common/placement:plan",
        "//server/coordinator/cluster:member_registry",
    ],
)

unit(
    name = "failure_detection",
    deps = [":job_members"],
)

unit(
    name = "checkpointer",
    deps = [
        "//common/placement:plan",
        "//proto:control",
        "//server/coordinator/cluster:term",
    ],
)

unit(
    name = "summary",
    deps = [
        "//common/placement:plan",
        "//common/schema:objective",
        "//proto:status",
    ],
)

unit(
    name = "findings",
    deps = [
        "//common/checkpoint",
        "//common/placement:plan",
        "//common/schema",
        "//proto:control",
        "//proto:record",
    ],
)

library(
    name = "job_run",
    srcs = [
        "job_run.cc",
        "job_run_files.cc",
        "job_run_members.cc",
        "job_run_peers.cc",
        "job_run_stop.cc",
    ],
    hdrs = ["job_run.h"],
    deps = [
        ":bottleneck",
        ":checkpointer",
        ":failure_detection",
        ":findings",
        ":guests",
        ":summary",
        "//common/aggregate:eval_aggregator",
        "//common/checkpoint",
        "//common/placement:topology",
        "//proto:record",
        "//server/coordinator/cluster:budget",
        "//server/coordinator/cluster:wiring",
    ],
)

unit(
    name = "guests",
    deps = ["//server/coordinator/cluster:wiring"],
)

unit(
    name = "bottleneck",
    test_deps = ["//tests/support:expect"],
    deps = [
        "//proto:job",
        "//proto:status",
    ],
)
