"""Repositories for what is installed on the machine: the pinned environments of the toolchain and of CUDA."""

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
    "exif": ["libexif"],
    "grpc": ["grpc++", "protobuf"],
    "gtest": ["gmock_main", "gmock", "gtest"],
    "highway": ["libhwy"],
    "jpeg": ["libjpeg"],
    "pcre2": ["libpcre2-8"],
    "png": ["libpng"],
    "protobuf": ["protobuf"],
    "spdlog": ["spdlog"],
    "ssl": ["libssl", "libcrypto"],
    "utf8proc": ["libutf8proc"],
    "webp": ["libwebp", "libwebpdemux"],
    "xxhash": ["libxxhash"],
    "zlib": ["zlib"],
}

# Target name -> link options, for libraries with no pkg-config file. The environment's compiler
# finds the environment's headers by itself.
_PLAIN = {
    # The SDK's pkg-config files leave out the libraries that its headers call.
    "aws_s3": ["-laws-cpp-sdk-s3", "-laws-cpp-sdk-core", "-laws-crt-cpp", "-laws-c-common"],
    "boost": [],
    "cli11": [],
    "grpc_reflection": ["-lgrpc++_reflection"],
    "iconv": ["-liconv"],
    "httplib": [],
    "json": [],
    "onednn": ["-ldnnl", "-fopenmp"],
    "parquet": ["-lparquet", "-larrow"],
    "prometheus": ["-lprometheus-cpp-core"],
    "tiff": ["-ltiff"],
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
    libraries = ctx.getenv("TANDEM_LIBRARIES")

    # A cross-build has no library of xxHash, whose header holds all of its code.
    plain = _PLAIN if libraries == prefix else _PLAIN | {"xxhash": ["-DXXH_INLINE_ALL"]}
    build = [_library(name, flags) for name, flags in plain.items()]
    for name, packages in _PACKAGES.items():
        if name in plain:
            continue
        result = ctx.execute(
            [prefix + "/bin/pkg-config", "--cflags", "--libs"] + packages,
            environment = {"PKG_CONFIG_PATH": "%s/lib/pkgconfig:%s/lib/pkgconfig" % (libraries, prefix)},
        )
        if result.return_code:
            fail(result.stderr)
        build.append(_library(name, result.stdout.strip().split(" ")))
    ctx.file("BUILD", "".join(build))
    ctx.file("defs.bzl", "PREFIX = %r\nARCH = %r\nCXX = %r\n" % (prefix, ctx.getenv("TANDEM_ARCH"), ctx.getenv("TANDEM_CXX")))

environment_repository = repository_rule(implementation = _environment_repository)

_CUDA_BUILD = """
package(default_visibility = ["//visibility:public"])

cc_library(
    name = "headers",
    includes = ["cuda", "cudnn"],
    hdrs = glob(["cuda/*.h", "cuda/*.hpp", "cuda/crt/*", "cuda/nv/**", "cudnn/*.h"], allow_empty = True),
)

cc_library(
    name = "runtime",
    linkopts = ["-L{libraries}/nvidia/cu13/lib", "-lcudart_static", "-ldl", "-lrt"],
    deps = [":headers"],
)

cc_library(
    name = "cudnn",
    includes = ["frontend"],
    hdrs = glob(["frontend/**"], allow_empty = True),
    linkopts = ["-L{libraries}/nvidia/cudnn/lib", "-l:libcudnn.so.9"],
    deps = [":runtime"],
)
"""

def _cuda_repository(ctx):
    packages = ctx.getenv("TANDEM_CUDA_PACKAGES", "")
    if packages:
        ctx.symlink(packages + "/nvidia/cu13/include", "cuda")
        ctx.symlink(packages + "/nvidia/cudnn/include", "cudnn")
        ctx.symlink(packages + "/include", "frontend")
    ctx.file("BUILD", _CUDA_BUILD.format(libraries = ctx.getenv("TANDEM_CUDA_LIBRARIES", "")))
    ctx.file("defs.bzl", "CUDA_HOME = %r\n" % (packages and packages + "/nvidia/cu13"))

cuda_repository = repository_rule(implementation = _cuda_repository)
