load("//tools/bazel:rules.bzl", "library", "unit")

package(default_visibility = ["//:server_and_above"])

unit(name = "term")

unit(
    name = "crew",
    deps = [
        ":roster",
        "//common/sync:plan",
    ],
)

unit(
    name = "triage",
    deps = [":crew"],
)

unit(
    name = "checkpointer",
    deps = [
        ":term",
        "//common/sync:plan",
        "//proto:control",
    ],
)

unit(
    name = "leadership",
    deps = [
        "//common/base:errand",
        "//common/base:process",
        "//proto:record",
        "//server/store",
        "@env//:spdlog",
    ],
)

unit(
    name = "checkpoint_store",
    test_deps = ["//tests/support:expect"],
    deps = [
        ":job_run",
        "//common/checkpoint:safetensors",
        "//server/store:directory_store",
        "//server/store:s3_store",
    ],
)

unit(
    name = "roster",
    deps = [
        ":term",
        "//common/base:status",
        "//common/base:version",
        "//proto:control",
    ],
)

unit(
    name = "summary",
    deps = [
        "//common/schema:objective",
        "//common/sync:plan",
        "//proto:status",
    ],
)

unit(
    name = "findings",
    deps = [
        "//common/checkpoint",
        "//common/schema",
        "//common/sync:plan",
        "//proto:control",
        "//proto:record",
    ],
)

library(
    name = "job_run",
    srcs = [
        "job_run.cc",
        "job_run_crew.cc",
        "job_run_files.cc",
        "job_run_peers.cc",
        "job_run_stop.cc",
    ],
    hdrs = ["job_run.h"],
    deps = [
        ":bottleneck",
        ":budget",
        ":checkpointer",
        ":findings",
        ":guests",
        ":summary",
        ":triage",
        ":wiring",
        "//common/checkpoint",
        "//common/sync:referee",
        "//common/sync:topology",
        "//proto:record",
    ],
)

unit(
    name = "scheduler",
    test_deps = ["//tests/support:expect"],
    deps = [
        ":job_run",
        ":roster",
    ],
)

unit(
    name = "job_store",
    deps = [
        "//proto:daemon",
        "//proto:record",
        "//server/store:directory_store",
        "//server/store:s3_store",
    ],
)

unit(
    name = "model_assembly",
    deps = [
        ":job_run",
        "//common/base:clock",
        "//common/base:file",
        "//common/checkpoint:safetensors",
    ],
)

library(
    name = "coordinator",
    srcs = [
        "coordinator.cc",
        "coordinator_files.cc",
        "coordinator_inquiries.cc",
    ],
    hdrs = ["coordinator.h"],
    deps = [
        ":checkpoint_store",
        ":job_store",
        ":leadership",
        ":model_assembly",
        ":scheduler",
        "//common/base:clock",
        "//common/base:queue",
        "//common/base:roots",
        "//common/config:rules",
        "//common/net:rpc",
        "@env//:spdlog",
    ],
)

unit(
    name = "services",
    deps = [
        ":coordinator",
        "//common/net:rpc",
        "//proto:control_grpc",
    ],
)

unit(
    name = "wiring",
    test_deps = [
        "//tests/support:expect",
    ],
    deps = [
        ":roster",
        "//common/sync:topology",
    ],
)

unit(
    name = "guests",
    deps = [":wiring"],
)

unit(
    name = "budget",
    deps = [":wiring"],
)

unit(
    name = "bottleneck",
    test_deps = ["//tests/support:expect"],
    deps = [
        "//proto:job",
        "//proto:status",
    ],
)
