load("//tools/bazel:rules.bzl", "UNOPTIMISED", "merged_library", "unit_tests")

package(default_visibility = ["//:above_kernels"])

merged_library(
    name = "daemon",
    # CLI11 takes long to optimise, and runs once.
    copts = UNOPTIMISED,
    only = ["daemon"],
    deps = [
        ":net",
        "@env//:cli11",
    ],
)

merged_library(
    name = "net",
    exclude = ["daemon"],
    deps = [
        "//common/aggregate",
        "//common/base:file_checks",
        "//common/membership:task",
        "//proto:services",
        "@env//:crypto",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":net",
        "//tests/support:expect",
    ],
)
