"""Python values in protobuf's text format, as job files have them."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

# One of a job's messages: the name of its kind, as "bsp"; its fields, as {"losp": {"min_steps": 8}};
# or its text, as "losp { min_steps: 8 }".
Setting: TypeAlias = str | Mapping[str, Any]


def quoted(text: str | os.PathLike[str]) -> str:
    return (
        '"'
        + "".join(
            chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}"
            for byte in os.fsencode(text)
        )
        + '"'
    )


def value_text(value: Any, field: str = "") -> str:
    if isinstance(value, Mapping):
        return (
            "{"
            + " ".join(f"{name}: {value_text(item, name)}" for name, item in value.items())
            + "}"
        )
    if isinstance(value, str | os.PathLike):
        return str(value) if field in _ENUMS else quoted(value)
    if isinstance(value, Sequence):
        return "[" + ", ".join(value_text(item, field) for item in value) + "]"
    return str(value)


def message_text(setting: Setting) -> str:
    if not isinstance(setting, str):
        return value_text(setting)
    if setting.isidentifier():
        return "{" + setting + " {}}"
    return setting if setting.lstrip().startswith("{") else "{" + setting + "}"


# The fields whose values are written without quotes.
_ENUMS = {"format", "ids", "type", "when_full"}
