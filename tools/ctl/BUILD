load("//tools/bazel:rules.bzl", "UNOPTIMISED", "library", "unit")

package(default_visibility = ["//:top"])

unit(
    name = "flags",
    deps = ["//common/net:access"],
)

unit(
    name = "client",
    deps = [
        "//common/base:cache",
        "//common/base:file",
        "//common/config:address",
        "//common/net:rpc",
        "//proto:control_grpc",
    ],
)

unit(
    name = "render",
    test_deps = ["//tests/support:expect"],
    deps = [
        "//common/base:json",
        "//proto:status",
    ],
)

unit(
    name = "follow",
    deps = [
        ":client",
        ":flags",
        ":render",
        "//common/base:process",
    ],
)

unit(
    name = "local_cluster",
    deps = [
        ":run_credentials",
        "//common/base:process",
        "//common/placement:topology",
        "//proto:daemon",
    ],
)

unit(
    name = "local_job",
    deps = [
        ":flags",
        ":local_cluster",
        "//common/config:load",
        "//worker/data:load_data",
        "//worker/models:zoo",
    ],
)

unit(
    name = "stored_model",
    deps = [
        ":local_job",
        "//worker/device:open_device",
        "//worker/predict:predictor",
    ],
)

unit(
    name = "generate",
    deps = [":stored_model"],
)

library(
    name = "commands",
    srcs = [
        "check.cc",
        "cluster_commands.cc",
        "devices.cc",
        "doctor.cc",
        "init.cc",
        "inspect.cc",
        "launch.cc",
        "model_commands.cc",
        "run.cc",
        "trace.cc",
    ],
    hdrs = ["commands.h"],
    deps = [
        ":authority",
        ":follow",
        ":generate",
        ":job_changes",
        ":job_roots",
        "//common/base:version",
        "//common/checkpoint",
        "//worker/session:gpu_workers",
        "@env//:json",
    ],
)

unit(
    name = "command_line",
    # CLI11 takes long to optimise, and runs once.
    copts = UNOPTIMISED,
    deps = [
        ":authority",
        ":completion",
        ":flags",
        "//common/base:version",
        "@env//:cli11",
        "@env//:spdlog",
    ],
)

cc_binary(
    name = "tandem",
    srcs = ["main.cc"],
    deps = [
        ":command_line",
        ":commands",
    ],
)

unit(
    name = "authority",
    deps = [
        "//common/config:address",
        "//common/net:credentials",
    ],
)

unit(name = "completion")

unit(
    name = "run_credentials",
    deps = [
        ":authority",
        "//common/base:cache",
    ],
)

unit(
    name = "job_changes",
    deps = ["//proto:job"],
)

unit(
    name = "job_roots",
    deps = ["//proto:job"],
)
