cc_binary(
    name = "tandem-server",
    srcs = ["main.cc"],
    visibility = ["//:top"],
    deps = [
        "//common/config:load",
        "//common/net:daemon",
        "//common/net:member",
        "//server/coordinator:services",
        "//server/relay:relay_job",
        "//server/shard:shard_job",
        "//server/streams:exchange_service",
        "@env//:grpc_reflection",
    ],
)
