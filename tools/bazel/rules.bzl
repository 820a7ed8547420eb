"""Build rules for libraries, protocol buffers, CUDA sources, tests and the installed tree."""

load("@cuda//:defs.bzl", "CUDA_HOME")
load("@env//:defs.bzl", "CXX", "PREFIX")
load(":merged.bzl", "merged_sources")

# For `target_compatible_with`. tools/toolchain.sh decides whether a build has CUDA.
NEEDS_CUDA = [] if CUDA_HOME else ["//tools/bazel:incompatible"]

# For the `copts` of test code, which builds in half the time when it is not optimised.
UNOPTIMISED = ["-O0", "-U_FORTIFY_SOURCE"]

def _precompiled(headers, copts, deps):
    include = ["-include", "$(BINDIR)/tools/bazel/%s.h" % headers]
    return {
        "copts": copts + include + ["-Winvalid-pch", "-fpch-deps"],
        "deps": deps + ["//tools/bazel:" + headers],
    }

def library(name, copts = [], deps = [], **kwargs):
    """Declares a cc_library, with the precompiled headers if there are any for its options.

    Args:
      name: the library's name.
      copts: its own compiler options.
      deps: what it needs.
      **kwargs: further attributes.
    """

    # The kernels use neither Protocol Buffers nor spdlog, and the GPU plug-in must not link them.
    if native.package_name().startswith("kernels"):
        options = {"copts": copts, "deps": deps}
    elif copts != UNOPTIMISED:
        options = _precompiled("optimised_headers", copts, deps)
    elif native.package_name().startswith("tests"):
        options = _precompiled("test_headers", copts, deps)
    else:
        options = {"copts": copts, "deps": deps + ["//proto", "@env//:spdlog"]}
    native.cc_library(name = name, **(options | kwargs))

def merged_library(name, only = ["*"], exclude = [], **kwargs):
    """Declares a library of this folder's headers and sources, apart from tests and main.cc.

    Args:
      name: the library's name.
      only: the stems of its files, if it does not take them all.
      exclude: the stems of files that another library takes.
      **kwargs: further attributes of the library.
    """

    def files(suffix):
        return native.glob(
            [stem + suffix for stem in only],
            exclude = [stem + suffix for stem in exclude + ["*_test", "main"]],
            allow_empty = True,
        )

    merged_sources(name = name + "_sources", srcs = files(".cc"))
    library(name = name, srcs = [name + "_sources"] if files(".cc") else [], hdrs = files(".h"), **kwargs)

def program(name, deps):
    """Declares the executable NAME from main.cc."""
    native.cc_binary(name = name, srcs = ["main.cc"], **_precompiled("optimised_headers", [], deps))

def unit_tests(name, deps):
    """Declares a test from each *_test.cc of this folder, and the suite NAME of them all.

    Args:
      name: the suite's name.
      deps: what the tests need.
    """
    for source in native.glob(["*_test.cc"]):
        gtest(source.removesuffix(".cc"), deps = deps)
    native.test_suite(name = name)

def proto_cc(name, services, apart):
    """Compiles this folder's .proto files into the library NAME, and their services into `services`.

    Args:
      name: the library's name.
      services: the stems of the files that declare services.
      apart: the stems of files that few targets use. Each is a library of its own, since a change
        to NAME rebuilds everything.
    """
    stems = [file.removesuffix(".proto") for file in native.glob(["*.proto"])]
    protoc = "{0}/bin/protoc -I. -I{0}/include".format(PREFIX)
    for library_name, files, flags, deps in [
        (name, [stem + ".pb" for stem in stems if stem not in apart], "--cpp_out", ["@env//:protobuf"]),
        (
            "services",
            [stem + ".grpc.pb" for stem in services],
            "--plugin=protoc-gen-grpc=%s/bin/grpc_cpp_plugin --grpc_out" % PREFIX,
            [name, "@env//:grpc"] + apart,
        ),
    ] + [(stem, [stem + ".pb"], "--cpp_out", [name]) for stem in apart]:
        native.genrule(
            name = library_name + "_generated",
            srcs = native.glob(["*.proto"]),
            outs = [file + suffix for file in files for suffix in [".h", ".cc"]],
            cmd = " ".join([protoc, flags + "=$(GENDIR)"] +
                           ["$(location %s.proto)" % file.split(".")[0] for file in files]),
        )
        merged_sources(
            name = library_name + "_sources",
            srcs = [file + ".cc" for file in files],
            file_local = ["schemas", "file_default_instances", "_static_init2_"],
        )
        native.cc_library(
            name = library_name,
            srcs = [library_name + "_sources"],
            hdrs = [file + ".h" for file in files],
            copts = ["-w", "-O1"],
            deps = deps,
        )

def unit(name, deps = [], test_deps = None, **kwargs):
    """Declares the library NAME from NAME.h and NAME.cc, and its test from NAME_test.cc.

    Args:
      name: the files' common stem. NAME.cc may be absent.
      deps: what the library needs.
      test_deps: what its test needs besides; None if it has no test of its own.
      **kwargs: further attributes of the library.
    """
    library(
        name = name,
        srcs = native.glob([name + ".cc"], allow_empty = True),
        hdrs = [name + ".h"],
        deps = deps + ["@env//:absl"],
        **kwargs
    )
    if test_deps != None:
        gtest(name + "_test", deps = [name] + test_deps)

def gtest(name, deps, **kwargs):
    """Declares the test NAME from NAME.cc."""
    native.cc_test(
        name = name,
        srcs = [name + ".cc"],
        **(_precompiled("test_headers", UNOPTIMISED, deps) | kwargs)
    )

def _cuda_object(ctx):
    headers = depset(transitive = [dep[CcInfo].compilation_context.headers for dep in ctx.attr.deps])
    ctx.actions.run_shell(
        command = '"${@:2}" 2>"$1" || { grep -v "^ptxas info\\|bytes stack frame" "$1"; exit 1; }',
        arguments = [
            ctx.outputs.report.path,
            CUDA_HOME + "/bin/nvcc",
            "-ccbin=" + CXX,
            "-std=c++20",
            "-O3",
            "-DNDEBUG",
            # The kernels use nothing newer than Turing, so one PTX serves every architecture.
            "-gencode=arch=compute_75,code=[sm_75,sm_80,sm_90,sm_100,sm_120,compute_75]",
            "--compress-mode=size",
            "--fmad=false",
            "--expt-relaxed-constexpr",
            "--Werror=all-warnings",
            "--resource-usage",
            "-Xcompiler=-fPIC",
            "-I.",
            "-c",
            ctx.file.src.path,
            "-o",
            ctx.outputs.object.path,
        ],
        inputs = depset([ctx.file.src], transitive = [headers]),
        outputs = [ctx.outputs.object, ctx.outputs.report],
        mnemonic = "CudaCompile",
        use_default_shell_env = True,
    )

_cuda_object_rule = rule(
    implementation = _cuda_object,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "object": attr.output(),
        "report": attr.output(),
        "src": attr.label(allow_single_file = [".cu"]),
    },
)

def cuda_object(name, **kwargs):
    """Compiles a .cu file into NAME.pic.o, for every major GPU architecture plus PTX.

    Args:
      name: the object's name without its suffix.
      **kwargs: `src`, `deps`, and `report`, the file for what ptxas says of each kernel.
    """
    _cuda_object_rule(name = name, object = name + ".pic.o", **kwargs)

def _tree(ctx):
    outputs = list(ctx.files.deps)
    for target, path in ctx.attr.files.items():
        source = target.files.to_list()[0]
        output = ctx.actions.declare_file(path)
        ctx.actions.run(
            executable = "cp",
            arguments = [source.path, output.path],
            inputs = [source],
            outputs = [output],
            use_default_shell_env = True,
        )
        outputs.append(output)
    return DefaultInfo(files = depset(outputs), runfiles = ctx.runfiles(outputs))

tree = rule(
    doc = "Copies files into one folder, where the executables find each other and the plug-in.",
    implementation = _tree,
    attrs = {
        "deps": attr.label_list(doc = "Other trees, whose files it includes."),
        "files": attr.label_keyed_string_dict(allow_files = True),
    },
)
