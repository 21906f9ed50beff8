"""sut serve"""

import difflib
import itertools
import logging
import os
from typing import Annotated

import typer

from sut_runtime.errors import InvalidValueError, SutError
from sut_server.cli.options import Backend, Device, Dtype, Threads, env_option
from sut_server.logs import configure_logging
from sut_server.service.api_keys import KEYS_VARIABLE
from sut_server.settings import LogFormat, LogLevel, Settings

logger = logging.getLogger(__name__)

_DEFAULTS = Settings()
_ENGINE, _LIMITS = _DEFAULTS.engine, _DEFAULTS.limits


def serve(
    context: typer.Context,
    models: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[[NAME=]MODEL]...",
            envvar="SUT_MODELS",
            help="Bundled models, folders or Hugging Face ids. Default: en-de and stories.",
        ),
    ] = None,
    host: Annotated[str, env_option("host", "The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, env_option("port", "0 takes a free one.", min=0, max=65535)] = 8000,
    halting_threshold: Annotated[
        float | None, env_option("halting-threshold", "For requests that name no budget.")
    ] = None,
    preset: Annotated[str | None, env_option("preset", "The same, as a calibrated preset.")] = None,
    min_halting_threshold: Annotated[
        float | None,
        env_option("min-halting-threshold", "Under overload, for requests that name none."),
    ] = None,
    device: Device = "auto",
    backend: Backend = "auto",
    dtype: Dtype = "auto",
    threads: Threads = None,
    max_batch: Annotated[
        int, env_option("max-batch", "Sequences at once, per model.")
    ] = _ENGINE.max_batch,
    cache_tokens: Annotated[
        int | None,
        env_option("cache-tokens", "Cache size per model. Default: 32768, within 2 GiB."),
    ] = None,
    cache_bytes: Annotated[
        int | None, env_option("cache-bytes", "The same in bytes. With both, the smaller.")
    ] = None,
    input_budget: Annotated[
        int, env_option("input-budget", "Source and prompt tokens in one tick.")
    ] = _ENGINE.input_budget,
    cuda_graphs: Annotated[
        bool, typer.Option(envvar="SUT_CUDA_GRAPHS", help="Replay the tick as a CUDA graph.")
    ] = True,
    max_body_bytes: Annotated[
        int, env_option("max-body-bytes", "Largest request.")
    ] = _LIMITS.max_body_bytes,
    max_json_depth: Annotated[
        int, env_option("max-json-depth", "Deepest nesting in a body.")
    ] = _LIMITS.max_json_depth,
    max_texts: Annotated[
        int, env_option("max-texts", "Texts or prompts in a request.")
    ] = _LIMITS.max_texts,
    max_characters: Annotated[
        int, env_option("max-characters", "Characters in a request's texts.")
    ] = _LIMITS.max_characters,
    max_segments: Annotated[
        int, env_option("max-segments", "Sentences in a request.")
    ] = _LIMITS.max_segments,
    max_reply_bytes: Annotated[
        int, env_option("max-reply-bytes", "Largest reply that a request could come to.")
    ] = _LIMITS.max_reply_bytes,
    max_beam_size: Annotated[
        int, env_option("max-beam-size", "Widest beam.")
    ] = _LIMITS.max_beam_size,
    max_output_tokens: Annotated[
        int, env_option("max-output-tokens", "Longest output of one sequence.")
    ] = _LIMITS.max_output_tokens,
    max_halting_threshold: Annotated[
        float, env_option("max-halting-threshold", "A ceiling on the threshold.")
    ] = _LIMITS.max_halting_threshold,
    max_queue: Annotated[
        int, env_option("max-queue", "Requests held at once, running or waiting.")
    ] = _LIMITS.max_queue,
    request_timeout: Annotated[
        float, env_option("request-timeout", "Seconds for a request.")
    ] = _LIMITS.request_timeout,
    client_timeout: Annotated[
        float, env_option("client-timeout", "Seconds to send a body, or to go without reading.")
    ] = _LIMITS.client_timeout,
    hang_timeout: Annotated[
        float, env_option("hang-timeout", "Seconds of silence before the engine is replaced.")
    ] = _DEFAULTS.hang_timeout,
    grace_period: Annotated[
        float, env_option("grace-period", "Seconds for running work after SIGTERM.")
    ] = _DEFAULTS.grace_period,
    api_keys_file: Annotated[
        str | None, env_option("api-keys-file", "One key a line. SUT_API_KEYS may hold keys too.")
    ] = None,
    cors_origins: Annotated[
        str, env_option("cors-origins", "Sites whose pages may call, with commas, or *.")
    ] = "",
    log_level: Annotated[
        LogLevel, env_option("log-level", "What to log.", case_sensitive=False)
    ] = "info",
    log_format: Annotated[LogFormat, env_option("log-format", "How to log.")] = "plain",
) -> None:
    """Serve models over HTTP."""
    settings = _settings(context)
    configure_logging(log_level, log_format)
    _warn_of_unknown_variables({f"SUT_{name.upper()}" for name in context.params})
    from sut_server.http import lifecycle

    lifecycle.serve(settings, host, port)


def _settings(context: typer.Context) -> Settings:
    options = context.params | {"models": context.params["models"] or None}
    del options["host"], options["port"]
    sources = {name: getattr(context.get_parameter_source(name), "name", "") for name in options}
    for flag, variable in itertools.permutations(("halting_threshold", "preset")):
        if (sources[flag], sources[variable]) == ("COMMANDLINE", "ENVIRONMENT"):
            options[variable] = None  # the two set one thing, and a flag wins
    try:
        return Settings.from_options(options)
    except InvalidValueError as error:
        name = (error.param or "").rpartition(".")[2]
        if sources.get(name) == "ENVIRONMENT":
            raise SutError(f"{error} (SUT_{name.upper()})") from None
        if sources.get(name) == "COMMANDLINE":
            raise SutError(f"{error} (--{name.replace('_', '-')})") from None
        raise


def _warn_of_unknown_variables(variables: set[str]) -> None:
    """A mistyped variable would otherwise be ignored, and SUT_API_KEY would leave a server open."""
    known = variables | {KEYS_VARIABLE, "SUT_NATIVE_PORTABLE"}
    for name in sorted(name for name in os.environ.keys() - known if name.startswith("SUT_")):
        close = "".join(f"; did you mean {c}?" for c in difflib.get_close_matches(name, known, 1))
        logger.warning("%s is not an option, and is ignored%s", name, close)
