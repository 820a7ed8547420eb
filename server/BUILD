load("//tools/bazel:rules.bzl", "program")

package(default_visibility = ["//:top"])

program(
    name = "tandem-server",
    deps = [
        "//common/membership",
        "//common/net:daemon",
        "//server/coordinator/rpc",
        "//server/monitor",
        "//server/relay",
        "//server/shard",
        "@env//:grpc_reflection",
    ],
)
