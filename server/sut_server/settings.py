"""Every setting of a server, declared once with its type, default, bounds and help text.

`sut serve` derives its flags and SUT_* variables from these fields, and the config file has the
same names. The fields of `engine` and `limits` are given without a prefix. A setting that is marked
`frozen` cannot be changed by a reload, and neither can those of `engine`.
"""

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

LogLevel = Literal["debug", "info", "warning", "error"]
LogFormat = Literal["plain", "json"]


class Settings(Record):
    models: Items[str] = (*DEFAULT_TRANSLATORS, *BUNDLED_MODELS)  # each is MODEL or NAME=MODEL
    drafts: Items[str] = ()  # each is NAME=MODEL, or just MODEL if one model is served
    max_loaded_models: int | None = option(
        None, "Load models on demand, and keep this many.", ge=1, frozen=True
    )
    host: str = option("127.0.0.1", "The address to listen on.", frozen=True)
    port: int = option(8000, "0 takes a free one.", ge=0, le=65535, frozen=True)
    halting_threshold: float | None = option(None, "For requests that name no budget.", ge=0, le=1)
    preset: Preset | None = option(None, "The same, as a calibrated preset.")
    min_halting_threshold: float | None = option(
        None, "Under overload, for requests that name none.", ge=0, le=1
    )
    latency_goal_ms: float | None = option(
        None, "Lower thresholds to keep interactive p95 latency within it.", ge=1, le=3_600_000
    )
    engine: EngineOptions = EngineOptions()
    limits: Limits = Limits()
    hang_timeout: float = option(
        60.0, "Seconds of silence before the engine is replaced.", ge=1, frozen=True
    )
    grace_period: float = option(25.0, "Seconds for running work after SIGTERM.", ge=0)
    api_keys_file: str | None = option(None, "One key a line. SUT_API_KEYS may hold keys too.")
    clients: Items[Client] = ()  # only in the config file
    glossaries: dict[str, str] = option({})  # paths by name; only in the config file
    cors_origins: Items[str] = option(
        (), "Sites whose pages may call, with commas, or *.", frozen=True
    )
    log_level: LogLevel = option("info", "What to log.", frozen=True)
    log_format: LogFormat = option("plain", "How to log.", frozen=True)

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
        return "models" not in self.model_fields_set

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "Settings":
        """Build the settings from one flat table, as the flags and the config file give them."""
        values = dict(options)
        require_known(values, cls().options())
        for name in ("models", "drafts"):
            if isinstance(values.get(name), str):
                values[name] = values[name].split()
        if isinstance(values.get("cors_origins"), str):
            values["cors_origins"] = values["cors_origins"].replace(",", " ").split()

        def take(names: Iterable[str]) -> dict[str, Any]:
            return {name: values.pop(name) for name in names if name in values}

        engine = build_dataclass(EngineOptions, take(f.name for f in fields(EngineOptions)))
        limits = build(Limits, take(Limits.model_fields))
        return build(cls, values | {"engine": engine, "limits": limits})

    def options(self) -> dict[str, Any]:
        """Return the flat table that `from_options` takes."""
        values = {name: value for name, value in self if name not in ("engine", "limits")}
        return values | asdict(self.engine) | dict(self.limits)


_FIELDS = Settings.model_fields | Limits.model_fields
FIXED_OPTIONS = (*(name for name in _FIELDS if _FIELDS[name].frozen), *asdict(EngineOptions()))
