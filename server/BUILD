cc_binary(
    name = "tandem-server",
    srcs = ["main.cc"],
    visibility = ["//:top"],
    deps = [
        "//common/config:load",
        "//common/net:daemon",
        "//common/net:exchange_service",
        "//common/net:listener",
        "//common/net:member",
        "//server/coordinator:services",
        "//server/monitor",
        "//server/relay:relay_job",
        "//server/shard:shard_job",
        "@env//:grpc_reflection",
    ],
)
