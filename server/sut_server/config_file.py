"""Reading `--config`, a TOML file, into one flat table of options."""

import re
import stat
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sut_runtime.errors import InvalidValueError, SutError
from sut_runtime.text.decoding import read_lines

MAX_BYTES = 1 << 20

_NAME = re.compile(r"[\w.-]+")


def read_config_file(path: Path) -> dict[str, Any]:
    """Options may be spelt with dashes, as flags are. Paths are returned as they are written."""
    try:
        status = path.stat()
    except OSError as error:
        raise SutError(f"{path}: {error.strerror}") from None
    if not stat.S_ISREG(status.st_mode):  # a pipe would be empty at a reload
        raise SutError(f"{path}: not a regular file")
    lines, size = [], 0
    for line in read_lines(path):
        lines.append(line)
        if (size := size + len(line) + 1) > MAX_BYTES:
            raise SutError(f"{path}: a config file may have {MAX_BYTES} characters at most")
    try:
        table = tomllib.loads("\n".join([*lines, ""]))
    except (ValueError, RecursionError) as error:
        cause = error if isinstance(error, tomllib.TOMLDecodeError) else "a value is too large"
        raise SutError(f"{path}: not valid TOML: {cause}") from None
    options: dict[str, Any] = {}
    for key, value in table.items():
        if (name := key.replace("-", "_")) in options:
            raise SutError(f"{path}: {name[:80]!a} is given twice")
        options[name] = value
    return options


def named_paths(section: str, table: object) -> dict[str, str]:
    """Check a table such as `[models]`, and return its paths by name."""
    if not isinstance(table, Mapping):
        raise InvalidValueError(f'{section} must be a table of NAME = "PATH"', section)
    for name, value in table.items():
        if not _NAME.fullmatch(name):
            raise InvalidValueError(
                f"a name in [{section}] has only letters, digits and _.- ; not {name[:80]!a}",
                section,
            )
        if not isinstance(value, str) or not value or "\0" in value:
            hint = "; put a name with a dot in quotes" if isinstance(value, Mapping) else ""
            hint = hint or "; options go above the first table"
            raise InvalidValueError(f"{section}.{name} must be a path in quotes{hint}", section)
    return dict(table)
