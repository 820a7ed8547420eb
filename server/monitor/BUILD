load("//tools/bazel:rules.bzl", "UNOPTIMISED", "merged_library", "unit_tests")

package(default_visibility = ["//:server_and_above"])

merged_library(
    name = "web_server",
    # cpp-httplib takes long to optimise, and serves a few requests a second.
    copts = UNOPTIMISED,
    only = ["web_server"],
    deps = [
        ":local_users",
        "//common/net",
        "@env//:httplib",
        "@env//:ssl",
    ],
)

merged_library(
    name = "local_users",
    only = ["local_users"],
    deps = ["//common/config"],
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

merged_library(
    name = "monitor",
    exclude = [
        "local_users",
        "web_server",
    ],
    textual_hdrs = [file + ".inc" for file in PAGE],
    deps = [
        ":web_server",
        "//server/coordinator",
        "@env//:prometheus",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":monitor",
        "//tests/support:expect",
    ],
)
