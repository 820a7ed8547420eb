workspace(name = "tandem")

load("//tools/bazel:repositories.bzl", "cuda_repository", "environment_repository")

# Bazel 7 asks for these three even when nothing uses them. Local stand-ins keep the build offline.
[
    local_repository(
        name = name,
        path = "tools/bazel/stubs/" + name,
    )
    for name in [
        "bazel_skylib",
        "rules_cc",
        "rules_python",
    ]
]

environment_repository(name = "env")

cuda_repository(name = "cuda")
