load("//tools/bazel:rules.bzl", "NEEDS_CUDA", "cuda_object", "unit")

package(default_visibility = [
    "//:top",
    "//kernels/cuda/emulator:__pkg__",
])

cc_library(
    name = "kernel_sources",
    hdrs = ["launch.h"],
    target_compatible_with = NEEDS_CUDA,
    textual_hdrs = [
        "launch.cu",
        "ordered_gemm.h",
        "ordered_sums.h",
        "spread.h",
        "top_k.h",
        "warp_lanes.h",
    ],
    deps = [
        "//kernels/ops",
        "@cuda//:headers",
    ],
)

cuda_object(
    name = "launch",
    src = "launch.cu",
    report = "ptxas.txt",
    deps = [":kernel_sources"],
)

# The host's side, which the emulated GPU shares.
cc_library(
    name = "device",
    srcs = [
        "attention_runner.cc",
        "attention_runner.h",
        "context.cc",
        "context.h",
        "convolver.cc",
        "convolver.h",
        "cuda_device.cc",
        "cudnn_handle.h",
        "graph_cache.cc",
        "graph_cache.h",
        "multiplier.cc",
        "multiplier.h",
    ],
    hdrs = [
        "libraries.h",
        "sdpa.h",
    ],
    linkopts = ["-ldl"],
    deps = [
        ":kernel_sources",
        "//kernels:plugin_interface",
        "//kernels:size_text",
    ],
    alwayslink = True,
)

unit(
    name = "library_search",
    test_deps = ["//tests/support:expect"],
)

cc_binary(
    name = "libtandem_cuda.so",
    srcs = [
        "libraries.cc",
        ":launch.pic.o",
    ],
    linkopts = ["-Wl,--no-undefined"],
    linkshared = True,
    deps = [
        ":device",
        ":library_search",
        "@cuda//:runtime",
    ],
)

cc_binary(
    name = "libtandem_sdpa.so",
    srcs = [
        "sdpa.cc",
        "sdpa.h",
    ],
    # The front end is all in headers, and runs only a few times a step.
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
        "-fvisibility=hidden",
    ],
    linkshared = True,
    local_defines = ["CUDNN_FRONTEND_SKIP_JSON_LIB"],
    target_compatible_with = NEEDS_CUDA,
    deps = [
        "//kernels/ops",
        "@cuda//:cudnn",
        "@env//:absl",
    ],
)
