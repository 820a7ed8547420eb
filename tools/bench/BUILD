load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:top"])

unit(
    name = "benchmarks",
    deps = ["//tools/ctl:flags"],
)

cc_binary(
    name = "tandem-bench",
    srcs = ["main.cc"],
    deps = [
        "//tools/bench/cluster",
        "//tools/bench/micro",
        "//tools/ctl:command_line",
    ],
)
