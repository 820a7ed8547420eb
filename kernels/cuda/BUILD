load("@cuda//:defs.bzl", "CUDA_HOME")
load("//tools/bazel:rules.bzl", "cuda_object", "unit")

NEEDS_TOOLKIT = [] if CUDA_HOME else ["@platforms//:incompatible"]

unit(
    name = "blas_arguments",
    test_deps = [],
    deps = ["//kernels/ops"],
)

cuda_object(
    name = "launch",
    src = "launch.cu",
    hdrs = ["launch.h"],
    target_compatible_with = NEEDS_TOOLKIT,
    deps = ["//kernels/ops"],
)

cc_binary(
    name = "libtandem_cuda.so",
    srcs = [
        "convolver.cc",
        "convolver.h",
        "cuda_device.cc",
        "launch.h",
        ":launch",
    ],
    linkshared = True,
    target_compatible_with = NEEDS_TOOLKIT,
    visibility = ["//:top"],
    deps = [
        ":blas_arguments",
        "//kernels:device",
        "@cuda//:toolkit",
    ],
)
