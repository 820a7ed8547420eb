load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:above_kernels"])

unit(
    name = "rpc",
    deps = [
        ":tls",
        "//common/base:clock",
        "@env//:crypto",
        "@env//:grpc",
    ],
)

unit(
    name = "daemon",
    deps = [
        ":log",
        ":rpc",
        "//common/base:process",
        "//common/base:version",
        "@env//:cli11",
        "@env//:spdlog",
    ],
)

unit(
    name = "dialed_stream",
    deps = [
        ":rpc",
        ":writer",
        "//common/base:queue",
        "//common/base:status",
        "//proto:control",
        "//proto:data_grpc",
    ],
)

unit(
    name = "exchange_service",
    deps = [
        ":rpc",
        ":stream_server",
        ":writer",
        "//proto:data_grpc",
    ],
)

unit(
    name = "listener",
    deps = [
        ":rpc",
        "//common/base:status",
        "//common/config:address",
        "@env//:spdlog",
    ],
)

unit(
    name = "subnet",
    deps = [
        "//common/base:status",
        "//common/config:address",
    ],
)

unit(name = "access")

unit(
    name = "credentials",
    deps = [
        "//common/base:file",
        "@env//:crypto",
    ],
)

unit(
    name = "tls",
    deps = [
        ":access",
        ":credentials",
        "@env//:grpc",
    ],
)

unit(
    name = "log",
    deps = [
        "//proto:daemon",
        "@env//:json",
        "@env//:spdlog",
    ],
)

unit(
    name = "writer",
    test_deps = ["//tests/support:expect"],
    deps = [
        "//common/base:queue",
        "@env//:grpc",
    ],
)

unit(
    name = "stream_server",
    deps = [
        ":writer",
        "//common/aggregate:frame_handler",
        "//common/base:clock",
        "//common/base:queue",
        "//common/membership:task",
    ],
)
