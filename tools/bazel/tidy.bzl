"""Runs clang-tidy as build actions, so that only what has changed is checked again."""

load("@env//:defs.bzl", "ARCH", "PREFIX")
load(":merged.bzl", "MergedInfo")

def _tidy(target, ctx):
    if CcInfo not in target or target.label.workspace_name:
        return []
    context = target[CcInfo].compilation_context
    files = list(getattr(ctx.rule.files, "srcs", []))
    sources = [file for file in files if file.is_source and file.extension == "cc"]
    for merged in getattr(ctx.rule.attr, "srcs", []):
        if MergedInfo in merged:
            sources += [file for file in merged[MergedInfo].sources if file.is_source]
    stems = ctx.attr.only.split(" ")
    stamps = []
    for source in sources:
        if ctx.attr.only and source.short_path.removesuffix(".cc") not in stems:
            continue
        stamp = ctx.actions.declare_file(source.basename + ".tidy")
        arguments = ctx.actions.args()
        arguments.add_all([stamp, ctx.attr.clang_tidy, "--quiet", source, "--"])
        arguments.add_all(["-std=c++20", "-DNDEBUG", "-Wall", "-Wextra", "-iquote", "."])
        arguments.add_all(["-Wno-missing-field-initializers", "-isystem", ctx.bin_dir.path])
        arguments.add_all(["-fopenmp", "-Wno-unknown-pragmas"])

        # The environment's own standard library and system headers.
        arguments.add_all(["--target=%s-conda-linux-gnu" % ARCH, "--gcc-toolchain=" + PREFIX])
        arguments.add("--sysroot=%s/%s-conda-linux-gnu/sysroot" % (PREFIX, ARCH))
        arguments.add_all(["-isystem", PREFIX + "/include"])
        arguments.add_all(context.system_includes, before_each = "-isystem")
        arguments.add_all(context.defines, format_each = "-D%s")
        arguments.add_all(context.local_defines, format_each = "-D%s")
        ctx.actions.run_shell(
            command = '"${@:2}" >"$1" 2>&1 || { cat "$1"; exit 1; }',
            arguments = [arguments],
            inputs = depset([source, ctx.file._config] + [file for file in files if file.extension != "cc"], transitive = [context.headers]),
            outputs = [stamp],
            mnemonic = "ClangTidy",
            progress_message = "Checking %s" % source.short_path,
        )
        stamps.append(stamp)
    return [OutputGroupInfo(tidy = stamps)]

tidy = aspect(
    implementation = _tidy,
    attrs = {
        "clang_tidy": attr.string(),
        "only": attr.string(doc = "The paths of the files to check, without their suffixes; all if empty."),
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
    },
)
