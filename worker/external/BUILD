# The C API, for a program that trains its own model.
load("//tools/bazel:rules.bzl", "merged_library")

package(default_visibility = ["//:top"])

exports_files(["tandem.h"])

merged_library(
    name = "external",
    deps = [
        "//common/membership",
        "//worker/device",
        "//worker/external/site",
        "//worker/session",
        "//worker/sync/dense",
        "//worker/sync/table",
        "//worker/transport/shards",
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
        ":external",
    ],
)
