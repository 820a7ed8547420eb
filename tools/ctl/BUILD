load("//tools/bazel:rules.bzl", "UNOPTIMISED", "merged_library", "program", "unit_tests")

package(default_visibility = ["//:top"])

merged_library(
    name = "command_line",
    # CLI11 takes long to optimise, and runs once.
    copts = UNOPTIMISED,
    only = ["command_line"],
    deps = [
        ":options",
        "@env//:cli11",
    ],
)

merged_library(
    name = "options",
    only = [
        "completion",
        "flags",
    ],
    deps = ["//common/net"],
)

merged_library(
    name = "ctl",
    exclude = [
        "command_line",
        "completion",
        "flags",
    ],
    deps = [
        ":options",
        "//worker/daemon",
        "//worker/predict",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":ctl",
        "//tests/support:expect",
    ],
)

program(
    name = "tandem",
    deps = [
        ":command_line",
        ":ctl",
    ],
)
