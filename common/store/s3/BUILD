# The S3 client, on the AWS SDK. `OpenS3Store` loads it, so no program links the SDK.
load("//tools/bazel:rules.bzl", "merged_library")

package(default_visibility = ["//:above_kernels"])

merged_library(
    name = "s3",
    visibility = ["//visibility:private"],
    deps = [
        "//common/store",
        "@env//:aws_s3",
        "@env//:curl",
    ],
    alwayslink = True,
)

cc_binary(
    name = "libtandem_s3.so",
    linkopts = [
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,-z,defs",
    ],
    linkshared = True,
    deps = [
        "exports.lds",
        ":s3",
    ],
)

# Lets a test, or a program under `bazel run`, open an S3 store in its own process. The run path is
# of the older kind, which holds also when a sanitizer's runtime makes the call to dlopen.
cc_library(
    name = "in_runfiles",
    data = [":libtandem_s3.so"],
    linkopts = ["-Wl,--disable-new-dtags,-rpath,common/store/s3"],
)
