"""The wheel's three commands."""

import os
import sys

from tandem._errors import Error
from tandem._native import installed


def _become(name: str) -> None:
    try:
        program = installed(f"bin/{name}")
    except Error as error:
        sys.exit(f"error: {error}")
    # So that `tandem launch` runs scripts in this environment, whether or not it is activated.
    os.environ.setdefault("TANDEM_PYTHON", sys.executable)
    os.execv(program, [name, *sys.argv[1:]])


def tandem() -> None:
    _become("tandem")


def server() -> None:
    _become("tandem-server")


def worker() -> None:
    _become("tandem-worker")
