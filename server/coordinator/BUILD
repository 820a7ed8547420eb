load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:server_and_above"])

unit(
    name = "roster",
    deps = [
        "//common/base:status",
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
        "//common/schema",
        "//common/sync:plan",
        "//proto:control",
    ],
)

unit(
    name = "job_run",
    deps = [
        ":findings",
        ":roster",
        ":summary",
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
        "//common/base:file",
        "//proto:record",
    ],
)

unit(
    name = "model_assembly",
    deps = [
        "//common/base:file",
        "//common/checkpoint:safetensors",
    ],
)

unit(
    name = "coordinator",
    deps = [
        ":job_store",
        ":model_assembly",
        ":scheduler",
        "//common/base:clock",
        "//common/config:rules",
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
