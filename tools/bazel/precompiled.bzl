"""Precompiles precompiled.h with the options of the files that will use it.

GCC takes NAME.gch in place of the first header of a file, if both were compiled alike.
"""

def _precompiled_header(ctx):
    header = ctx.actions.declare_file(ctx.label.name + ".h")
    ctx.actions.write(header, '#include "%s"\n' % ctx.file.src.path)
    compiled = ctx.actions.declare_file(header.basename + ".gch")

    libraries = cc_common.merge_cc_infos(cc_infos = [dep[CcInfo] for dep in ctx.attr.deps])
    toolchain = ctx.toolchains["@bazel_tools//tools/cpp:toolchain_type"]
    toolchain = getattr(toolchain, "cc", toolchain)
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain)
    options = cc_common.get_memory_inefficient_command_line(
        feature_configuration = features,
        action_name = "c++-compile",
        variables = cc_common.create_compile_variables(
            feature_configuration = features,
            cc_toolchain = toolchain,
            user_compile_flags = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts + ctx.attr.copts,
            preprocessor_defines = libraries.compilation_context.defines,
            quote_include_directories = depset([".", ctx.bin_dir.path]),
            use_pic = True,
        ),
    )
    ctx.actions.run(
        executable = toolchain.compiler_executable,
        arguments = options + ["-x", "c++-header", header.path, "-o", compiled.path],
        inputs = depset([header, ctx.file.src], transitive = [libraries.compilation_context.headers]),
        outputs = [compiled],
        mnemonic = "CppPrecompile",
        use_default_shell_env = True,
    )
    headers = cc_common.create_compilation_context(headers = depset([header, compiled, ctx.file.src]))
    return cc_common.merge_cc_infos(cc_infos = [CcInfo(compilation_context = headers), libraries])

precompiled_header = rule(
    doc = "A library whose header NAME.h is `src`, precompiled.",
    implementation = _precompiled_header,
    attrs = {
        "copts": attr.string_list(),
        "deps": attr.label_list(providers = [CcInfo]),
        "src": attr.label(allow_single_file = [".h"]),
    },
    fragments = ["cpp"],
    toolchains = ["@bazel_tools//tools/cpp:toolchain_type"],
)
