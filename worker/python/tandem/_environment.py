"""What a launcher has told this process: `tandem launch`, torchrun or Slurm's srun; and which
cluster its user has joined."""

import os
from pathlib import Path

from tandem._errors import BadInput


def _number(*names: str) -> int | None:
    for name in names:
        if text := os.environ.get(name):
            if not text.isdecimal():
                raise BadInput(f"{name} is {text!r}, and must be a whole number")
            return int(text)
    return None


def given_rank() -> int | None:
    return _number("TANDEM_RANK", "RANK", "SLURM_PROCID")


def rank() -> int:
    """This process's number among those that were launched together; 0 with no launcher."""
    return given_rank() or 0


def workers() -> int:
    """How many processes were launched together; 1 with no launcher."""
    return _number("TANDEM_WORKERS", "WORLD_SIZE", "SLURM_STEP_NUM_TASKS") or 1


def site_rank() -> int | None:
    return _number("TANDEM_RANK")


def site_count() -> int | None:
    return _number("TANDEM_WORKERS")


def restarted() -> bool:
    return bool(_number("TANDEM_RESTARTS"))


def _user_folder() -> Path:
    return Path(os.environ.get("TANDEM_HOME") or os.path.expanduser("~/.tandem"), "user")


def _coordinator_of(credentials: str | os.PathLike[str]) -> str:
    try:
        return Path(credentials, "coordinator.address").read_text(errors="replace").strip()
    except OSError:
        return ""


def coordinator(given_credentials: str | os.PathLike[str] | None = None) -> str:
    """The launcher's, or else that of the credentials, or of the cluster that the user has joined."""
    return (
        os.environ.get("TANDEM_COORDINATOR")
        or _coordinator_of(given_credentials or credentials() or _user_folder())
        or "127.0.0.1:7000"
    )


def credentials() -> str:
    return os.environ.get("TANDEM_CREDENTIALS", "")


def credentials_for(addresses: list[str]) -> str:
    """Those of this user's `run` or `launch`, or from `tandem join`, if they are for an address."""
    cache = os.environ.get("TANDEM_CACHE") or os.path.join(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tandem"
    )
    link = os.path.join(cache, "runs", addresses[0])
    if os.path.isdir(link):
        return link
    joined = {each.strip() for each in _coordinator_of(_user_folder()).split(",")}
    return str(_user_folder()) if joined.intersection(addresses) else ""
