load("//tools/bazel:rules.bzl", "program")

package(default_visibility = ["//:top"])

program(
    name = "tandem-worker",
    deps = [
        "//common/membership",
        "//worker/daemon",
    ],
)
