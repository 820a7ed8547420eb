load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:above_kernels"])

unit(
    name = "rpc",
    deps = [
        "//common/base:clock",
        "@env//:grpc",
    ],
)

unit(
    name = "task",
    deps = [
        "//common/base:status",
        "//proto:control",
    ],
)

unit(
    name = "model_upload",
    deps = [
        ":rpc",
        ":task",
        "//proto:control_grpc",
    ],
)

unit(
    name = "member",
    deps = [
        ":model_upload",
        ":task",
        "//common/base:process",
        "@env//:spdlog",
    ],
)

unit(
    name = "daemon",
    deps = [
        ":rpc",
        "//common/base:process",
        "@env//:cli11",
        "@env//:spdlog",
    ],
)
