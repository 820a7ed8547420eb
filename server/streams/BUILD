load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:server_and_above"])

unit(
    name = "switchboard",
    deps = [
        "//common/base:clock",
        "//common/base:queue",
        "//common/sync:hub",
    ],
)

unit(
    name = "served_job",
    deps = [
        ":switchboard",
        "//common/net:task",
    ],
)

unit(
    name = "exchange_service",
    deps = [
        ":served_job",
        "//common/net:rpc",
        "//proto:data_grpc",
    ],
)
