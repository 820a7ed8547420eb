load("//tools/bazel:rules.bzl", "NEEDS_CUDA")

package(
    default_testonly = True,
    default_visibility = ["//:top"],
)

cc_library(
    name = "kernels",
    srcs = ["kernels.cc"],
    # A GPU faults on a vector that is not aligned, and so must this.
    copts = [
        "-O1",
        "-Wno-unknown-pragmas",
        "-fsanitize=alignment",
        "-fsanitize-undefined-trap-on-error",
    ],
    deps = [
        ":runtime",
        "//kernels/cuda:kernel_sources",
    ],
    alwayslink = True,
)

cc_library(
    name = "runtime",
    srcs = [
        "runtime.cc",
        "threads.cc",
    ],
    hdrs = [
        "emulator.h",
        "threads.h",
    ],
    # Fibers jump between stacks, which a shadow stack would forbid, and a switch changes more
    # registers than the compiler can see.
    copts = [
        "-fcf-protection=none",
        "-fno-ipa-ra",
    ],
    target_compatible_with = NEEDS_CUDA,
    deps = [
        "@cuda//:headers",
        "@env//:absl",
    ],
    alwayslink = True,
)

# The whole plug-in. Its libraries' functions are found by name, so a program must export them.
cc_library(
    name = "emulator",
    srcs = [
        "cublas_lt.cc",
        "cudnn.cc",
        "libraries.cc",
    ],
    copts = ["-O3"],
    linkopts = ["-rdynamic"],
    deps = [
        ":kernels",
        ":runtime",
        "//kernels/cuda:device",
    ],
    alwayslink = True,
)

cc_binary(
    name = "libtandem_emulated.so",
    linkopts = ["-Wl,-Bsymbolic"],
    linkshared = True,
    deps = [":emulator"],
)
