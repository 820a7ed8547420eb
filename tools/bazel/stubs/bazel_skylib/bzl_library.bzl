"""Stands in for bazel_skylib, whose bzl_library only feeds documentation tools."""

def bzl_library(**_kwargs):
    pass
