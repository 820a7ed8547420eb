# The C API, for a program that trains its own model.
load("//tools/bazel:rules.bzl", "library", "unit")

package(default_visibility = ["//:top"])

exports_files(["tandem.h"])

unit(name = "tandem")

unit(
    name = "external_model",
    deps = [
        ":tandem",
        "//worker/sync/table:table_client",
        "//worker/train:train_step",
    ],
)

unit(
    name = "cluster_connection",
    deps = [
        "//common/membership:member",
        "//proto:daemon",
        "//worker/session:worker_session",
    ],
)

unit(
    name = "external_trainer",
    deps = [
        ":cluster_connection",
        ":external_model",
        "//common/base:cache",
        "//common/config:rules",
        "//worker/device:open_device",
        "//worker/transport/shards:shard_streams",
    ],
)

library(
    name = "c_api",
    srcs = ["c_api.cc"],
    deps = [
        ":external_trainer",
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
