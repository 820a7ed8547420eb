load("@cuda//:defs.bzl", "CUDA_HOME")
load("//tools/bazel:rules.bzl", "cuda_object", "unit")

NEEDS_TOOLKIT = [] if CUDA_HOME else ["@platforms//:incompatible"]

unit(
    name = "blas_arguments",
    test_deps = [],
    deps = ["//kernels/ops"],
)

unit(
    name = "warp_lanes",
    deps = ["//kernels/ops"],
)

unit(
    name = "spread",
    test_deps = [
        ":warp_lanes",
        "//kernels/conformance:checks",
        "//kernels/cpu:cpu_device",
    ],
    deps = ["//kernels/ops"],
)

cuda_object(
    name = "launch",
    src = "launch.cu",
    hdrs = ["launch.h"],
    target_compatible_with = NEEDS_TOOLKIT,
    deps = [
        ":spread",
        ":warp_lanes",
    ],
)

cc_binary(
    name = "libtandem_cuda.so",
    srcs = [
        "context.cc",
        "context.h",
        "convolver.cc",
        "convolver.h",
        "cuda_device.cc",
        "launch.h",
        "multiplier.cc",
        "multiplier.h",
        ":launch",
    ],
    linkshared = True,
    target_compatible_with = NEEDS_TOOLKIT,
    visibility = ["//:top"],
    deps = [
        ":blas_arguments",
        ":spread",
        "//kernels:device",
        "@cuda//:toolkit",
    ],
)
