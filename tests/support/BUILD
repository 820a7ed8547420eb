load("//tools/bazel:rules.bzl", "UNOPTIMISED", "library", "unit")

package(
    default_testonly = True,
    default_visibility = ["//:kernels_and_above"],
)

unit(
    name = "expect",
    copts = UNOPTIMISED,
    deps = [
        "//common/base:clock",
        "//common/base:file",
        "@env//:gtest",
        "@env//:protobuf",
    ],
)

unit(
    name = "toy_data",
    deps = ["//common/base:file"],
)

unit(
    name = "reference_mlp",
    deps = [
        "//common/placement:plan",
        "//worker/data:dataset",
        "//worker/data:order",
        "//worker/nn:parameters",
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
        "//common/base:process",
        "@env//:json",
    ],
)

unit(
    name = "cluster",
    copts = UNOPTIMISED,
    deps = [
        ":programs",
        ":toy_data",
        "//tools/ctl:client",
    ],
)

unit(
    name = "read_data",
    copts = UNOPTIMISED,
    deps = [
        ":expect",
        "//worker/data:load_data",
    ],
)

unit(
    name = "reference_deepfm",
    deps = [
        "//common/table",
        "//worker/data:dataset",
        "//worker/data:order",
    ],
)
