cc_binary(
    name = "tandem-server",
    srcs = ["main.cc"],
    visibility = ["//:top"],
    deps = [
        "//common/config:load",
        "//common/net:daemon",
        "//common/net:member",
        "//server/coordinator:services",
        "//server/shard:shard_service",
        "@env//:grpc_reflection",
    ],
)
