"""Puts the tree of tools/package into the wheel. On a system that Tandem does not build on, or with
TANDEM_CLIENT_ONLY set, the wheel is pure Python. TANDEM_TREE names a tree that is built already.

The wheel's tag promises no glibc. tools/release gives it a manylinux tag once auditwheel agrees."""

import os
import platform
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# By the value of an ELF header's e_machine.
ARCHITECTURES = {62: "x86_64", 183: "aarch64"}


def architecture_of(program: Path) -> str:
    with program.open("rb") as file:
        return ARCHITECTURES[int.from_bytes(file.read(20)[18:], "little")]


class TreeHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        supported = platform.system() == "Linux" and platform.machine() in ARCHITECTURES.values()
        if not supported or os.environ.get("TANDEM_CLIENT_ONLY"):
            return
        tree = os.environ.get("TANDEM_TREE")
        if not tree:
            self._scratch = tempfile.TemporaryDirectory()
            tree = os.path.join(self._scratch.name, "tree")
            tools = Path(self.root, "tools")
            subprocess.run([tools / "package", "--no-tarball", tree], check=True)
            subprocess.run([tools / "bzl", "shutdown"], check=False)
        build_data["force_include"][tree] = "tandem/tree"
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-linux_" + architecture_of(Path(tree, "bin/tandem"))
