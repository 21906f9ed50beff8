"""Everything that a server is told."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields
from typing import Any, Literal

from sut_runtime.checkpoints.calibration import Preset
from sut_runtime.checkpoints.folder import BUNDLED_MODELS
from sut_runtime.checkpoints.recommended import DEFAULT_TRANSLATORS
from sut_runtime.engine.options import EngineOptions
from sut_runtime.errors import InvalidValueError
from sut_runtime.records import Items, Record, build, build_dataclass, option, require_known
from sut_server.clients import Client
from sut_server.limits import Limits

_ORIGIN = re.compile(r"\*|(?!https:.*:443$|http:.*:80$)[a-z][a-z+.-]*://[a-z0-9.:\[\]_-]+")
NAMED_MODEL = re.compile(r"([\w.-]+)=(.+)")

# A reload cannot change these.
FIXED_OPTIONS = (
    *("host", "port", "client_timeout", "cors_origins", "log_level", "log_format"),
    *("hang_timeout", "max_loaded_models"),
    *(field.name for field in fields(EngineOptions)),
)

LogLevel = Literal["debug", "info", "warning", "error"]
LogFormat = Literal["plain", "json"]


class Settings(Record):
    models: Items[str] = (*DEFAULT_TRANSLATORS, *BUNDLED_MODELS)  # each MODEL or NAME=MODEL
    max_loaded_models: int | None = option(None, ge=1)
    host: str = "127.0.0.1"
    port: int = option(8000, ge=0, le=65535)
    halting_threshold: float | None = option(None, ge=0, le=1)
    preset: Preset | None = None
    min_halting_threshold: float | None = option(None, ge=0, le=1)
    latency_goal_ms: float | None = option(None, ge=1, le=3_600_000)
    engine: EngineOptions = EngineOptions()
    limits: Limits = Limits()
    hang_timeout: float = option(60.0, ge=1)
    grace_period: float = option(25.0, ge=0)
    api_keys_file: str | None = None
    clients: Items[Client] = ()
    glossaries: dict[str, str] = option({})  # each one's path, by name
    cors_origins: Items[str] = ()
    log_level: LogLevel = "info"
    log_format: LogFormat = "plain"

    def model_post_init(self, _: Any) -> None:
        if not self.models:
            raise InvalidValueError("models is empty", "models")
        if self.halting_threshold is not None and self.preset is not None:
            raise InvalidValueError("give only one of halting_threshold and preset", "preset")
        for name in ("halting_threshold", "min_halting_threshold"):
            if (getattr(self, name) or 0) > self.limits.max_halting_threshold:
                raise InvalidValueError(f"{name} is over max_halting_threshold", name)
        least, default = self.min_halting_threshold, self.halting_threshold
        if least is not None and default is not None and least > default:
            raise InvalidValueError(
                "min_halting_threshold is over halting_threshold", "min_halting_threshold"
            )
        for origin in self.cors_origins:
            if not _ORIGIN.fullmatch(origin):
                raise InvalidValueError(
                    "a CORS origin looks like https://example.org (in small letters, with no "
                    f"wildcard, path or default port), or is *; not {origin!r}",
                    "cors_origins",
                )

    @property
    def has_default_models(self) -> bool:
        """Whether no flag, variable or config file named the models."""
        return "models" not in self.model_fields_set

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "Settings":
        """From one flat table, whose names are those of `sut serve`'s options."""
        own = dict(options)
        require_known(own, cls().options())
        if isinstance(own.get("models"), str):
            own["models"] = own["models"].split()
        if isinstance(own.get("cors_origins"), str):
            own["cors_origins"] = own["cors_origins"].replace(",", " ").split()

        def take(names: Iterable[str]) -> dict[str, Any]:
            return {name: own.pop(name) for name in names if name in own}

        engine = build_dataclass(EngineOptions, take(f.name for f in fields(EngineOptions)))
        limits = build(Limits, take(Limits.model_fields))
        return build(cls, own | {"engine": engine, "limits": limits})

    def options(self) -> dict[str, Any]:
        """The flat table that `from_options` takes."""
        own = {name: value for name, value in self if name not in ("engine", "limits")}
        return own | asdict(self.engine) | dict(self.limits)
