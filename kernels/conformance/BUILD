load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:kernels_and_above"])

unit(
    name = "workspace",
    deps = [
        "//kernels:arena",
        "//kernels:transfer",
    ],
)

cc_library(
    name = "table",
    srcs = [
        "layer_cases.cc",
        "layer_cases.h",
        "product_cases.cc",
        "product_cases.h",
        "table.cc",
    ],
    hdrs = ["table.h"],
    deps = [":workspace"],
)

unit(
    name = "checks",
    deps = [
        ":table",
        "//kernels:transfer",
        "//kernels/reference:strict_device",
    ],
)
