load("//tools/bazel:rules.bzl", "library", "unit")

package(default_visibility = ["//:top"])

exports_files(["tandem.h"])

unit(name = "tandem")

unit(
    name = "guest_model",
    deps = [
        ":tandem",
        "//common/table:table_client",
        "//worker:trainee",
    ],
)

unit(
    name = "visit",
    deps = [
        "//common/net:member",
        "//proto:daemon",
        "//worker:shift",
    ],
)

unit(
    name = "guest",
    deps = [
        ":guest_model",
        ":visit",
        "//common/base:cache",
        "//common/config:rules",
        "//worker:open_device",
        "//worker/client:shard_streams",
    ],
)

library(
    name = "c_api",
    srcs = ["c_api.cc"],
    deps = [
        ":guest",
        "//common/base:json",
        "//common/config:config_file",
    ],
    alwayslink = True,
)

cc_binary(
    name = "libtandem.so",
    linkopts = [
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,-soname,libtandem.so",
        "-Wl,-z,defs",
        # gRPC's threads outlive any session.
        "-Wl,-z,nodelete",
    ],
    linkshared = True,
    deps = [
        "exports.lds",
        ":c_api",
    ],
)
