"""Build rules for protocol buffers, CUDA sources, unit tests and the installed tree."""

load("@cuda//:defs.bzl", "CUDA_HOME")
load("@env//:defs.bzl", "PREFIX")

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
    elif not copts:
        options = _precompiled("optimised_headers", copts, deps)
    elif copts == UNOPTIMISED and native.package_name().startswith("tests"):
        options = _precompiled("test_headers", copts, deps)
    else:
        options = {"copts": copts, "deps": deps}
    native.cc_library(name = name, **(options | kwargs))

def proto_cc(name, deps = [], service = False):
    """Compiles NAME.proto into the library NAME, and its services into NAME_grpc.

    Args:
      name: the file's name without `.proto`.
      deps: names of the files in this package that it imports, directly or not.
      service: whether it declares a service.
    """
    outs = [name + ".pb.h", name + ".pb.cc"]
    command = "{0}/bin/protoc -I. -I{0}/include --cpp_out=$(GENDIR)".format(PREFIX)
    if service:
        outs += [name + ".grpc.pb.h", name + ".grpc.pb.cc"]
        command += " --grpc_out=$(GENDIR)"
        command += " --plugin=protoc-gen-grpc=%s/bin/grpc_cpp_plugin" % PREFIX
        native.cc_library(
            name = name + "_grpc",
            srcs = [outs[3]],
            hdrs = [outs[2]],
            copts = ["-w", "-O1"],
            deps = [name, "@env//:grpc"],
        )
    native.genrule(
        name = name + "_sources",
        srcs = [file + ".proto" for file in [name] + deps],
        outs = outs,
        cmd = "%s $(location %s.proto)" % (command, name),
    )
    native.cc_library(
        name = name,
        srcs = [outs[1]],
        hdrs = [outs[0]],
        copts = ["-w", "-O1"],
        deps = deps + ["@env//:protobuf"],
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
            "-ccbin=%s/bin/g++" % PREFIX,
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
