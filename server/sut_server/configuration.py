"""Where a server's settings come from: flags and variables first, and then the config file."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sut_runtime.checkpoints.folder import locate_model
from sut_runtime.errors import InvalidValueError, SutError
from sut_server.clients import read_clients
from sut_server.config_file import named_paths, read_config_file
from sut_server.settings import NAMED_MODEL, Settings

logger = logging.getLogger(__name__)

# Both set the default threshold, so giving one overrides the other from a weaker source.
BUDGETS = {"halting_threshold", "preset"}


@dataclass(frozen=True)
class Configuration:
    given: Mapping[str, Any]  # the flags and variables, which win over the file
    path: Path | None = None
    origins: Mapping[str, str] = field(default_factory=dict)  # what gave each, such as "--port"
    defaults: Mapping[str, Any] = field(default_factory=dict)  # these replace `Settings`' defaults

    def read(self) -> Settings:
        """Read the file afresh and merge it. An error names the flag, variable or file at fault."""
        try:
            in_file = {} if self.path is None else _file_options(self.path)
            # Check the overridden values too, so that a flag does not hide a mistake in the file.
            Settings.from_options({n: v for n, v in in_file.items() if n in self._overridden})
        except InvalidValueError as error:
            raise SutError(f"{self.path}: {error}") from None
        used = {name: value for name, value in in_file.items() if name not in self._overridden}
        try:
            return Settings.from_options({**self.defaults, **used, **self.given})
        except InvalidValueError as error:
            if origin := self.origins.get(name := (error.param or "").rpartition(".")[2]):
                raise SutError(f"{error} ({origin})") from None
            if self.path is not None and name not in self.given:
                raise SutError(f"{self.path}: {error}") from None
            raise

    def log_overrides(self) -> None:
        """Log each line of the file that has no effect, because a flag or a variable wins."""
        in_file = {} if self.path is None else read_config_file(self.path)
        for name in sorted(self._overridden & in_file.keys()):
            winner = name if name in self.given else min(BUDGETS & self.given.keys())
            origin = self.origins.get(winner, f"the argument {winner}")
            logger.info("%s in %s is not used, because %s wins", name, self.path, origin)

    @property
    def _overridden(self) -> set[str]:
        return {*self.given, *(BUDGETS if BUDGETS & self.given.keys() else ())}


def _file_options(path: Path) -> dict[str, Any]:
    """Read the file's options. Relative paths in it start at the file's folder."""
    options, base = read_config_file(path), path.absolute().parent
    if "api_keys" in options:
        raise InvalidValueError("api_keys is no option; use [clients.NAME] or api_keys_file")
    for name in {"models", "drafts"} & options.keys():
        options[name] = [_located(argument, base) for argument in _models(name, options[name])]
    if "clients" in options:
        options["clients"] = read_clients(options["clients"])
    if "glossaries" in options:
        paths = named_paths("glossaries", options["glossaries"])
        options["glossaries"] = {name: _beside(base, file) for name, file in paths.items()}
    if isinstance(options.get("api_keys_file"), str):
        options["api_keys_file"] = _beside(base, options["api_keys_file"])
    return options


def _models(section: str, value: object) -> list[str]:
    """Turn the file's `models` or `drafts`, in any form, into arguments of `sut serve`."""
    if isinstance(value, str):
        return value.split()
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return value
    return [f"{name}={model}" for name, model in named_paths(section, value).items()]


def _located(argument: str, base: Path) -> str:
    if named := NAMED_MODEL.fullmatch(argument):
        return f"{named[1]}={locate_model(named[2], base)}"
    return locate_model(argument, base)


def _beside(base: Path, path: str) -> str:
    return str(base / os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises for ~nobody)
