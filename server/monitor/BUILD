load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:server_and_above"])

unit(
    name = "history",
    test_deps = ["//tests/support:expect"],
    deps = ["//proto:status"],
)

unit(
    name = "event_file",
    deps = [
        ":history",
        "//common/base:file",
        "//proto:tensorboard",
    ],
)

unit(
    name = "metrics",
    deps = [
        "//proto:status",
        "@env//:prometheus",
    ],
)

unit(
    name = "local_users",
    deps = [
        "//common/base:status",
        "//common/config:address",
    ],
)

unit(
    name = "web_server",
    # The library's header takes long to optimise, and serves a few requests a second.
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    deps = [
        ":local_users",
        "//common/config:address",
        "//common/net:credentials",
        "@env//:httplib",
        "@env//:ssl",
    ],
)

PAGE = [
    "page.css",
    "page.html",
    "page.js",
]

# Each as a string literal.
[
    genrule(
        name = file + "_literal",
        srcs = [file],
        outs = [file + ".inc"],
        cmd = """{ printf 'R"page('; cat $<; echo ')page"'; } >$@""",
    )
    for file in PAGE
]

unit(
    name = "monitor",
    textual_hdrs = [file + ".inc" for file in PAGE],
    deps = [
        ":event_file",
        ":metrics",
        ":web_server",
        "//common/base:json",
        "//server/coordinator",
        "@env//:json",
    ],
)
