"""sut serve"""

from typing import Annotated, Literal

import typer

from sut_runtime.checkpoints.folder import BUNDLED_MODELS
from sut_runtime.engine.options import EngineOptions
from sut_runtime.jobs.requests import Request
from sut_runtime.records import build
from sut_server.commands.options import Backend, Device, Dtype, Threads, env_option, given
from sut_server.logs import configure_logging
from sut_server.settings import Settings

_ENGINE = EngineOptions()


def serve(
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
    device: Device = "auto",
    backend: Backend = "auto",
    dtype: Dtype = "auto",
    threads: Threads = None,
    max_batch: Annotated[
        int, env_option("max-batch", "Sequences at once, per model.")
    ] = _ENGINE.max_batch,
    cache_tokens: Annotated[
        int, env_option("cache-tokens", "Cache size, per model.")
    ] = _ENGINE.cache_tokens,
    input_budget: Annotated[
        int, env_option("input-budget", "Source and prompt tokens in one tick.")
    ] = _ENGINE.input_budget,
    cuda_graphs: Annotated[
        bool, typer.Option(envvar="SUT_CUDA_GRAPHS", help="Replay the tick as a CUDA graph.")
    ] = True,
    max_body_bytes: Annotated[int, env_option("max-body-bytes", "Largest request.", min=1)] = 2
    << 20,
    hang_timeout: Annotated[
        float,
        env_option("hang-timeout", "Seconds of silence before the engine is replaced.", min=1),
    ] = 60,
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], env_option("log-level", "What to log.")
    ] = "info",
) -> None:
    """Serve models over HTTP."""
    budget = build(Request, given(halting_threshold=halting_threshold, preset=preset))
    sizes = {"max_batch": max_batch, "cache_tokens": cache_tokens, "input_budget": input_budget}
    engine = build(
        EngineOptions,
        given(
            device=device,
            backend=backend,
            dtype=dtype,
            threads=threads,
            cuda_graphs=cuda_graphs,
            **sizes,
        ),
    )
    configure_logging(log_level)
    from sut_server import server

    server.serve(
        Settings(
            models=models or list(BUNDLED_MODELS),
            host=host,
            port=port,
            default_budget=budget.preset or budget.halting_threshold,
            engine=engine,
            max_body_bytes=max_body_bytes,
            hang_timeout_s=hang_timeout,
            log_level=log_level,
        )
    )
