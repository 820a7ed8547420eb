load("//tools/bazel:rules.bzl", "UNOPTIMISED", "library", "unit")

package(
    default_testonly = True,
    default_visibility = ["//:kernels_and_above"],
)

unit(
    name = "expect",
    copts = UNOPTIMISED,
    deps = [
        "//common/base",
        "@env//:gtest",
        "@env//:protobuf",
    ],
)

unit(
    name = "toy_data",
    deps = ["//common/base"],
)

unit(
    name = "reference_mlp",
    deps = [
        "//common/placement",
        "//worker/data",
        "//worker/data:scan",
        "//worker/nn",
    ],
)

library(
    name = "sanitizer_reports",
    srcs = ["sanitizer_reports.cc"],
    copts = UNOPTIMISED,
    deps = [":expect"],
    alwayslink = True,
)

unit(
    name = "programs",
    copts = UNOPTIMISED,
    data = ["//:dist"],
    deps = [
        ":expect",
        ":sanitizer_reports",
        "//common/base",
        "//common/store/s3:in_runfiles",
        "@env//:json",
    ],
)

unit(
    name = "cluster",
    copts = UNOPTIMISED,
    deps = [
        ":programs",
        ":toy_data",
        "//tools/ctl",
    ],
)

unit(
    name = "secure_cluster",
    copts = UNOPTIMISED,
    deps = [":cluster"],
)

unit(
    name = "s3_cluster",
    copts = UNOPTIMISED,
    deps = [
        ":cluster",
        "//common/store",
    ],
)

unit(
    name = "faulty_proxy",
    copts = UNOPTIMISED,
    deps = [":expect"],
)

unit(
    name = "read_data",
    copts = UNOPTIMISED,
    deps = [
        ":expect",
        "//worker/data",
    ],
)

unit(
    name = "reference_deepfm",
    deps = [
        "//common/table",
        "//worker/data",
        "//worker/data:scan",
    ],
)
