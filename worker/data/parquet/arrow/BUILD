# The reader of Parquet, on Arrow. `ParquetFile::Open` loads it, so no program links Arrow.
load("//tools/bazel:rules.bzl", "merged_library")

package(default_visibility = ["//:worker_and_above"])

merged_library(
    name = "arrow",
    visibility = ["//visibility:private"],
    deps = [
        "//worker/data/cells",
        "//worker/data/parquet:parquet_file",
        "@env//:parquet",
        "@env//:xxhash",
    ],
    alwayslink = True,
)

cc_binary(
    name = "libtandem_parquet.so",
    linkopts = [
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,-z,defs",
    ],
    linkshared = True,
    deps = [
        "exports.lds",
        ":arrow",
    ],
)
