package(default_visibility = ["//:worker_and_above"])

cc_binary(
    name = "tandem-worker",
    srcs = ["main.cc"],
    deps = [
        "//common/config:load",
        "//common/membership:member",
        "//common/net:daemon",
        "//common/net:listener",
        "//common/net:subnet",
        "//worker/device:open_device",
        "//worker/session:gpu_workers",
        "//worker/session:worker_task",
    ],
)
