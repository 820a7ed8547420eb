"""Joins a library's source files into a few translation units.

Most of a file's compile time goes into the headers and templates that it shares with its neighbours.
Files that are joined pay for those once. In return, the names in their anonymous namespaces must
differ within a folder. Errors still name the original file and line.
"""

# More files in a unit would make a change to one of them slow to rebuild.
_MOST_FILES = 8

MergedInfo = provider("The files that were joined.", fields = ["sources"])

_JOIN = """
out=$1 names=$2
for file in "${@:3}"; do
  for name in $names; do echo "#undef $name"; echo "#define $name ${name}_$(basename "${file%%.*}")"; done
  echo "#line 1 \\"$file\\""
  cat "$file"
done >"$out"
"""

def _merged_sources(ctx):
    sources = ctx.files.srcs
    count = (len(sources) + _MOST_FILES - 1) // _MOST_FILES
    units = []
    for index in range(count):
        unit = ctx.actions.declare_file("%s_%d.cc" % (ctx.label.name, index))
        parts = sources[index * len(sources) // count:(index + 1) * len(sources) // count]
        ctx.actions.run_shell(
            command = _JOIN,
            arguments = [unit.path, " ".join(ctx.attr.file_local)] + [part.path for part in parts],
            inputs = parts,
            outputs = [unit],
            mnemonic = "JoinSources",
            use_default_shell_env = True,
        )
        units.append(unit)
    return [DefaultInfo(files = depset(units)), MergedInfo(sources = sources)]

merged_sources = rule(
    implementation = _merged_sources,
    attrs = {
        "file_local": attr.string_list(doc = "Names that each file defines for itself, and that get its stem added."),
        "srcs": attr.label_list(allow_files = [".cc"]),
    },
)
