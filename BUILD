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

exports_files([
    ".clang-tidy",
    "docs/security.md",
])

# What `tandem run` and a cluster need. `tools/tandem` builds no more unless it must.
tree(
    name = "programs",
    files = {
        "//common/store/s3:libtandem_s3.so": "dist/lib/libtandem_s3.so",
        "//server:tandem-server": "dist/bin/tandem-server",
        "//tools/ctl:tandem": "dist/bin/tandem",
        "//worker:tandem-worker": "dist/bin/tandem-worker",
        "//worker/data/parquet/arrow:libtandem_parquet.so": "dist/lib/libtandem_parquet.so",
    } | ({
        "//kernels/cuda:libtandem_cuda.so": "dist/lib/libtandem_cuda.so",
        "//kernels/cuda:libtandem_sdpa.so": "dist/lib/libtandem_sdpa.so",
    } if CUDA_HOME else {}),
)

tree(
    name = "dist",
    files = {
        "//tools/bench:tandem-bench": "dist/bin/tandem-bench",
        "//worker/external:libtandem.so": "dist/lib/libtandem.so",
    },
    visibility = [":top"],
    deps = [":programs"],
)
