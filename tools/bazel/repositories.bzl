"""Repositories for what is installed on the machine: the pinned environment and the CUDA toolkit."""

# Target name -> pkg-config packages.
_PACKAGES = {
    "absl": [
        "absl_check",
        "absl_cord",
        "absl_crc32c",
        "absl_flat_hash_map",
        "absl_random_random",
        "absl_statusor",
        "absl_str_format",
        "absl_strings",
        "absl_time",
    ],
    "crypto": ["libcrypto"],
    "curl": ["libcurl"],
    "grpc": ["grpc++", "protobuf"],
    "gtest": ["gmock_main", "gmock", "gtest"],
    "highway": ["libhwy"],
    "jpeg": ["libturbojpeg"],
    "png": ["libpng"],
    "protobuf": ["protobuf"],
    "spdlog": ["spdlog"],
    "ssl": ["libssl", "libcrypto"],
    "xxhash": ["libxxhash"],
    "zlib": ["zlib"],
}

# Target name -> link options, for libraries with no pkg-config file. The environment's compiler
# finds the environment's headers by itself.
_PLAIN = {
    "cli11": [],
    "grpc_reflection": ["-lgrpc++_reflection"],
    "iconv": ["-liconv"],
    "httplib": [],
    "json": [],
    "onednn": ["-ldnnl", "-fopenmp"],
    "prometheus": ["-lprometheus-cpp-core"],
    "zfp": ["-lzfp"],
}

_LIBRARY = """
cc_library(
    name = {name},
    defines = {defines},
    linkopts = {linkopts},
    visibility = ["//visibility:public"],
    deps = ["@tandem//tools/bazel:sanitizer_abi"],
)
"""

def _library(name, flags):
    return _LIBRARY.format(
        name = repr(name),
        defines = repr([flag[2:] for flag in flags if flag.startswith("-D")]),
        linkopts = repr([flag for flag in flags if flag[:2] in ("-l", "-p", "-f")]),
    )

def _environment_repository(ctx):
    prefix = ctx.getenv("TANDEM_TOOLCHAIN")
    if not prefix:
        fail("TANDEM_TOOLCHAIN is not set: run Bazel through tools/bzl")
    build = [_library(name, flags) for name, flags in _PLAIN.items()]
    for name, packages in _PACKAGES.items():
        result = ctx.execute(
            [prefix + "/bin/pkg-config", "--cflags", "--libs"] + packages,
            environment = {"PKG_CONFIG_PATH": prefix + "/lib/pkgconfig"},
        )
        if result.return_code:
            fail(result.stderr)
        build.append(_library(name, result.stdout.strip().split(" ")))
    ctx.file("BUILD", "".join(build))
    ctx.file("defs.bzl", "PREFIX = %r\n" % prefix)

environment_repository = repository_rule(implementation = _environment_repository)

_CUDA_BUILD = """
cc_library(
    name = "toolkit",
    includes = ["include"],
    hdrs = glob(["include/*.h", "include/*.hpp", "include/crt/*", "include/nv/**"]),
    linkopts = ["-L{lib}", "-Wl,-rpath,{lib}", "-lcublas", "-lcublasLt", "-lcudnn", "-lcudart_static", "-ldl", "-lrt"],
    visibility = ["//visibility:public"],
)
"""

def _cuda_repository(ctx):
    home = ctx.getenv("CUDA_HOME", "/usr/local/cuda")
    if ctx.path(home + "/bin/nvcc").exists and ctx.path(home + "/include/cudnn.h").exists:
        ctx.symlink(home + "/include", "include")
        ctx.file("BUILD", _CUDA_BUILD.format(lib = home + "/lib64"))
    else:
        home = ""
        ctx.file("BUILD", _library("toolkit", []))
    ctx.file("defs.bzl", "CUDA_HOME = %r\n" % home)

cuda_repository = repository_rule(implementation = _cuda_repository, local = True)
