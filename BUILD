load("@cuda//:defs.bzl", "CUDA_HOME")
load("//tools/bazel:rules.bzl", "tree")

# Dependencies point one way: tools, tests -> server | worker -> common -> kernels, proto.
# Each package is visible to its own layer and those above.
package_group(
    name = "top",
    packages = [
        "//",
        "//configs/...",
        "//tests/...",
        "//tools/...",
    ],
)

package_group(
    name = "server_and_above",
    includes = [":top"],
    packages = ["//server/..."],
)

package_group(
    name = "worker_and_above",
    includes = [":top"],
    packages = ["//worker/..."],
)

package_group(
    name = "above_kernels",
    includes = [
        ":server_and_above",
        ":worker_and_above",
    ],
    packages = ["//common/..."],
)

package_group(
    name = "kernels_and_above",
    includes = [":above_kernels"],
    packages = ["//kernels/..."],
)

exports_files([".clang-tidy"])

tree(
    name = "dist",
    files = {
        "//server:tandem-server": "bin/tandem-server",
        "//tools/ctl:tandem": "bin/tandem",
        "//worker:tandem-worker": "bin/tandem-worker",
        "//worker/guest:libtandem.so": "lib/libtandem.so",
    } | ({
        "//kernels/cuda:libtandem_cuda.so": "lib/libtandem_cuda.so",
        "//kernels/cuda:libtandem_sdpa.so": "lib/libtandem_sdpa.so",
    } if CUDA_HOME else {}),
    visibility = [":top"],
)
