# The members, the queue of jobs, and who serves which. Nothing here does I/O.
load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:server_and_above"])

unit(name = "term")

unit(
    name = "member_registry",
    deps = [
        ":term",
        "//common/base:status",
        "//common/base:version",
        "//proto:control",
    ],
)

unit(
    name = "scheduler",
    test_deps = ["//tests/support:expect"],
    deps = [
        ":member_registry",
        "//server/coordinator/job:job_run",
    ],
)

unit(
    name = "wiring",
    test_deps = [
        "//tests/support:expect",
    ],
    deps = [
        ":member_registry",
        "//common/placement:topology",
    ],
)

unit(
    name = "budget",
    deps = [":wiring"],
)
