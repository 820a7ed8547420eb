cc_binary(
    name = "tandem-server",
    srcs = ["main.cc"],
    visibility = ["//:top"],
    deps = [
        "//common/config:load",
        "//common/membership:member",
        "//common/net:daemon",
        "//common/net:exchange_service",
        "//common/net:listener",
        "//server/coordinator/rpc:services",
        "//server/monitor",
        "//server/relay:relay_job",
        "//server/shard:shard_job",
        "@env//:grpc_reflection",
    ],
)
