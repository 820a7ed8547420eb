load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:kernels_and_above"])

unit(
    name = "device",
    deps = ["//kernels/ops"],
)

unit(name = "size_text")

unit(
    name = "arena",
    deps = [
        ":device",
        ":size_text",
    ],
)

unit(
    name = "passed_event",
    deps = [":device"],
)

unit(
    name = "dry_device",
    deps = [":passed_event"],
)

unit(
    name = "transfer",
    test_deps = [
        "//kernels/cpu:cpu_device",
        "//kernels/reference:strict_device",
    ],
    deps = [
        ":arena",
        ":device",
    ],
)

cc_library(
    name = "plugin_interface",
    hdrs = ["plugin.h"],
    deps = [":device"],
)

unit(
    name = "plugin",
    linkopts = ["-ldl"],
    deps = [":device"],
)
