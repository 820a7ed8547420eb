# How a worker, a shard or a relay reports to the coordinator and follows its orders.
load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:above_kernels"])

unit(
    name = "task",
    deps = [
        "//common/base:background_task",
        "//common/checkpoint",
        "//proto:control",
    ],
)

unit(
    name = "share_pieces",
    test_deps = ["//tests/support:expect"],
    deps = [
        "//common/checkpoint",
        "//proto:control",
    ],
)

unit(
    name = "transfers",
    deps = [
        ":task",
        "//common/net:rpc",
        "//proto:control_grpc",
    ],
)

unit(
    name = "member",
    deps = [
        ":probe",
        ":share_pieces",
        ":task",
        ":transfers",
        "//common/base:process",
        "//common/base:version",
        "//common/config:address",
        "@env//:spdlog",
    ],
)

unit(
    name = "probe",
    deps = [
        "//common/base:status",
        "//common/net:rpc",
        "//proto:data_grpc",
    ],
)
