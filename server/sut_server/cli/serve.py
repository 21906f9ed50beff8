import dataclasses
import difflib
import inspect
import itertools
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from sut_runtime.engine.options import EngineOptions
from sut_server.cli.options import env_option
from sut_server.configuration import BUDGETS, Configuration
from sut_server.limits import Limits
from sut_server.logs import configure_logging
from sut_server.service.api_keys import KEYS_VARIABLE
from sut_server.settings import Settings

logger = logging.getLogger(__name__)

# Typer passes these on as text, so that `Settings` reads and checks them as it does in a file.
_READ_AS_TEXT = ("preset", "backend", "dtype", "cors_origins")
_SPELLINGS = {"models": "MODEL", "drafts": "--draft"}  # of the settings that are lists


def serve(
    context: typer.Context,
    models: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[[NAME=]MODEL]...",
            envvar="SUT_MODELS",
            help="Bundled models, folders or Hugging Face ids. Default: en-de-cascade and "
            "google-t5/t5-base (a download of 1.1 GB), and the demonstrations en-de and stories.",
        ),
    ] = None,
    drafts: Annotated[
        list[str] | None,
        typer.Option(
            "--draft",
            metavar="[NAME=]MODEL",
            envvar="SUT_DRAFTS",
            help="A smaller model with the same vocabulary, which proposes the tokens of the model "
            "NAME. That makes it faster, and gives it a threshold. May be repeated.",
        ),
    ] = None,
    config: Annotated[
        str | None,
        env_option("config", "A TOML file of options, models and clients. SIGHUP rereads it."),
    ] = None,
    **_: Any,  # a flag for each setting; see `_setting_flags`
) -> None:
    """Serve models over HTTP."""
    configuration = _configuration(context)
    settings = configuration.read()
    configure_logging(settings.log_level, settings.log_format)
    _warn_of_unknown_variables({f"SUT_{name.upper()}" for name in context.params})
    configuration.log_overrides()
    from sut_server.http import lifecycle

    lifecycle.serve(settings, configuration, context.obj)


def _setting_flags(record: type[Settings | Limits] = Settings) -> Iterator[inspect.Parameter]:
    """Make a parameter of `serve` for each setting that has a help text."""
    for name, field in record.model_fields.items():
        if name == "engine":
            yield from (_flag(f.name, f.type, f.default) for f in dataclasses.fields(EngineOptions))
        elif name == "limits":
            yield from _setting_flags(Limits)
        elif field.description:
            yield _flag(name, field.annotation, field.default, field.description)


def _flag(name: str, kind: Any, default: Any, text: str | None = None) -> inspect.Parameter:
    if name in _READ_AS_TEXT:
        kind, default = str | None, default or None
    annotation = Annotated[kind, env_option(name, text, case_sensitive=name != "log_level")]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


# Typer reads a command's flags from its signature, so put them there in place of `**_`.
*_declared, _ = inspect.signature(serve).parameters.values()
serve.__signature__ = inspect.Signature([*_declared, *_setting_flags()])  # type: ignore[attr-defined]


def _configuration(context: typer.Context) -> Configuration:
    """Collect the settings that a flag or a variable gave, and note which gave each."""
    options = context.params | {name: context.params[name] or None for name in _SPELLINGS}
    path = options.pop("config")
    sources = {name: getattr(context.get_parameter_source(name), "name", "") for name in options}
    for flag, variable in itertools.permutations(BUDGETS):
        if (sources[flag], sources[variable]) == ("COMMANDLINE", "ENVIRONMENT"):
            options[variable] = None
    origins = {}
    for name in (name for name, value in options.items() if value is not None):
        if sources[name] == "ENVIRONMENT":
            origins[name] = f"SUT_{name.upper()}"
        elif sources[name] == "COMMANDLINE":
            origins[name] = _SPELLINGS.get(name, f"--{name.replace('_', '-')}")
    given = {name: options[name] for name in origins}
    return Configuration(given, Path(path).absolute() if path else None, origins)


def _warn_of_unknown_variables(variables: set[str]) -> None:
    """A mistyped variable would otherwise be ignored, and SUT_API_KEY would leave a server open."""
    known = variables | {KEYS_VARIABLE, "SUT_INSTRUCTION_SET"}
    for name in sorted(name for name in os.environ.keys() - known if name.startswith("SUT_")):
        close = "".join(f"; did you mean {c}?" for c in difflib.get_close_matches(name, known, 1))
        logger.warning("%s is not an option, and is ignored%s", name, close)
