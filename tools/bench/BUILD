load("//tools/bazel:rules.bzl", "merged_library", "program")

package(default_visibility = ["//:top"])

merged_library(
    name = "bench",
    deps = ["//tools/ctl:options"],
)

program(
    name = "tandem-bench",
    deps = [
        "//tools/bench/cluster",
        "//tools/ctl:command_line",
    ],
)
