"""sut serve"""

import difflib
import itertools
import logging
import os
from pathlib import Path
from typing import Annotated

import typer

from sut_server.cli.options import Backend, Device, Dtype, Threads, env_option
from sut_server.configuration import Configuration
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
            help="Bundled models, folders or Hugging Face ids. Default: en-de-cascade and "
            "google-t5/t5-base (a download of 1.1 GB), and the demonstrations en-de and stories.",
        ),
    ] = None,
    config: Annotated[
        str | None,
        env_option("config", "A TOML file of options, models and clients. SIGHUP rereads it."),
    ] = None,
    max_loaded_models: Annotated[
        int | None, env_option("max-loaded-models", "Load models on demand, and keep this many.")
    ] = None,
    host: Annotated[str, env_option("host", "The address to listen on.")] = _DEFAULTS.host,
    port: Annotated[
        int, env_option("port", "0 takes a free one.", min=0, max=65535)
    ] = _DEFAULTS.port,
    halting_threshold: Annotated[
        float | None, env_option("halting-threshold", "For requests that name no budget.")
    ] = None,
    preset: Annotated[str | None, env_option("preset", "The same, as a calibrated preset.")] = None,
    min_halting_threshold: Annotated[
        float | None,
        env_option("min-halting-threshold", "Under overload, for requests that name none."),
    ] = None,
    latency_goal_ms: Annotated[
        float | None,
        env_option(
            "latency-goal-ms", "Lower thresholds to keep interactive p95 latency within it."
        ),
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
        env_option(
            "cache-tokens",
            "Cache size per model. Default: 32768 within 2 GiB; on a GPU, by free memory.",
        ),
    ] = None,
    cache_bytes: Annotated[
        int | None, env_option("cache-bytes", "The same in bytes. With both, the smaller.")
    ] = None,
    input_budget: Annotated[
        int, env_option("input-budget", "Source and prompt tokens that enter at once.")
    ] = _ENGINE.input_budget,
    cuda_graphs: Annotated[
        bool, typer.Option(envvar="SUT_CUDA_GRAPHS", help="Replay the tick as a CUDA graph.")
    ] = True,
    max_body_bytes: Annotated[
        int, env_option("max-body-bytes", "Largest request, apart from a file in it.")
    ] = _LIMITS.max_body_bytes,
    max_upload_bytes: Annotated[
        int, env_option("max-upload-bytes", "Largest request with a file to translate.")
    ] = _LIMITS.max_upload_bytes,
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
    configuration = _configuration(context)
    settings = configuration.read()
    configure_logging(settings.log_level, settings.log_format)
    _warn_of_unknown_variables({f"SUT_{name.upper()}" for name in context.params})
    configuration.log_overrides()
    from sut_server.http import lifecycle

    lifecycle.serve(settings, configuration)


def _configuration(context: typer.Context) -> Configuration:
    options = context.params | {"models": context.params["models"] or None}
    path = options.pop("config")
    sources = {name: getattr(context.get_parameter_source(name), "name", "") for name in options}
    for flag, variable in itertools.permutations(("halting_threshold", "preset")):
        if (sources[flag], sources[variable]) == ("COMMANDLINE", "ENVIRONMENT"):
            options[variable] = None  # the two set one thing, and a flag wins
    origins = {}
    for name in (name for name, value in options.items() if value is not None):
        if sources[name] == "ENVIRONMENT":
            origins[name] = f"SUT_{name.upper()}"
        elif sources[name] == "COMMANDLINE":
            origins[name] = "MODEL" if name == "models" else f"--{name.replace('_', '-')}"
    given = {name: options[name] for name in origins}
    return Configuration(given, Path(path).absolute() if path else None, origins)


def _warn_of_unknown_variables(variables: set[str]) -> None:
    """A mistyped variable would otherwise be ignored, and SUT_API_KEY would leave a server open."""
    known = variables | {KEYS_VARIABLE, "SUT_INSTRUCTION_SET", "SUT_NATIVE_PORTABLE"}
    for name in sorted(name for name in os.environ.keys() - known if name.startswith("SUT_")):
        close = "".join(f"; did you mean {c}?" for c in difflib.get_close_matches(name, known, 1))
        logger.warning("%s is not an option, and is ignored%s", name, close)
