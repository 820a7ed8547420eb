load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:top"])

unit(
    name = "network",
    deps = [
        "//common/base:random",
        "//tools/ctl:local_cluster",
    ],
)

unit(
    name = "lone_worker",
    deps = [
        "//tools/ctl:local_job",
        "//worker:learner",
    ],
)

cc_library(
    name = "benchmarks",
    srcs = [
        "ops.cc",
        "step.cc",
        "train.cc",
    ],
    hdrs = ["benchmarks.h"],
    deps = [
        ":lone_worker",
        ":network",
        "//kernels/reference:strict_device",
        "//tools/ctl:render",
        "//worker:open_device",
        "@env//:json",
    ],
)
