load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:server_and_above"])

unit(
    name = "store",
    deps = ["//common/base:file"],
)

unit(
    name = "directory_store",
    deps = [":store"],
)

unit(
    name = "s3_store",
    deps = [
        ":store",
        "//common/base:trust",
        "@env//:curl",
    ],
)
